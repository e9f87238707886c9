"""Tells the recorder where Inductor's and Triton's kernels run: they bypass the dispatcher."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import _errors, _native
from ._imports import when_imported
from ._patching import Function, wrap


def _in_region(region: _native.Region, call: Callable[[], object]) -> object:
    try:
        outputs = call()
    except BaseException as error:
        region.fail(str(error).encode(errors="replace") or _errors.summary(error))
        raise
    region.end(list(outputs) if isinstance(outputs, list | tuple) else [outputs])
    return outputs


def _run_graph(original: Function, graph: Any, inputs: list[object]) -> object:
    written = [inputs[i] for i in getattr(graph, "mutated_input_idxs", range(len(inputs)))]
    # The call empties the list, so that it can free each input early.
    region = _native.Region("torch.compile's code", list(inputs), written)
    return _in_region(region, lambda: original(graph, inputs))


def _run_kernel(original: Function, kernel: Any, *args: object, **kwargs: object) -> object:
    # Nothing says which of its pointers a kernel writes through.
    arguments = [*args, *kwargs.values()]
    tensors = [
        getattr(one, "base", one) if type(one).__module__.startswith("triton") else one
        for one in arguments
    ]
    region = _native.Region(f"the Triton kernel {kernel.fn.__name__}", tensors, tensors)
    return _in_region(region, lambda: original(kernel, *args, **kwargs))


def _wrap_when_imported(module: str, owner: str, name: str, around: Function) -> None:
    def patch(imported: ModuleType) -> None:
        if hasattr(getattr(imported, owner, None), name):
            wrap(getattr(imported, owner), name, around)

    when_imported(module, patch)


def watch() -> None:
    _wrap_when_imported("torch._inductor.output_code", "CompiledFxGraph", "__call__", _run_graph)
    _wrap_when_imported("triton.runtime.jit", "JITFunction", "run", _run_kernel)
    _wrap_when_imported("triton.runtime.interpreter", "InterpretedFunction", "run", _run_kernel)


def turn_off() -> None:
    """Unlike TORCHDYNAMO_DISABLE, this keeps the wrappers, and so the keys of a checkpoint."""
    when_imported("torch._dynamo", lambda dynamo: dynamo.set_stance("force_eager"))
