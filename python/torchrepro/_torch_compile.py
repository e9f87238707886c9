"""Reports the graphs of torch.compile to the recorder.

Every recording loads this module, and so does `torchrepro scan`. `watch` patches Dynamo's call of
its backend, Inductor's code generation and the call of an Inductor graph, each when the job imports
it. All use of torch.compile's private interfaces is in this file. If a release of torch does not
keep a graph's text, the call is recorded as an opaque launch whose name says why.
"""

import contextlib
import json
import re
import threading
import weakref
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch

from . import _errors, _native
from ._import_hooks import when_imported
from ._kernel_launches import in_launch
from ._patching import Interception, wrap_when_imported

_Line = tuple[str, str, int, str]  # File, function, line and module path.
_Frame = tuple[str, int, str, str]  # File, line, function and source text.
_Start = Callable[[list[object]], _native.OpenLaunch]  # Opens a graph's launch, given its inputs.

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+), in (.+)$(?=\n?(.*))', re.MULTILINE)
_latest = threading.local()  # `sites` has the call sites of the graph that Dynamo traced last.
# The key is the graph's id. An attribute on the graph would be written into Inductor's cache.
_starts: dict[int, _Start] = {}
# The stack and the module path of each node, for each GraphModule that has run as FX's Python code.
_generated: "weakref.WeakKeyDictionary[Any, list[Any]]" = weakref.WeakKeyDictionary()


def _stack_of(node: Any) -> list[_Frame]:
    found = _FRAME.findall(node.stack_trace or "")
    return [(file, int(line), name, code.strip()) for file, line, name, code in found]


def _module_of(node: Any) -> str:
    """Returns the path of the module that a node was traced in.

    Dynamo's "L['self'].layers[0]" becomes ".layers.0", and its "G['model']" becomes "model".
    """
    modules = node.meta.get("nn_module_stack") or {"": ("",)}
    root, *path = re.findall(r"\w+", next(reversed(modules.values()))[0])[1:] or [""]
    names = [name for name in path if name != "_modules"]
    return ".".join(["" if root in ("self", "fn") else root, *names])


def _call_sites(traced: Any) -> str:
    """Returns the nodes' stacks as JSON, in the form of recorder/collector/graphs/call_sites.h."""
    frames: dict[_Frame, int] = {}
    sites = {
        (
            tuple(frames.setdefault(frame, len(frames)) for frame in _stack_of(node)),
            _module_of(node),
            getattr(node.target, "__name__", str(node.target)),
        )
        for part in traced.modules()
        if isinstance(part, torch.fx.GraphModule)
        for node in part.graph.nodes
        if node.op.startswith("call")
    }
    return json.dumps({"frames": list(frames), "sites": list(sites)}, ensure_ascii=False)


def _compile(output_graph: object, traced: Any, *args: object, **kwargs: object) -> Interception:
    """Notes the call sites of a traced graph before Dynamo passes the graph to its backend."""
    _latest.sites = ""
    with contextlib.suppress(Exception):  # Each op then has only its innermost source line.
        _latest.sites = _call_sites(traced).encode(errors="replace").decode()
    compiled, _ = yield
    return compiled


def _describe(
    text: str, backward: bool, constants: Iterable[str] = (), written: Iterable[int] = ()
) -> _native.CompiledGraph:
    sites = "" if backward else getattr(_latest, "sites", "")
    encoded = text.encode(errors="replace")
    return _native.CompiledGraph(encoded, sites, list(constants), list(written), backward)


def _start_for(graph: Any) -> _Start:
    """Returns the function that opens a launch of this Inductor graph."""
    written = getattr(graph, "mutated_input_idxs", None)
    text = getattr(graph, "inductor_post_grad_graph_str", None)
    if not text or written is None:
        name = "torch.compile's code (this torch does not keep its graph)"
        return lambda inputs: _native.OpenLaunch(
            name,
            inputs,
            inputs if written is None else [inputs[i] for i in written],
        )
    constants = getattr(graph, "constants", None) or {}
    backward = bool(getattr(graph, "fx_kwargs", {}).get("is_backward", True))
    described = _describe(text, backward, constants, written)
    return lambda inputs: described.call([*inputs, *constants.values()])


def _run_graph(graph: Any, inputs: list[object]) -> Interception:
    """Records one call of an Inductor graph as a kernel launch."""
    if id(graph) not in _starts:
        _starts[id(graph)] = _start_for(graph)
        weakref.finalize(graph, _starts.pop, id(graph))
    return in_launch(_starts[id(graph)](list(inputs)))


def _generate_code(graph: Any, inputs: list[Any], *args: object, **kwargs: object) -> Interception:
    """Records a graph that fails to compile as a failed launch whose tensors are unknown."""
    compiled, error = yield
    if isinstance(error, Exception):
        with contextlib.suppress(Exception):
            text = graph.print_readable(False, include_stride=True, include_device=True)
            sizes = [one.node.hint if isinstance(one, torch.SymInt) else None for one in inputs]
            described = _describe(text, bool(kwargs.get("is_backward")))
            described.call(sizes).fail(_errors.message(error))
    return compiled


def _read_generated(module: Any, lines_after_def: int) -> list[_Line]:
    """Returns the user's source lines behind one line of Python code that FX has generated.

    Backends other than Inductor call a graph's ops from such code.
    """
    if module not in _generated:
        _generated[module] = [(_stack_of(node), _module_of(node)) for node in module.graph.nodes]
    stack, path = _generated[module][module._lineno_map[lines_after_def]]
    lines = [(file, function, number, "") for file, number, function, _ in stack]
    return [*lines[:-1], (*lines[-1][:3], path)]


def watch() -> None:
    wrap_when_imported("torch._dynamo.output_graph", "OutputGraph", "call_user_compiler", _compile)
    wrap_when_imported("torch._inductor.compile_fx", None, "fx_codegen_and_compile", _generate_code)
    wrap_when_imported("torch._inductor.output_code", "CompiledFxGraph", "__call__", _run_graph)
    _native.read_generated_code_with(_read_generated)


def never_compile(*functions: Callable[..., object]) -> None:
    """Keeps Dynamo from compiling these hooks as frames.

    Dynamo still traces a hook that a compiled function calls.
    """

    def skip(_: ModuleType) -> None:
        # The hooks are then compiled, which does no harm.
        with contextlib.suppress(AttributeError):
            frames = torch._C._dynamo.eval_frame
            action = frames._FrameAction.SKIP
            for function in functions:
                strategy = frames._FrameExecStrategy(action, action)
                frames.set_code_exec_strategy(function.__code__, strategy)

    when_imported("torch._dynamo", skip)


def turn_off() -> None:
    """Makes torch.compile run everything eagerly, for `record --eager`.

    Unlike TORCHDYNAMO_DISABLE, this keeps the wrapper modules, so the keys of a checkpoint stay the
    same.
    """
    when_imported("torch._dynamo", lambda dynamo: dynamo.set_stance("force_eager"))
