"""Measures the time and the host memory of a rescue, against `dd` of as many bytes.

As a program, this file is the failing job: rescuing.py DEVICE
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner import simcuda_library, start

WIDTH, LAYERS = 4096, 22  # 369M parameters.
TURNS = 3


def fail_in_third_step(device: str) -> None:
    import torch

    layers = (torch.nn.Linear(WIDTH, WIDTH, device=device) for _ in range(LAYERS))
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    sys.stderr = None  # The traceback is expected.
    for label in (0, 0, WIDTH):
        scores = model(torch.rand(1, WIDTH, device=device))
        if label:
            print(os.getpid(), flush=True)
        torch.nn.functional.cross_entropy(scores, torch.tensor([label], device=device)).item()
        scores.sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def own_megabytes(pid: int, job: int) -> float:
    """Returns the anonymous memory of `record` and its children other than the job."""
    total = 0.0
    with contextlib.suppress(OSError):  # The process may end at any moment.
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            total += int(line.split()[1]) / 1024 if line.startswith("RssAnon") else 0
        children = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        total += sum(own_megabytes(child, job) for child in children if child != job)
    return total


def measure(device: str, mode: str, folder: Path, variables: dict[str, str]) -> tuple[float, float]:
    """Returns the seconds from the failure to the end of `record`, and its peak memory in MiB."""
    record = start([__file__, device], True, "-o", str(folder), "--rescue", mode, **variables)
    assert record.stdout is not None
    job = int(record.stdout.readline())
    began, peak = time.monotonic(), 0.0
    while record.poll() is None:
        peak = max(peak, own_megabytes(record.pid, job))
        time.sleep(0.02)
    return time.monotonic() - began, peak


def time_dd(size: int, path: Path, *flags: str) -> float:
    """Returns the seconds that `dd` takes to put this many zeros on the disk."""
    options = ["bs=16M", f"count={size}", "iflag=count_bytes", "conv=fsync", "status=none"]
    began = time.monotonic()
    subprocess.run(["dd", "if=/dev/zero", f"of={path}", *options, *flags], check=True)
    seconds = time.monotonic() - began
    path.unlink()
    return seconds


def report() -> None:
    simcuda = simcuda_library()
    rows = []
    for name, device, variables in (
        ("CPU", "cpu", {}),
        ("simcuda, after a device assert", "cuda", {"LD_PRELOAD": simcuda}),
    ):
        added, cached, direct, peaks = [], [], [], []
        for _ in range(TURNS):
            with tempfile.TemporaryDirectory(dir=".") as scratch:
                out = Path(scratch) / "out"
                without, _ = measure(device, "never", out, variables)
                seconds, peak = measure(device, "always", out, variables)
                size = sum(path.stat().st_size for path in out.glob("*.rescue/*"))
                assert size > 0, "nothing was rescued"
                shutil.rmtree(out)
                added.append(seconds - without)
                peaks.append(peak)
                cached.append(time_dd(size, Path(scratch) / "zeros"))
                direct.append(time_dd(size, Path(scratch) / "zeros", "oflag=direct"))
        rescue, dd, direct_dd = map(statistics.median, (added, cached, direct))
        rows.append(
            f"| {name} | {size / 1e9:.1f} GB | {rescue:.2f} s | {rescue / dd:.2f} "
            f"| {rescue / direct_dd:.2f} | {max(peaks):.0f} MiB |"
        )
    ratios = "Ratio to `dd` | To `dd oflag=direct`"
    print(f"\nRescuing\n\n| Job | Size | Time added | {ratios} | Peak memory of `record` |")
    print("|---|---|---|---|---|---|", *rows, sep="\n", flush=True)


if __name__ == "__main__":
    fail_in_third_step(sys.argv[1])
