"""Measures what a user waits for besides the steps: the start, large batches and the diagnosis.

As a program, this file is one job, which prints its figures as JSON: waiting.py JOB
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from runner import ENVIRONMENT, TORCHREPRO

TURNS = 5


def time_batches() -> dict[str, float]:
    """Returns the seconds for one batch from each of three custom collate functions."""
    import torch
    from torch.nn.utils.rnn import pad_sequence

    torch.manual_seed(0)
    texts = [torch.randint(30_000, (length,)) for length in torch.randint(200, 2048, (4096,))]
    loaders: dict[str, tuple[Any, int, Callable[[Any], Any]]] = {
        "1,024 texts, padded to 2,048 tokens": (texts, 1024, pad_sequence),
        "128 images of 224 pixels square": (list(torch.randn(256, 3, 224, 224)), 128, torch.stack),
        "16,384 rows of 30 numbers": (list(torch.randn(65_536, 30)), 16_384, torch.stack),
    }
    seconds = {}
    for name, (samples, size, collate) in loaders.items():
        for _ in range(2):
            started = time.perf_counter()
            batches = sum(1 for _ in torch.utils.data.DataLoader(samples, size, collate_fn=collate))
            seconds[f"A batch of {name}"] = (time.perf_counter() - started) / batches
    return seconds


def fail_on_label() -> None:
    """Trains until a bad label, and prints the time of the error."""
    import workloads

    job = workloads.job_named("cnn")
    job.step()
    job.data.tensors[-1][::16] = 60_000
    try:
        while True:
            job.step()
    finally:
        print(time.time())


def run(arguments: list[str], recorded: bool) -> tuple[str, float]:
    """Runs Python to its end, and returns its output and the seconds that it took."""
    with tempfile.TemporaryDirectory() as folder:
        record = [str(TORCHREPRO), "record", "-o", folder, "--"] if recorded else []
        started = time.perf_counter()
        command = [*record, sys.executable, *arguments]
        ended = subprocess.run(command, env=ENVIRONMENT, capture_output=True, check=False)
        return ended.stdout.decode(), time.perf_counter() - started


def measure(recorded: bool) -> dict[str, float]:
    seconds = {"A job that only imports torch": run(["-c", "import torch"], recorded)[1]}
    seconds |= json.loads(run([__file__, "batches"], recorded)[0])
    failed_at = float(run([__file__, "label"], recorded)[0])
    return seconds | {"From a bad label in ResNet-18 to the end": time.time() - failed_at}


def report() -> None:
    print("\nOther waits\n\n| Wait | Baseline, ms | Added, ms | Ratio |\n|---|---|---|---|")
    turns = [(measure(recorded=False), measure(recorded=True)) for _ in range(TURNS)]
    for name in turns[0][0]:
        pairs = [(baseline[name], recorded[name]) for baseline, recorded in turns]
        baseline = statistics.median(before for before, _ in pairs)
        added = statistics.median(after - before for before, after in pairs)
        ratio = statistics.median(after / before for before, after in pairs)
        print(f"| {name} | {baseline * 1e3:.1f} | {added * 1e3:.1f} | {ratio:.2f} |")


if __name__ == "__main__":
    if sys.argv[1] == "batches":
        print(json.dumps(time_batches()))
    else:
        fail_on_label()
