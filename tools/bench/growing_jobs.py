"""Healthy jobs for scaling.py. Each has many of one thing, such as fields or parameters.

Usage: growing_jobs.py NAME SIZE

For each line on stdin, the job does its work once, and prints its seconds and its MiB of memory as
JSON.
"""

import contextlib
import json
import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

Work = Callable[[], object]
ROUNDS = int(os.environ["ROUNDS"])


def epoch(samples: Any, batch_size: int, collate: Callable[[Any], list[torch.Tensor]]) -> None:
    for batch in DataLoader(samples, batch_size, collate_fn=collate):
        torch.cat([tensor.flatten() for tensor in batch]).sum()


def fields(count: int) -> Work:
    table = np.random.default_rng(0).integers(1000, size=(256, count)).tolist()
    rows = [dict(enumerate(row)) for row in table]
    return lambda: epoch(
        rows, 64, lambda some: [torch.tensor([row[key] for row in some]) for key in range(count)]
    )


def rows(count: int) -> Work:
    samples = list(enumerate(np.random.default_rng(0).random((count, 48), dtype=np.float32)))

    def collate(some: Any) -> list[torch.Tensor]:
        numbers, features = zip(*some, strict=True)
        return [torch.tensor(numbers), torch.from_numpy(np.stack(features))]

    return lambda: epoch(samples, count, collate)


def parameters(count: int) -> Work:
    weights = [torch.ones(16, requires_grad=True) for _ in range(count)]
    optimizer = torch.optim.Adam(weights, foreach=True)

    def step() -> None:
        optimizer.zero_grad()
        torch.stack(weights).square().sum().backward()
        optimizer.step()

    step()
    return step


def modules(count: int) -> Work:
    """The recorder names a module only at its first call, so each round gets a new model."""
    models = [nn.Sequential(*[nn.Tanh() for _ in range(count)]) for _ in range(ROUNDS)]
    return lambda: models.pop()(torch.ones(4))


def lines(count: int) -> Work:
    source = "x = x.tanh()\n" * count
    functions = [compile(source, f"generated{number}", "exec") for number in range(ROUNDS)]
    return lambda: exec(functions.pop(), {"x": torch.ones(4)})


def blocks(count: int) -> Work:
    import torchrepro

    weight = torch.randn(512, 512)

    def run() -> None:
        for number in range(count):
            block = torchrepro.record(full=number % 2 == 0)
            with block if "IN_BLOCKS" in os.environ else contextlib.nullcontext():
                (weight @ weight).sum()

    return run


def children(count: int) -> Work:
    fork = multiprocessing.get_context("fork")
    done = fork.Semaphore(0)

    def serve() -> None:
        torch.ones(10).index_select(0, torch.zeros(1 << 20, dtype=torch.long))
        done.release()
        time.sleep(100)

    def run() -> None:
        for _ in range(count):
            child = fork.Process(target=serve)
            child.start()
            done.acquire()
            child.terminate()
            child.join()

    return run


def megabytes() -> float:
    """Returns this process's peak memory, plus the journals that `record` holds for others."""
    held = 0
    for file in Path(f"/proc/{os.getppid()}/fd").iterdir():
        with contextlib.suppress(OSError):
            if "torchrepro-journal" in os.readlink(file) and file.stat().st_ino not in own_files():
                held += file.stat().st_blocks * 512
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 + held / (1 << 20)


def own_files() -> set[int]:
    return {int(line.split()[4]) for line in Path("/proc/self/maps").read_text().splitlines()}


def seconds_of(work: Work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    job = globals()[sys.argv[1]](int(sys.argv[2]))
    for _ in sys.stdin:
        print(json.dumps([seconds_of(job), megabytes()]), flush=True)
