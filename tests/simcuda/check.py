"""Checks simcuda's kernels, queues, graphs and faults. check_memory.py checks device memory."""

import copy
import ctypes
import os
import resource
import signal
import tempfile
import threading
import time
from pathlib import Path

import pytest
import torch
from checking import check, counters, in_child, plant_fault, run_checks, runtime
from torch import nn
from torch.nn import functional as F


def compare_with_cpu(module, *inputs, tolerance=1e-4):
    """Asserts that results and gradients equal the CPU's. Returns the last autograd node's name."""
    found = []
    for device in ("cpu", "cuda"):
        moved = copy.deepcopy(module).to(device)
        result = moved(*(tensor.to(device) for tensor in inputs))
        result = result[0] if isinstance(result, tuple) else result
        result.sin().sum().backward()
        tensors = [result, *(p.grad for p in moved.parameters()), *moved.buffers()]
        found.append([tensor.cpu() for tensor in tensors])
    torch.testing.assert_close(*found, atol=tolerance, rtol=tolerance)
    return result.grad_fn.name()


class Attention(nn.Linear):
    def forward(self, x):
        return F.scaled_dot_product_attention(super().forward(x), x, x, is_causal=True)


@check
def copies_between_host_and_devices():
    x = torch.randn(4, 5)
    assert torch.equal((x.cuda().t() * 2).to("cuda:1").double().cpu(), x.t().double() * 2)


@check
def modules():
    compare_with_cpu(
        nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.LogSigmoid()), torch.randn(3, 4)
    )
    compare_with_cpu(nn.RMSNorm(4), torch.randn(3, 4))
    compare_with_cpu(nn.Embedding(5, 4), torch.arange(20, dtype=torch.int32) % 5)
    compare_with_cpu(nn.EmbeddingBag(5, 4, mode="sum"), torch.tensor([[1, 1], [4, 0]]))
    compare_with_cpu(nn.GRUCell(4, 6), torch.randn(3, 4))
    compare_with_cpu(nn.LSTMCell(4, 6), torch.randn(3, 4))


@check
def cudnn_and_attention():
    net = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4))
    assert "Cudnn" in compare_with_cpu(net, torch.randn(3, 2, 8, 8))
    assert "Cudnn" in compare_with_cpu(nn.GRU(4, 6, 2, batch_first=True), torch.randn(3, 5, 4))
    assert "Cudnn" in compare_with_cpu(
        nn.LSTM(4, 6, 2, bidirectional=True, proj_size=3), torch.randn(3, 5, 4)
    )
    x = torch.randn(2, 2, 5, 8)
    assert "Efficient" in compare_with_cpu(Attention(8, 8), x)
    assert "Flash" in compare_with_cpu(Attention(8, 8).half(), x.half(), tolerance=5e-2)


@check
def results_that_the_host_reads():
    x = torch.tensor([3.0, 0.0, 3.0, 1.0])
    for op in (torch.nonzero, torch.unique, torch.lgamma, torch.fft.rfft, lambda x: x[x > 2]):
        torch.testing.assert_close(op(x.cuda()).cpu(), op(x))
    assert torch.linalg.cholesky(4 * torch.eye(2, device="cuda")).sum() == 4


@check
def random_numbers_follow_the_generator():
    state = torch.cuda.get_rng_state()
    first, second = torch.rand(4, device="cuda"), torch.rand(4, device="cuda")
    torch.cuda.set_rng_state(state)
    assert torch.equal(first, torch.rand(4, device="cuda")) and not torch.equal(first, second)


@check
def a_fault_is_late_and_sticky():
    before, after = torch.zeros(1).pin_memory(), torch.zeros(1).pin_memory()
    one = torch.ones(1, device="cuda")
    before.copy_(one, non_blocking=True)
    plant_fault()
    after.copy_(one, non_blocking=True)
    assert before == 0
    for _ in range(2):
        with pytest.raises(torch.AcceleratorError, match="device-side assert triggered"):
            torch.cuda.synchronize()
    assert (before, after) == (1, 0)
    os._exit(0)  # torch aborts when it frees a pinned tensor that a dead device has used.


@check
def an_unchecked_target_is_no_fault():
    targets = torch.tensor([[0, 3, -1]], device="cuda")
    F.multilabel_margin_loss(torch.zeros(1, 3, device="cuda"), targets)
    torch.cuda.synchronize()


@check
def streams_drain_independently():
    copied = torch.zeros(1).pin_memory()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        copied.copy_(torch.ones(1, device="cuda"), non_blocking=True)
    torch.cuda.current_stream().synchronize()
    assert copied == 0
    torch.cuda.current_stream().wait_stream(side)
    torch.cuda.current_stream().synchronize()
    assert copied == 1


@check
def copies_keep_the_order_of_their_stream():
    x = torch.arange(4, device="cuda")
    assert torch.equal(x.to("cpu", non_blocking=True).cuda(non_blocking=True), x)


@check
def graphs():
    x, graph = torch.zeros(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = x.add_(1) * 2
    assert x.sum() == 0
    graph.replay()
    graph.replay()
    assert doubled.tolist() == [4, 4]
    with pytest.raises(RuntimeError, match="capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()


@check
def a_copy_needs_one_registration():
    host = torch.zeros(8192, dtype=torch.uint8)
    for half in host.chunk(2):
        assert int(torch.cuda.cudart().cudaHostRegister(half.data_ptr(), 4096, 0)) == 0
    with pytest.raises(RuntimeError, match="invalid argument"):
        host.copy_(torch.ones_like(host, device="cuda"))


@check
def contexts_are_counted():
    torch.ones(1, device="cuda:1").sum().item()
    assert [name for name in counters() if name.startswith("context")] == ["context_on_1"]


@check
def the_host_cannot_read_the_device_and_a_fork_cannot_use_it():
    x = torch.ones(1, device="cuda")
    assert in_child(lambda: os._exit(runtime.cudaDeviceSynchronize())) == 3
    assert in_child(lambda: ctypes.string_at(x.data_ptr(), 4)) == -signal.SIGSEGV


def abort_with_handler(mode):
    """Faults in a child, whose handler of SIGABRT makes CUDA calls. Returns the child's stderr."""

    @ctypes.CFUNCTYPE(None, ctypes.c_int)
    def handler(_signal):
        codes = [runtime.cudaDeviceSynchronize()]
        other = threading.Thread(target=lambda: codes.append(runtime.cudaDeviceSynchronize()))
        other.start()
        other.join(20)
        time.sleep(1)
        name = Path("/proc/thread-self/comm").read_text().strip()
        os.write(2, f"handler on {name} got {codes}\n".encode())

    def job():
        os.environ["SIMCUDA_ABORT"] = mode
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(stderr.fileno(), 2)
        runtime.signal(signal.SIGABRT, handler)
        plant_fault()
        os.write(2, f"the wait gave {runtime.cudaDeviceSynchronize()}\n".encode())
        time.sleep(60)

    with tempfile.TemporaryFile("w+") as stderr:
        assert in_child(job) == -signal.SIGABRT
        stderr.seek(0)
        return stderr.read()


@check
def an_abort_comes_once_and_holds_no_lock():
    printed = abort_with_handler("1")
    assert printed.count("got [710, 710]") == 1 and "the wait gave" not in printed


@check
def a_watchdog_thread_throws_while_the_job_goes_on():
    printed = abort_with_handler("2")
    assert "std::runtime_error" in printed and "CUDA error: device-side assert triggered" in printed
    assert printed.count("handler on pt_nccl_watchdg got [710, 710]") == 1
    assert "the wait gave 710" in printed


run_checks()
