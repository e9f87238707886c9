"""Calls the driver through ctypes, in this process or in a second one that has no torch."""

import ctypes
import os
import subprocess
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection

MB = 1 << 20
POSIX_DESCRIPTOR = 1
libcuda = ctypes.CDLL("libcuda.so.1")


class DriverError(Exception):
    """The message is the error's name and its text."""


class IpcHandle(ctypes.Structure):
    _fields_ = [("reserved", ctypes.c_ubyte * 64)]


def call(function, *arguments):
    if code := getattr(libcuda, function)(*arguments):
        name, text = c_char_p(), c_char_p()
        libcuda.cuGetErrorName(code, byref(name))
        libcuda.cuGetErrorString(code, byref(text))
        raise DriverError(f"{name.value.decode()}: {text.value.decode()}")


def result_of(function, kind, *arguments):
    """Calls a function whose first argument receives its result."""
    result = kind()
    call(function, byref(result), *arguments)
    return result.value


def retain_context(ordinal=0):
    call("cuInit", 0)
    device = result_of("cuDeviceGet", c_int, ordinal)
    return c_void_p(result_of("cuDevicePrimaryCtxRetain", c_void_p, device))


def make_context(ordinal=0):
    call("cuCtxSetCurrent", retain_context(ordinal))


def release_context(ordinal=0):
    call("cuDevicePrimaryCtxRelease_v2", ordinal)


def device_count():
    return result_of("cuDeviceGetCount", c_int)


def address_range(address):
    start, size = c_uint64(), c_size_t()
    call("cuMemGetAddressRange_v2", byref(start), byref(size), c_uint64(address))
    return start.value, size.value


def ipc_handle(address):
    handle = IpcHandle()
    call("cuIpcGetMemHandle", byref(handle), c_uint64(address))
    return bytes(handle)


def open_handle(handle, flags=1):
    return result_of("cuIpcOpenMemHandle_v2", c_uint64, IpcHandle.from_buffer_copy(handle), flags)


def export_chunk(address):
    chunk = c_uint64(result_of("cuMemRetainAllocationHandle", c_uint64, c_void_p(address)))
    try:
        return result_of(
            "cuMemExportToShareableHandle", c_int, chunk, POSIX_DESCRIPTOR, c_uint64(0)
        )
    finally:
        call("cuMemRelease", chunk)


def map_chunks(descriptors, chunk_size):
    """Maps the chunks side by side, closes their descriptors, and returns the first address."""
    zero, size = c_uint64(0), c_size_t(len(descriptors) * chunk_size)
    start = result_of("cuMemAddressReserve", c_uint64, size, zero, zero, zero)
    for i, descriptor in enumerate(descriptors):
        chunk = c_uint64(
            result_of(
                "cuMemImportFromShareableHandle", c_uint64, c_void_p(descriptor), POSIX_DESCRIPTOR
            )
        )
        os.close(descriptor)
        call("cuMemMap", c_uint64(start + i * chunk_size), c_size_t(chunk_size), zero, chunk, zero)
        call("cuMemRelease", chunk)
    read_and_write_on_device_0 = (c_int * 3)(1, 0, 3)
    call("cuMemSetAccess", c_uint64(start), size, read_and_write_on_device_0, c_size_t(1))
    return start


def unmap(address, size):
    call("cuMemUnmap", c_uint64(address), c_size_t(size))
    call("cuMemAddressFree", c_uint64(address), c_size_t(size))


def read(address, size):
    host = ctypes.create_string_buffer(size)
    call("cuMemcpyDtoH_v2", host, c_uint64(address), c_size_t(size))
    return host.raw


def allocate(size):
    return result_of("cudaMalloc", c_void_p, c_size_t(size))


def free_megabytes():
    return result_of("cudaMemGetInfo", c_size_t, byref(c_size_t())) // MB


class SecondProcess:
    """A new process in which each function of this file can be called as a method.

    The process ends when the last copy of its connection is closed.
    """

    def __init__(self, **variables):
        self.connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-S", __file__, str(theirs.fileno())]
            self.process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], env=os.environ | variables
            )

    def __getattr__(self, function):
        def call_there(*arguments):
            self.connection.send((function, arguments))
            if isinstance(result := self.connection.recv(), DriverError):
                raise result
            return result

        return call_there

    def give(self, descriptor):
        """Moves a descriptor to the process, and returns its number there."""
        self.connection.send(("receive", ()))
        reduction.send_handle(self.connection, descriptor, self.process.pid)
        os.close(descriptor)
        return self.connection.recv()


def serve(connection):
    functions = globals() | {"receive": lambda: reduction.recv_handle(connection)}
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send(functions[function](*arguments))
        except DriverError as error:
            connection.send(error)


if __name__ == "__main__":
    import driver  # Errors must be pickled under the name by which the caller knows this module.

    driver.serve(Connection(int(sys.argv[1])))
