"""Checks device memory as a second process sees it, before and after a fault in the job."""

import contextlib
import ctypes
import os
import resource
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe
from pathlib import Path

import driver
import pytest
import torch
from checking import check, counters, in_child, plant_fault, run_checks, runtime
from driver import MB, SecondProcess

CHUNK = 20 * MB  # The size of the chunks in torch's pool of large expandable segments.


def fails_with(name):
    return pytest.raises(driver.DriverError, match=f"CUDA_ERROR_{name}:")


def use_expandable_segments():
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")


def numbers(size=1024, device="cuda"):
    return torch.arange(size // 4, dtype=torch.int32, device=device)


def bytes_of_numbers(size=1024):
    return numbers(size, "cpu").numpy().tobytes()


def reader(ordinal=0, **variables):
    process = SecondProcess(**variables)
    process.make_context(ordinal)
    return process


def share(tensor):
    """Takes the tensor's handle now. The result reads the tensor from a second process."""
    start, _ = driver.address_range(tensor.data_ptr())
    handle, offset, size = driver.ipc_handle(start), tensor.data_ptr() - start, tensor.nbytes

    def read(process=None):
        process = process or reader()
        return process.read(process.open_handle(handle) + offset, size)

    return read


def reach_fault(text="device-side assert"):
    with pytest.raises(torch.AcceleratorError, match=text):
        torch.cuda.synchronize()


def on_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def memory_files():
    paths = Path("/proc/self/fd").iterdir()
    return [path for path in paths if path.exists() and "memfd:simcuda" in os.readlink(path)]


@contextlib.contextmanager
def shared_gpus(**variables):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(SIMCUDA_SHARED=folder, SIMCUDA_MEGABYTES="1000", **variables)
        yield


def kill_and_leave_zombie(process):
    process.process.kill()
    os.waitid(os.P_PID, process.process.pid, os.WEXITED | os.WNOWAIT)


@check
def a_handle_from_before_an_assert_opens_after_it():
    first, second = numbers(), numbers(2048)
    assert driver.address_range(second.data_ptr()) == (first.data_ptr(), 2 * MB)
    read, handle = share(second), driver.ipc_handle(first.data_ptr())
    with fails_with("INVALID_CONTEXT"):
        driver.open_handle(handle)
    plant_fault()
    reach_fault()
    for function in (driver.address_range, driver.ipc_handle):
        with fails_with("ASSERT"):
            function(first.data_ptr())
    with fails_with("ASSERT"):
        driver.retain_context(1)
    assert read() == bytes_of_numbers(2048)
    assert read(reader(1)) == read(reader(CUDA_VISIBLE_DEVICES="2")) == bytes_of_numbers(2048)
    with fails_with("INVALID_VALUE"):
        reader(CUDA_VISIBLE_DEVICES="2").open_handle(handle, 0)


@check
def memory_is_readable_after_an_illegal_address():
    os.environ["SIMCUDA_BROKEN"] = "neg:1"
    read = share(x := numbers())
    x.neg()
    x.zero_()
    reach_fault("illegal memory access")
    assert read() == bytes_of_numbers()


@check
def a_handle_dies_with_its_block_and_with_its_process():
    read = share(x := numbers(4 * MB))
    (file,) = memory_files()
    assert file.stat().st_blocks * 512 >= 4 * MB
    del x
    torch.cuda.empty_cache()
    assert file.stat().st_blocks == 0
    with fails_with("INVALID_HANDLE"):
        read()
    job, second = reader(), reader()
    handle = job.ipc_handle(job.allocate(MB))
    second.open_handle(handle)
    kill_and_leave_zombie(job)
    with fails_with("INVALID_HANDLE"):
        second.open_handle(handle)


@check
def taking_a_handle_needs_a_context_and_drains_nothing():
    address = numbers().data_ptr()
    plant_fault()

    def take_handle():
        with fails_with("INVALID_CONTEXT"):
            driver.ipc_handle(address)
        driver.call("cuCtxPushCurrent_v2", context := driver.retain_context())
        for _ in range(100):
            driver.ipc_handle(driver.address_range(address)[0])
        assert driver.result_of("cuCtxPopCurrent_v2", ctypes.c_void_p) == context.value
        driver.release_context()
        with fails_with("INVALID_CONTEXT"):
            driver.address_range(address)
        assert runtime.cudaGetLastError() == 0

    on_new_thread(take_handle)
    assert counters()["waits"] == 0
    reach_fault()


@check
def the_driver_must_be_started():
    process = SecondProcess(CUDA_VISIBLE_DEVICES="3,1")
    with fails_with("NOT_INITIALIZED"):
        process.device_count()
    with fails_with("INVALID_DEVICE"):
        process.make_context(2)
    assert process.device_count() == 2


@check
def nothing_behind_a_fault_changes_memory():
    targets = [numbers() for _ in range(7)]
    reads = [share(target) for target in targets]
    zeros, host = torch.zeros_like(targets[0]), torch.zeros(256, dtype=torch.int32)
    waiting, independent = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        targets[0].copy_(zeros)
    independent.wait_stream(torch.cuda.current_stream())
    plant_fault()
    graph.replay()
    targets[1].add_(1)
    targets[2].copy_(zeros)
    targets[3].copy_(host, non_blocking=True)
    address, size = ctypes.c_void_p(targets[4].data_ptr()), ctypes.c_size_t(1024)
    assert runtime.cudaMemsetAsync(address, 0, size, None) == 0
    waiting.wait_stream(torch.cuda.current_stream())
    for stream, target in ((waiting, targets[5]), (independent, targets[6])):
        with torch.cuda.stream(stream):
            target.copy_(zeros)
    reach_fault()
    process = reader()
    assert [read(process) for read in reads] == [bytes_of_numbers()] * 6 + [bytes(1024)]


@check
def a_fault_inside_a_graph_stops_its_later_copies():
    read = share(x := numbers())
    zeros = torch.zeros_like(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        plant_fault()
        x.copy_(zeros)
    graph.replay()
    reach_fault()
    assert read() == bytes_of_numbers()


@check
def expandable_segments_span_chunks_and_shrink():
    use_expandable_segments()
    free = driver.free_megabytes()
    x = numbers(50 * MB)
    assert driver.address_range(x.data_ptr() + CHUNK + 4) == (x.data_ptr() + CHUNK, CHUNK)
    assert driver.free_megabytes() == free - 60
    with fails_with("INVALID_VALUE"):
        driver.ipc_handle(x.data_ptr())
    host = numbers(50 * MB, "cpu")
    assert torch.equal((x.clone() + host.cuda()).to("cuda:1").cpu(), host * 2)
    assert in_child(lambda: ctypes.string_at(x.data_ptr(), 4)) == -signal.SIGSEGV
    x = None
    torch.cuda.empty_cache()
    assert driver.free_megabytes() == free
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(17 << 30, dtype=torch.uint8, device="cuda")
    assert torch.equal(numbers(50 * MB).cpu(), host)


@check
def chunks_are_exported_after_a_fault_and_outlive_the_job():
    with shared_gpus():
        second, (results, sender) = reader(), Pipe()

        def job():
            use_expandable_segments()
            x, _unshared = numbers(2 * CHUNK), numbers(CHUNK)
            plant_fault()
            x.zero_()
            reach_fault()
            starts = (x.data_ptr(), x.data_ptr() + CHUNK)
            descriptors = on_new_thread(lambda: [driver.export_chunk(start) for start in starts])
            sender.send([second.give(descriptor) for descriptor in descriptors])

        assert in_child(job) == 0
        assert second.free_megabytes() == 1000 - 300 - 40
        address = second.map_chunks(results.recv(), CHUNK)
        assert second.read(address, 2 * CHUNK) == bytes_of_numbers(2 * CHUNK)
        assert second.free_megabytes() == 1000 - 300 - 40
        second.unmap(address, 2 * CHUNK)
        assert second.free_megabytes() == 1000 - 300


@check
def a_descriptor_holds_a_chunk_that_the_job_frees():
    use_expandable_segments()
    free, second, x = driver.free_megabytes(), reader(), numbers(CHUNK)
    descriptor = second.give(driver.export_chunk(x.data_ptr()))
    del x
    torch.cuda.empty_cache()
    address = second.map_chunks([descriptor], CHUNK)
    assert driver.free_megabytes() == free - 20
    assert second.read(address, CHUNK) == bytes_of_numbers(CHUNK)
    second.unmap(address, CHUNK)
    assert driver.free_megabytes() == free


@check
def ipc_can_be_switched_off():
    os.environ["SIMCUDA_NO_IPC"] = "1"
    with fails_with("NOT_SUPPORTED"):
        share(numbers())
    use_expandable_segments()
    with fails_with("NOT_SUPPORTED"):
        driver.export_chunk(numbers(CHUNK).data_ptr())


@check
def a_context_needs_room_on_a_shared_gpu():
    with shared_gpus():
        job, second = reader(), SecondProcess()
        job.allocate(500 * MB)
        assert job.free_megabytes() == 200
        for process in (second, SecondProcess(CUDA_VISIBLE_DEVICES="0")):
            with fails_with("OUT_OF_MEMORY"):
                process.make_context()
        assert reader(CUDA_VISIBLE_DEVICES="1").free_megabytes() == 700
        assert reader(SIMCUDA_SHARED="").free_megabytes() == 1000
        kill_and_leave_zombie(job)
        second.make_context()
        assert driver.free_megabytes() == 400
        second.release_context()
        assert driver.free_megabytes() == 700


@check
def an_exclusive_gpu_has_one_context():
    with shared_gpus(SIMCUDA_EXCLUSIVE="1"):
        job, second = reader(), reader(1)
        with fails_with("DEVICE_UNAVAILABLE"):
            second.make_context(0)
        kill_and_leave_zombie(job)
        second.make_context(0)


@check
def device_memory_fits_the_limits_of_the_process():
    driver.make_context()
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    for _ in range(500):
        driver.ipc_handle(driver.allocate(MB))
    assert len(memory_files()) == 1
    assert in_child(lambda: os._exit(len(memory_files()))) == 0
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MB, -1))
    assert numbers(4 * MB)[-1] == MB - 1
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, -1))
    driver.allocate(10 << 30)


@check
def the_job_may_close_all_descriptors():
    old = numbers()
    (path,) = memory_files()
    os.closerange(3, 4096)
    with tempfile.TemporaryFile() as own:
        os.dup2(own.fileno(), int(path.name))
        new = numbers(4 * MB)
        assert path.stat().st_size == 0
    assert old.sum() == new[:256].sum() == 255 * 128
    assert share(new)() == bytes_of_numbers(4 * MB)


run_checks()
