"""Measures how costs grow: recording with the job, and writing and replaying with the capture.

As a program, this file is the failing job: scaling.py OPS BYTES
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner import BENCH, ENVIRONMENT, TORCHREPRO, start, take_turn

SIZES = [(0, 8), (9_000, 8), (90_000, 8), (0, 100 << 20), (0, 1000 << 20), (0, 2100 << 20)]

TURNS = 7

# For each job of growing_jobs.py: what the job has many of, and a usual number of them.
GROWING = {
    "fields": ("Fields in a batch", 400),
    "rows": ("Rows in a batch", 10_000),
    "parameters": ("Small parameters", 1_000),
    "modules": ("Modules, first call", 1_000),
    "lines": ("Lines of a function, first call", 2_000),
    "blocks": ("`record` blocks", 20),
    "children": ("Children that are stopped", 10),
}


def peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def failing_job(ops: int, size: int) -> None:
    """Fails on an index that depends on every op and every byte."""
    import atexit

    import numpy as np
    import torch

    data = torch.from_numpy(np.random.default_rng(0).integers(1 << 62, size=size // 8)).clone()
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    optimizer.step()
    index = data.sum().view(1) % 1_000_003 + 1
    for _ in range(max(ops, 20)):
        index = index + 1
    # Exit handlers run after the collector, which is this process's parent, has written the
    # capture.
    failed = time.perf_counter()
    atexit.register(
        lambda: print(
            json.dumps([int(index), time.perf_counter() - failed, peak_megabytes(os.getppid())])
        )
    )
    torch.zeros(1)[index]


def measure(ops: int, size: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        record = [
            TORCHREPRO,
            "record",
            "-o",
            folder,
            "--",
            sys.executable,
            __file__,
            str(ops),
            str(size),
        ]
        printed = subprocess.run(record, env=ENVIRONMENT, capture_output=True, check=False).stdout
        index, write_seconds, write_megabytes = json.loads(printed)
        (capture,) = Path(folder).glob("*.repro")
        started = time.perf_counter()
        replay = subprocess.Popen(
            [TORCHREPRO, "replay", capture, "--recompute", "--json"], stdout=subprocess.PIPE
        )
        result = json.loads(replay.stdout.read() if replay.stdout else "")
        usage = os.wait4(replay.pid, 0)[2]
        seconds = time.perf_counter() - started
    # With unknown inputs, the replay would fall back on the saved index and prove nothing.
    if result["failure"]["value"] != index or result["ops_skipped"] > 0:
        sys.exit(f"{ops} ops and {size} bytes did not round-trip: {result}")
    return [write_seconds, write_megabytes, seconds, usage.ru_maxrss / 1024]


def cost_of_recording(name: str, size: int) -> tuple[float, float]:
    """Returns the ratio of the recorded time to the baseline, and the MiB that recording adds."""
    job = [BENCH / "growing_jobs.py", name, size]
    with (
        start(job, recorded=False, ROUNDS=str(TURNS)) as baseline,
        start(job, recorded=name != "blocks", ROUNDS=str(TURNS), IN_BLOCKS="1") as recorded,
    ):
        turns = [(take_turn(baseline), take_turn(recorded)) for _ in range(TURNS)]
    ratio = statistics.median(after[0] / before[0] for before, after in turns)
    before, after = turns[-1]
    return ratio, after[1] - before[1]


def report_recording() -> None:
    print("\nRecording a job that is large in one way, and one ten times as large\n")
    print("| Many | Count | Time ratio | At 10 times | Added MiB | At 10 times |\n|" + "---|" * 6)
    for name, (what, size) in GROWING.items():
        usual, large = cost_of_recording(name, size), cost_of_recording(name, 10 * size)
        figures = f"{usual[0]:.2f} | {large[0]:.2f} | {usual[1]:.0f} | {large[1]:.0f}"
        print(f"| {what} | {size:,} | {figures} |", flush=True)


def report() -> None:
    report_recording()
    print("\nWriting and replaying, beyond the cost of a nearly empty capture\n")
    print("| Ops | Tensor, MiB | Write, s | Write, MiB | Replay, s | Replay, MiB |\n|" + "---|" * 6)
    empty = measure(*SIZES[0])
    for ops, size in SIZES[1:]:
        added = [value - base for value, base in zip(measure(ops, size), empty, strict=True)]
        print(
            f"| {ops:,} | {size >> 20:,} | " + "{:.2f} | {:.0f} | {:.2f} | {:.0f} |".format(*added),
            flush=True,
        )


if __name__ == "__main__":
    failing_job(int(sys.argv[1]), int(sys.argv[2]))
