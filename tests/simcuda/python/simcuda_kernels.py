"""Lets Python code stand in for a kernel that is not ATen's, such as an extension's."""

import ctypes
import traceback

import numpy as np
import torch

ASSERT, ILLEGAL_ADDRESS, MISALIGNED_ADDRESS, LAUNCH_FAILURE = 710, 700, 716, 719
_Work = ctypes.CFUNCTYPE(ctypes.c_int)
_runtime = ctypes.PyDLL(None)
_runtime.simcuda_launch.argtypes = [ctypes.c_void_p, _Work]
_runtime.simcuda_find_block.argtypes = [ctypes.c_uint64, ctypes.c_void_p]
_runtime.simcuda_find_block.restype = ctypes.c_bool
_in_graphs = []  # A CUDA graph calls its kernels' work at each launch.


class Fault(Exception):
    """A kernel raises this exception to kill the context. Its argument is CUDA's error code."""


def launch(work):
    """Queues `work` as a kernel on the current stream, and returns CUDA's status.

    A fault in the kernel shows later, as on a GPU.
    """

    @_Work
    def run():
        try:
            work()
        except Fault as fault:
            return fault.args[0]
        except Exception:
            traceback.print_exc()
            return LAUNCH_FAILURE
        return 0

    if torch.cuda.is_current_stream_capturing():
        _in_graphs.append(run)
    return _runtime.simcuda_launch(torch.cuda.current_stream().cuda_stream, run)


def on_host(addresses, size, mask=True):
    """Returns where the bytes of some device addresses lie. Raises Fault for a bad address."""
    translated = np.zeros(addresses.shape, np.uint64)
    left = np.broadcast_to(mask, addresses.shape).astype(bool)
    if (addresses[left] % np.uint64(size)).any():
        raise Fault(MISALIGNED_ADDRESS)
    while left.any():
        block = np.zeros(3, np.uint64)
        if not _runtime.simcuda_find_block(int(addresses[left][0]), block.ctypes.data):
            raise Fault(ILLEGAL_ADDRESS)
        start, length, host = block
        inside = left & (addresses - start < length)
        translated[inside] = addresses[inside] - start + host
        left &= ~inside
    return translated


def floats_at(address, count, alignment=4):
    """Returns an array over the float32 values at a device address, which lie in one allocation."""
    first, _ = on_host(np.array([address, address + 4 * count - alignment], np.uint64), alignment)
    return np.ctypeslib.as_array((ctypes.c_float * count).from_address(int(first)))
