"""Measures the time and memory of `scan`, beside a DataLoader's own pass over the same data.

As a program, this file is the job: scanning.py KIND SIZE WORKERS [pass]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from runner import ENVIRONMENT, TORCHREPRO

TURNS = 5
# Each row has the kind of dataset, its size and the number of DataLoader workers.
JOBS = [
    ("indexed", 100_000, 0),
    ("indexed", 1_000_000, 0),
    ("indexed", 1_000_000, 2),
    ("iterable", 1_000_000, 0),
]
BAD_EVERY = 10_000


def job(kind: str, size: int, workers: int, only_pass: bool) -> None:
    """Iterates a dataset whose samples cost almost nothing, so that the scan's own cost shows."""
    import torch
    from torch.utils import data

    features = torch.rand(1000, 16)

    def sample(index: int) -> dict[str, object]:
        return {
            "x": features[index % 1000],
            "label": 10 if index % BAD_EVERY == 500 else index % 10,
        }

    class Indexed(data.Dataset[object]):
        def __len__(self) -> int:
            return size

        def __getitem__(self, index: int) -> object:
            return sample(index)

    class Iterable(data.IterableDataset[object]):
        def __iter__(self) -> Iterator[object]:
            return map(sample, range(size))

    loader = data.DataLoader(
        Iterable() if kind == "iterable" else Indexed(), 64, num_workers=workers
    )
    model = torch.nn.Linear(16, 10)
    print(time.monotonic(), file=sys.stderr, flush=True)
    for batch in loader:
        if not only_pass:
            torch.nn.functional.cross_entropy(model(batch["x"]), batch["label"])
    os._exit(0)


def run(command: list[object]) -> tuple[float, float, str]:
    """Returns the seconds since the job began its loop, the largest process's MiB, and stdout."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        process = subprocess.Popen(list(map(str, command)), env=ENVIRONMENT, stdout=out, stderr=err)
        usage = os.wait4(process.pid, 0)[2]
        ended = time.monotonic()
        out.seek(0)
        err.seek(0)
        return ended - float(err.readline()), usage.ru_maxrss / 1024, out.read()


def measure(kind: str, size: int, workers: int) -> str:
    command = [sys.executable, __file__, kind, size, workers]
    turns = []
    with tempfile.TemporaryDirectory() as folder:
        run([TORCHREPRO, "record", "-o", folder, "--", *command])
        for _ in range(TURNS):
            own = run([*command, "pass"])
            scan = run([TORCHREPRO, "scan", folder, "--json", "--", *command])
            if json.loads(scan[2])["samples"] != list(range(500, size, BAD_EVERY)):
                sys.exit(f"the scan of {kind} missed samples: {scan[2][:500]}")
            turns.append((own[0], scan[0] / own[0], scan[1] / own[1]))
    return "{:.1f} | {:.2f} | {:.2f}".format(*map(statistics.median, zip(*turns, strict=True)))


def report() -> None:
    print("\nScanning, as ratios to the loader's own pass\n")
    print("| Dataset | Samples | Workers | Own pass, s | Time | Peak memory |\n|" + "---|" * 6)
    for kind, size, workers in JOBS:
        print(
            f"| {kind.title()} | {size:,} | {workers} | {measure(kind, size, workers)} |",
            flush=True,
        )


if __name__ == "__main__":
    job(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), "pass" in sys.argv)
