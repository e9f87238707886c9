"""Installs the patches that both `torchrepro record` and `torchrepro.record` need.

The first recording in a process calls `install`. The patches are never removed, but most of them
only call the original function while nothing is recorded.
"""

import functools

import torch

from . import (
    _argument_errors,
    _causes,
    _facts,
    _kernel_launches,
    _loaders,
    _native,
    _recent_batches,
    _torch_compile,
    _trained_objects,
)
from ._patching import Interception, wrap


def _note_rank(*_: object) -> Interception:
    yield
    _facts.note_rank()


def _note_own_device_memory(*args: object, **kwargs: object) -> Interception:
    _native.note_own_device_memory()
    yield


def _watch_device_memory() -> None:
    """Reports to the recorder if the job uses a MemPool or a pluggable allocator.

    Such a job may unmap the memory of live tensors, so the recorder must not copy a storage before
    an op uses it.
    """
    wrap(torch.cuda.MemPool, "__init__", _note_own_device_memory, always=True)
    wrap(torch.cuda.CUDAPluggableAllocator, "__init__", _note_own_device_memory, always=True)
    # A `record` block may begin after the job has created its pool or allocator.
    backend = torch.cuda.get_allocator_backend() if torch.cuda.is_initialized() else None
    segments = torch.cuda.memory_snapshot() if backend == "native" else []
    if backend == "pluggable" or any(one["segment_pool_id"] != (0, 0) for one in segments):
        _native.note_own_device_memory()


def _respond_about_samples(request_file: int, response_file: int) -> None:
    """Runs in a forked child, so the job's own process never imports _refetch.py."""
    from . import _refetch

    _refetch.respond(request_file, response_file)


def _respond_about_state(request_file: int, response_file: int) -> None:
    """Runs in a forked child, so the job's own process never imports _training_state.py."""
    from . import _training_state

    _training_state.respond(request_file, response_file)


def _on_device_fault() -> None:
    _recent_batches.keep_alive()
    _trained_objects.keep_alive()


@functools.cache
def install() -> None:
    """Installs the patches. Later calls do nothing."""
    _native.serve_requests_in_child(_respond_about_samples, _respond_about_state, _on_device_fault)
    _native.register_module_type(torch.nn.Module, torch.nn.Module._wrapped_call_impl.__code__)
    _loaders.watch()
    _trained_objects.watch_scalers()
    _torch_compile.watch()
    _kernel_launches.watch()
    _argument_errors.watch()
    _causes.watch()
    _native.listen_for_backward(torch._C._ImperativeEngine.run_backward)
    _watch_device_memory()
    # A child of mp.spawn has no RANK variable, and learns its rank when it joins a process group.
    if torch.distributed.is_available():
        wrap(torch.distributed.distributed_c10d, "_update_default_pg", _note_rank)
