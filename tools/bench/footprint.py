"""Measures what the recorder costs a device, and the recorder's host memory over a long run.

As a program, this file is the long run: footprint.py STEPS
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from runner import BENCH, run_json, simcuda_library

STEPS = 100_000
QUEUED = ("launches", "copies_to_host", "copies_to_device", "copies_on_device")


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


def device_counts(workload: str, recorded: bool) -> tuple[Counter[str], Counter[str]]:
    """Returns simcuda's counts for a whole run of 12 steps, and for the last 6 of those steps."""
    simcuda = simcuda_library()
    totals = []
    for steps in (6, 12):
        with tempfile.NamedTemporaryFile("r") as counters:
            arguments = [BENCH / "workloads.py", workload, steps, "cuda"]
            run_json(arguments, recorded, LD_PRELOAD=simcuda, SIMCUDA_COUNTERS=counters.name)
            totals.append(Counter(max(map(json.loads, counters), key=len)))
    return totals[1], totals[1] - totals[0]


def report_device() -> None:
    print(
        "\nOne step on simcuda, and what the recorder adds to it\n\n"
        "| | Launches and copies | Added | Marks | Waits added | KiB to the host "
        "| KiB held on the device |\n|---|---|---|---|---|---|---|"
    )
    for workload in ("tiny", "transformer", "cnn"):
        (baseline_run, baseline), (run, recorded) = (
            device_counts(workload, on) for on in (False, True)
        )
        recorded.subtract(baseline)
        calls, added = (sum(counts[key] for key in QUEUED) / 6 for counts in (baseline, recorded))
        print(
            f"| {workload} | {calls:.0f} | {added:.1f} | {recorded['marks'] / 6:.1f} "
            f"| {recorded['waits'] / 6:.0f} | {recorded['bytes_to_host'] / 6 / 1024:,.0f} "
            f"| {(run['bytes_allocated'] - baseline_run['bytes_allocated']) / 1024:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    print(json.dumps(long_run(int(sys.argv[1]))))
