"""What the recorder costs a device, and its host memory over a long run.

Run as a program, it is the long run: footprint.py STEPS
"""

import json
import sys
import tempfile
from pathlib import Path

from runner import BENCH, run_json

STEPS = 100_000


def resident_megabytes() -> dict[str, float]:
    status = dict(
        line.split(":")
        for line in Path("/proc/self/status").read_text().splitlines()
        if "Rss" in line
    )
    return {kind: int(status[f"Rss{kind}"].split()[0]) / 1024 for kind in ("Anon", "Shmem")}


def long_run(steps: int) -> list[dict[str, float]]:
    import torch

    weight = torch.randn(8, 4, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.01)
    readings = []
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            torch.randn(16, 8) @ weight, torch.randint(4, (16,))
        ).backward()
        optimizer.step()
        if step in (steps // 100, steps // 10, steps):
            readings.append({"step": step, **resident_megabytes()})
    return readings


def report_memory() -> None:
    readings = run_json([__file__, STEPS], recorded=True)
    print(
        "\nResident memory of a recorded job\n\n"
        "| After step | Journal, MiB | Heap, as a ratio to the first row |\n|---|---|---|"
    )
    for reading in readings:
        print(
            f"| {reading['step']:,} | {reading['Shmem']:.1f} "
            f"| {reading['Anon'] / readings[0]['Anon']:.3f} |",
            flush=True,
        )


def report_device() -> None:
    with tempfile.TemporaryDirectory() as folder:
        counters = Path(folder) / "counters"
        variables = {
            "PYTHONPATH": str(BENCH.parent / "tests" / "simgpu"),
            "SIMGPU_COUNTERS": str(counters),
        }
        for recorded in (False, True):
            run_json([BENCH / "workloads.py", "transformer", 12, "simgpu"], recorded, **variables)
        plain, ours = map(json.loads, counters.read_text().splitlines())
    print(
        "\n12 steps of the transformer on simgpu\n\n"
        "| | Plain | Added by the recorder |\n|---|---|---|"
    )
    for key in plain:
        print(
            f"| {key.replace('_', ' ')} | {plain[key]:,} | {ours[key] - plain[key]:,} |", flush=True
        )


if __name__ == "__main__":
    print(json.dumps(long_run(int(sys.argv[1]))))
