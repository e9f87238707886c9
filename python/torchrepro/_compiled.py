"""Tells the recorder where Inductor's and Triton's kernels run: they bypass the dispatcher."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import _errors, _native
from ._imports import when_imported
from ._patching import Interception, wrap


def _in_region(region: _native.Region) -> Interception:
    outputs, error = yield
    if error is not None:
        region.fail(str(error).encode(errors="replace") or _errors.summary(error))
    else:
        region.end(list(outputs) if isinstance(outputs, list | tuple) else [outputs])
    return outputs


def _run_graph(graph: Any, inputs: list[object]) -> Interception:
    written = [inputs[i] for i in getattr(graph, "mutated_input_idxs", range(len(inputs)))]
    # The call empties the list, so that it can free each input early.
    region = _native.Region("torch.compile's code", list(inputs), written)
    return _in_region(region)


def _run_kernel(kernel: Any, /, *args: object, **kwargs: object) -> Interception:
    # Nothing says which of its pointers a kernel writes through.
    arguments = [*args, *kwargs.values()]
    tensors = [
        getattr(one, "base", one) if type(one).__module__.startswith("triton") else one
        for one in arguments
    ]
    region = _native.Region(f"the Triton kernel {kernel.fn.__name__}", tensors, tensors)
    return _in_region(region)


def _wrap_when_imported(
    module: str, owner: str, name: str, around: Callable[..., Interception]
) -> None:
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
