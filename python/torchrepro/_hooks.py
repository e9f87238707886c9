"""What every recording needs from Python. Once in place they stay, and act only while we record."""

import functools

import torch

from . import _argument_errors, _compiled, _facts, _kernel_launches, _loaders, _native
from ._patching import Interception, wrap


def _note_rank(*_: object) -> Interception:
    yield
    _facts.note_rank()


def _note_own_device_memory(*args: object, **kwargs: object) -> Interception:
    _native.note_own_device_memory()
    yield


def _watch_device_memory() -> None:
    """The job may unmap the memory of a pool or an allocator of its own, under living tensors."""
    wrap(torch.cuda.MemPool, "__init__", _note_own_device_memory, always=True)
    wrap(torch.cuda.CUDAPluggableAllocator, "__init__", _note_own_device_memory, always=True)
    # A block may begin after the job has made one.
    backend = torch.cuda.get_allocator_backend() if torch.cuda.is_initialized() else None
    segments = torch.cuda.memory_snapshot() if backend == "native" else []
    if backend == "pluggable" or any(one["segment_pool_id"] != (0, 0) for one in segments):
        _native.note_own_device_memory()


def _answer_about_samples(question: int, answer: int) -> None:
    """In a forked child. The job itself never loads that code."""
    from . import _refetch

    _refetch.answer(question, answer)


@functools.cache
def install() -> None:
    _native.serve_sample_requests_in_child(_answer_about_samples)
    _native.register_module_type(torch.nn.Module, torch.nn.Module._wrapped_call_impl.__code__)
    _loaders.watch()
    _compiled.watch()
    _kernel_launches.watch()
    _argument_errors.watch()
    _native.listen_for_backward(torch._C._ImperativeEngine.run_backward)
    _watch_device_memory()
    # A child of mp.spawn learns its rank here, and not from the environment.
    if torch.distributed.is_available():
        wrap(torch.distributed.distributed_c10d, "_update_default_pg", _note_rank)
