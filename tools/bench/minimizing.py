"""Measures how long `minimize` takes on the stored captures and on steps of large models.

As a program, this file is the failing job: minimizing.py WORKLOAD DEFECT
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner import ENVIRONMENT, TORCHREPRO

CASES = [("tiny", "label"), ("resnet50", "label"), ("resnet50", "nan"), ("gpt2", "token")]
BATCH = 4
CORPUS = Path(__file__).parents[2] / "corpus"


def failing_job(workload: str, defect: str) -> None:
    """Trains until the second step, whose batch has one bad sample."""
    import torch
    import workloads

    job = workloads.Job(workload)
    bad_sample = job.data.tensors[-1 if defect == "label" else 0][BATCH + 1 : BATCH + 2]
    bad_sample.view(-1)[-1] = torch.nan if defect == "nan" else 60_000
    job.batches = iter(torch.utils.data.DataLoader(job.data, BATCH))
    job.step()
    job.step()


def timed(*command: object) -> tuple[float, bytes]:
    started = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), env=ENVIRONMENT, capture_output=True, check=False
    )
    return time.perf_counter() - started, done.stdout


def seconds_to_script(capture: Path, folder: str) -> float:
    started = time.perf_counter()
    command = [TORCHREPRO, "minimize", capture, "-o", folder]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE) as process:
        shown = [time.perf_counter() for line in process.stdout or () if line == b"import torch\n"]
    if not shown:
        sys.exit(f"minimize showed no script for {capture}")
    return shown[0] - started


def report_corpus(captures: Path = CORPUS / "captures") -> None:
    with tempfile.TemporaryDirectory() as folder:
        times = {path.name: seconds_to_script(path, folder) for path in captures.glob("*.repro")}
    slowest = max(times, key=times.__getitem__)
    print(
        f"\nUntil the script is shown, over {len(times)} captures: a median of "
        f"{statistics.median(times.values()):.2f} s, and {times[slowest]:.2f} s for {slowest}"
    )


def report() -> None:
    report_corpus()
    print("\nMinimizing one step, with the run of repro.py\n")
    print(
        "| Job | Fault | Seconds | Ratio to `import torch` | Tries | Elements left |\n|"
        + "---|" * 6
    )
    for workload, defect in CASES:
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--nan"] if defect == "nan" else []
            timed(
                TORCHREPRO,
                "record",
                "-o",
                folder,
                *flags,
                "--",
                sys.executable,
                __file__,
                workload,
                defect,
            )
            importing, _ = timed(sys.executable, "-c", "import torch")
            seconds, printed = timed(
                TORCHREPRO, "minimize", folder, "-o", f"{folder}/min", "--json"
            )
        result = json.loads(printed)
        if not result.get("script_confirmed"):
            sys.exit(f"{workload} with a bad {defect} was not minimized: {result}")
        figures = f"{seconds:.1f} | {seconds / importing:.1f} | {result['tries']}"
        print(f"| {workload} | {defect} | {figures} | {result['elements']:,} |", flush=True)


if __name__ == "__main__":
    failing_job(*sys.argv[1:])
