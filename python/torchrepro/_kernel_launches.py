"""Reports the work that bypasses the dispatcher: Triton kernels, CUDA graphs and extensions.

Every recording loads this module. `watch` patches `torch.cuda.CUDAGraph`, the calls of custom
autograd functions, and Triton's `run` methods when the job imports Triton.
"""

import functools
import weakref
from typing import Any, NamedTuple

import torch

from . import _errors, _native, _triton_source
from ._patching import Interception, wrap, wrap_when_imported


class _RecordedGraph(NamedTuple):
    graph: _native.CudaGraph
    # Each reference tells the recorder when the job frees a storage that the graph uses.
    storages: list[object]


# The recorder's object for each torch.cuda.CUDAGraph whose graph capture was recorded.
_cuda_graphs: "weakref.WeakKeyDictionary[object, _RecordedGraph]" = weakref.WeakKeyDictionary()


def in_launch(launch: _native.OpenLaunch) -> Interception:
    """Lets the intercepted call run, and ends `launch` with the call's outputs or its error."""
    outputs, error = yield
    if error is not None:
        launch.fail(_errors.message(error))
    else:
        launch.end(list(outputs) if isinstance(outputs, list | tuple) else [])
    return outputs


def _convert_argument(argument: object) -> object:
    """Returns the tensor in a Triton descriptor or reinterpreted pointer, or else an expression."""
    if type(argument).__module__.startswith("triton"):
        base = getattr(argument, "base", None)
        if isinstance(base, torch.Tensor):
            return base
    return _triton_source.expression_of(argument)


def _grid_of(grid: Any, arguments: dict[str, object]) -> list[int]:
    """Returns the grid's three sizes, or no sizes if the launch is about to raise an error."""
    try:
        sizes = [int(size) for size in (grid(arguments) if callable(grid) else grid)]
    except Exception:
        return []
    return [*sizes, 1, 1][:3] if sizes and all(0 <= size < 2**63 for size in sizes) else []


def _run_kernel(kernel: Any, /, *args: object, **kwargs: object) -> Interception:
    """Records a launch of a Triton kernel."""
    if kwargs.get("warmup"):
        return None
    source, defaults = _triton_source.source_of(kernel)
    arguments = defaults | dict(zip(defaults, args, strict=False))
    arguments |= {name: kwargs[name] for name in kwargs.keys() & defaults.keys()}
    grid = _grid_of(kwargs.get("grid"), arguments)
    return (yield from in_launch(source.call([*arguments.values()], grid, _convert_argument)))


def _run_backward(context: Any, /, *gradients: object) -> Interception:
    call = _native.BackwardCall(context._forward_cls, gradients)
    result, _ = yield
    call.end()
    return result


def _begin_capture(graph: object, /, *args: object, **kwargs: object) -> Interception:
    _cuda_graphs.pop(graph, None)
    result, error = yield
    if error is None and _native.is_recording():
        _cuda_graphs[graph] = _RecordedGraph(_native.CudaGraph(), [])
    return result


def _watch_storages(graph: _native.CudaGraph) -> list[object]:
    """Ends the graph capture. The callbacks are native, so they add no frame to the job's stack."""
    return [
        weakref.ref(tensor.untyped_storage(), functools.partial(graph.note_freed, number))
        for number, tensor in graph.end_capture()
    ]


def _end_capture(graph: object) -> Interception:
    if recorded := _cuda_graphs.get(graph):
        recorded.storages.extend(_watch_storages(recorded.graph))
    result, _ = yield
    return result


def _launch(graph: object) -> Interception:
    recorded = _cuda_graphs.get(graph)
    return in_launch(_native.launch(recorded.graph if recorded else None))


def watch() -> None:
    wrap_when_imported("triton.runtime.jit", "JITFunction", "run", _run_kernel)
    wrap_when_imported("triton.runtime.interpreter", "InterpretedFunction", "run", _run_kernel)
    _native.listen_for_apply(torch._C._FunctionBase.apply)  # type: ignore[attr-defined]
    wrap(torch.autograd.function.BackwardCFunction, "apply", _run_backward)
    # This patch always runs, so that a graph that is captured again between two `record` blocks
    # loses its old ops.
    wrap(torch.cuda.CUDAGraph, "capture_begin", _begin_capture, always=True)
    wrap(torch.cuda.CUDAGraph, "capture_end", _end_capture)
    wrap(torch.cuda.CUDAGraph, "replay", _launch)
