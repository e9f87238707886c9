"""Reports launches of Triton kernels and CUDA graphs, which bypass the dispatcher.

Every recording loads this module. `watch` patches `torch.cuda.CUDAGraph`, and Triton's `run`
methods when the job imports Triton.
"""

import itertools
import weakref
from typing import Any

import torch

from . import _errors, _native, _triton_reads
from ._patching import Interception, wrap, wrap_when_imported

# The recorder's object for each torch.cuda.CUDAGraph whose graph capture was recorded.
_cuda_graphs: "weakref.WeakKeyDictionary[object, _native.CudaGraph]" = weakref.WeakKeyDictionary()


def in_launch(launch: _native.OpenLaunch) -> Interception:
    """Lets the intercepted call run, and ends `launch` with the call's outputs or its error."""
    outputs, error = yield
    if error is not None:
        launch.fail(_errors.message(error))
    else:
        launch.end(list(outputs) if isinstance(outputs, list | tuple) else [])
    return outputs


def _tensor_in(argument: object) -> object:
    """Returns the tensor in a Triton descriptor or reinterpreted pointer, or else the argument."""
    is_wrapper = type(argument).__module__.startswith("triton")
    return getattr(argument, "base", argument) if is_wrapper else argument


def _run_kernel(kernel: Any, /, *args: object, **kwargs: object) -> Interception:
    """Records a Triton kernel, with the arguments that it may write to."""
    names, only_read = _triton_reads.parameters_of(kernel.fn)
    inputs, written = [], []
    for name, argument in [*itertools.zip_longest(names[: len(args)], args), *kwargs.items()]:
        inputs.append(_tensor_in(argument))
        if name not in only_read:
            written.append(inputs[-1])
    description = f"the Triton kernel {kernel.fn.__name__}"
    launch = _native.OpenLaunch(_native.LaunchKind.TRITON_KERNEL, description, inputs, written)
    launch.ignore_ops_inside()
    return in_launch(launch)


def _begin_capture(graph: object, /, *args: object, **kwargs: object) -> Interception:
    _cuda_graphs.pop(graph, None)
    result, error = yield
    if error is None and _native.is_recording():
        _cuda_graphs[graph] = _native.CudaGraph()
    return result


def _end_capture(graph: object) -> Interception:
    if graph in _cuda_graphs:
        _cuda_graphs[graph].end_capture()
    result, _ = yield
    return result


def _launch(graph: object) -> Interception:
    return in_launch(_native.launch(_cuda_graphs.get(graph)))


def watch() -> None:
    wrap_when_imported("triton.runtime.jit", "JITFunction", "run", _run_kernel)
    wrap_when_imported("triton.runtime.interpreter", "InterpretedFunction", "run", _run_kernel)
    # This patch always runs, so that a graph that is captured again between two `record` blocks
    # loses its old ops.
    wrap(torch.cuda.CUDAGraph, "capture_begin", _begin_capture, always=True)
    wrap(torch.cuda.CUDAGraph, "capture_end", _end_capture)
    wrap(torch.cuda.CUDAGraph, "replay", _launch)
