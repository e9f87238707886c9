"""Tells the recorder where kernels run that bypass the dispatcher: Triton's, and a CUDA graph's."""

import itertools
import weakref
from typing import Any

import torch

from . import _errors, _native, _triton_reads
from ._patching import Interception, wrap, wrap_when_imported

_captured: "weakref.WeakKeyDictionary[object, _native.CudaGraph]" = weakref.WeakKeyDictionary()


def in_launch(launch: _native.OpenLaunch) -> Interception:
    outputs, error = yield
    if error is not None:
        launch.fail(_errors.message(error))
    else:
        launch.end(list(outputs) if isinstance(outputs, list | tuple) else [])
    return outputs


def _tensor_in(argument: object) -> object:
    """Triton's descriptors and reinterpreted pointers wrap a tensor."""
    is_wrapper = type(argument).__module__.startswith("triton")
    return getattr(argument, "base", argument) if is_wrapper else argument


def _run_kernel(kernel: Any, /, *args: object, **kwargs: object) -> Interception:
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
    _captured.pop(graph, None)
    result, error = yield
    if error is None and _native.is_recording():
        _captured[graph] = _native.CudaGraph()
    return result


def _end_capture(graph: object) -> Interception:
    if graph in _captured:
        _captured[graph].end_capture()
    result, _ = yield
    return result


def _launch(graph: object) -> Interception:
    return in_launch(_native.launch(_captured.get(graph)))


def watch() -> None:
    wrap_when_imported("triton.runtime.jit", "JITFunction", "run", _run_kernel)
    wrap_when_imported("triton.runtime.interpreter", "InterpretedFunction", "run", _run_kernel)
    # A graph that is captured again between two blocks must not keep its old ops.
    wrap(torch.cuda.CUDAGraph, "capture_begin", _begin_capture, always=True)
    wrap(torch.cuda.CUDAGraph, "capture_end", _end_capture)
    wrap(torch.cuda.CUDAGraph, "replay", _launch)
