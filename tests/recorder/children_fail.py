"""Jobs with several processes that are not distributed ranks.

Usage: children_fail.py FUNCTION DEVICE
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from training import train

FORK = multiprocessing.get_context("fork")
DEVICE = sys.argv[2]


def trial(bad_step):
    return train(bad_step=bad_step, device=DEVICE)


def executor():
    with ProcessPoolExecutor(1, FORK) as pool:
        for future in [pool.submit(trial, step) for step in (None, 2, None, None)]:
            future.result()


def pool():
    train()
    with FORK.Pool(2) as workers:
        workers.map(trial, [None, 2, None, None], chunksize=1)


def fork(work):
    """Runs the work in a child of `os.fork`, and returns the child's exit code."""
    if (child := os.fork()) == 0:
        try:
            work()
        except IndexError:
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def os_fork():
    fork(lambda: None)
    fork(train)
    sys.exit(fork(lambda: os._exit(fork(lambda: trial(2)) and 0)) + 1)


def copy_of_multiprocessing():
    """The package `multiprocess` is a fork of `multiprocessing`, which `datasets` uses."""
    import multiprocess

    with multiprocess.get_context("fork").Pool(2) as workers:
        workers.map(trial, [None, 2, None, None], chunksize=1)


def worker_error_is_handled():
    with FORK.Pool(2) as workers, contextlib.suppress(IndexError):
        workers.map(trial, [None, 2, None, None], chunksize=1)
    train()
    raise KeyError("loss")


def train_and_die():
    train()
    os.kill(os.getpid(), signal.SIGKILL)


def killed_worker():
    with ProcessPoolExecutor(2, FORK) as pool:
        pool.submit(train_and_die).result()


def start_helpers(act):
    ready = FORK.Semaphore(0)
    for _ in range(20):
        FORK.Process(
            target=lambda: (torch.ones(2).sum(), ready.release(), act()), daemon=True
        ).start()
        ready.acquire()


def helpers_are_stopped():
    start_helpers(lambda: time.sleep(100))
    trial(2)


def helpers_fail_after_the_trainer():
    go = FORK.Event()
    start_helpers(lambda: (go.wait(), {}["connection"]))
    try:
        trial(2)
    finally:
        go.set()
        for child in multiprocessing.active_children():
            child.join()


def killed_among_helpers():
    start_helpers(lambda: time.sleep(100))
    learner = FORK.Process(target=train_and_die)
    learner.start()
    learner.join()
    torch.ones(1)
    raise RuntimeError("the learner has died")


globals()[sys.argv[1]]()
