"""Processes that stop running ops, for a test that then sends a signal to the process group.

Usage: hangs.py DEVICE SECONDS NAME...

Each NAME is a function below. It runs in a forked child, whose capture gets that name. The program
prints "ready" once all the children have been waiting for SECONDS.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from training import train

DEVICE, SECONDS, *NAMES = sys.argv[1:]
os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
context = multiprocessing.get_context("fork")
arrived = context.Semaphore(0)


def wait(*_):
    arrived.release()
    time.sleep(600)


def hang_in_signal_handlers():
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: time.sleep(600))


def healthy():
    train(device=DEVICE)
    wait()


def healthy_with_hanging_handler():
    hang_in_signal_handlers()
    healthy()


def saves_on_sigterm():
    def save(*_):
        while not os.path.exists("saved"):
            time.sleep(0.05)
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    healthy()


def survived_a_bad_label():
    with contextlib.suppress(IndexError):
        train(bad_step=2)
    healthy_with_hanging_handler()


def survived_a_bad_shape():
    train()
    with contextlib.suppress(RuntimeError):
        torch.zeros(2, 3) @ torch.zeros(2, 3)
    wait()


def hangs_in_finally():
    try:
        train(bad_step=2)
    finally:
        wait()


def hangs_in_finally_and_handler():
    hang_in_signal_handlers()
    hangs_in_finally()


def handler_exits_with_zero():
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    hangs_in_finally()


def bad_shape_and_hanging_handler():
    hang_in_signal_handlers()
    train()
    try:
        torch.zeros(2, 3) @ torch.zeros(2, 3)
    finally:
        wait()


def device_died_unnoticed():
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    train(device=DEVICE)
    scores, labels = torch.zeros(2, 5, device=DEVICE), torch.tensor([1, 37]).to(DEVICE)
    F.cross_entropy(scores, labels)
    torch.optim.SGD([scores]).step()
    wait()


def as_rank(rank, in_step_three):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    weight = torch.ones(6, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for step in range(4):
        weight.sum().backward()
        if step == 3:
            in_step_three()
        reduce()
        optimizer.step()


def stuck_in(collective):
    """Starts a collective and then hangs, as an NCCL rank does even after its peer has gone."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    collective(async_op=True)
    wait()


def reduce(**options):
    return dist.all_reduce(torch.ones(6), **options)


def rank0_reduces():
    as_rank(0, lambda: stuck_in(reduce))


def rank0_pauses():
    as_rank(0, wait)


def rank1_pauses():
    as_rank(1, wait)


def rank1_in_barrier():
    as_rank(1, lambda: stuck_in(dist.barrier))


def rank1_is_killed():
    as_rank(1, lambda: (arrived.release(), os.kill(os.getpid(), signal.SIGKILL)))


def rank1_fails():
    as_rank(1, lambda: (arrived.release(), torch.zeros(3)[torch.tensor([37])]))


def rank0_waits_behind_handler():
    as_rank(0, lambda: (hang_in_signal_handlers(), reduce(async_op=True), wait()))


# The first optimizer imports much of torch, which the children then share.
torch.optim.SGD([torch.zeros(1, requires_grad=True)])
children = []
for sys.argv[0] in NAMES:
    children.append(context.Process(target=globals()[sys.argv[0]]))
    children[-1].start()
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
for _ in children:
    arrived.acquire()
time.sleep(float(SECONDS))
print("ready", flush=True)
for child in children:
    child.join()
