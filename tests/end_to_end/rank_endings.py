"""Runs jobs of two forked ranks, one job after another. Each job fails in step 3.

Usage: rank_endings.py NAME...

Rank 1 is the cause, except in `peer_aborts_by_itself`. As under NCCL, rank 0 does not notice that
its peer has gone. As torchrun does, the parent stops the other rank once one has ended.
"""

import ctypes
import importlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
PR_SET_NAME = 15


class Remote(Dataset):
    def __init__(self, error):
        self.error = error

    def __len__(self):
        return 16

    def __getitem__(self, index):
        if self.error and index == 13:
            raise self.error
        return torch.ones(6)


def abort_from_thread(name):
    def abort():
        ctypes.CDLL(None).prctl(PR_SET_NAME, name, 0, 0, 0)
        os.abort()

    threading.Thread(target=abort).start()


def step_three_of_rank_0(name, peer_is_there):
    peer_is_there.wait()
    if name == "is_killed_and_peer_exits":
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    if name != "peer_aborts_by_itself":
        dist.all_reduce(torch.ones(6), async_op=True)
    if name in ("hangs_until_heartbeat", "hangs_until_watchdog", "peer_aborts_by_itself"):
        abort_from_thread(b"pt_nccl_heartbt" if "heartbeat" in name else b"watchdog")


def step_three_of_rank_1(name, peer_waits):
    peer_waits.wait()
    if name == "is_killed_and_peer_exits":
        os.kill(os.getpid(), signal.SIGKILL)
    if name == "has_bad_index":
        torch.zeros(3)[torch.tensor([7])]
    if name == "pipe_breaks":
        raise BrokenPipeError(32, "Broken pipe")


def run_rank(name, rank, store, in_step_three):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    fails = rank == 1 and name == "download_is_reset"
    dataset = Remote(ConnectionResetError(104, "Connection reset by peer") if fails else None)
    weight = torch.ones(6, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for step, batch in enumerate(DataLoader(dataset, 4)):
        (weight * batch).sum().backward()
        if step == 3:
            if rank == 0:
                step_three_of_rank_0(name, in_step_three[1])
                in_step_three[0].set()
            else:
                in_step_three[1].set()
                step_three_of_rank_1(name, in_step_three[0])
            time.sleep(600)
        dist.all_reduce(weight.grad)
        optimizer.step()


# Each rank's optimizer would otherwise import this module again.
importlib.import_module("torch._dynamo")
context = multiprocessing.get_context("fork")
for number, name in enumerate(sys.argv[1:]):
    events = [context.Event(), context.Event()]
    store = os.path.abspath(f"store{number}")
    ranks = [context.Process(target=run_rank, args=(name, rank, store, events)) for rank in (0, 1)]
    for rank in ranks:
        rank.start()
    multiprocessing.connection.wait([rank.sentinel for rank in ranks])
    time.sleep(0.5)
    for rank in ranks:
        rank.terminate()
        rank.join()
sys.exit(1)
