"""How long `minimize` takes on a whole step of a large model.

Run as a program, it is the failing job: minimizing.py WORKLOAD FAULT
"""

import json
import subprocess
import sys
import tempfile
import time

from runner import ENVIRONMENT, TORCHREPRO

CASES = [("tiny", "label"), ("resnet50", "label"), ("resnet50", "nan"), ("gpt2", "token")]
BATCH = 4


def failing_job(workload: str, fault: str) -> None:
    """The second step meets one bad sample."""
    import torch
    import workloads

    job = workloads.Job(workload)
    spoiled = job.data.tensors[-1 if fault == "label" else 0][BATCH + 1 : BATCH + 2]
    spoiled.view(-1)[-1] = torch.nan if fault == "nan" else 60_000
    job.batches = iter(torch.utils.data.DataLoader(job.data, BATCH))
    job.step()
    job.step()


def timed(*command: object) -> tuple[float, bytes]:
    started = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), env=ENVIRONMENT, capture_output=True, check=False
    )
    return time.perf_counter() - started, done.stdout


def report() -> None:
    print("\nMinimizing one step, with the run of repro.py\n")
    print(
        "| Job | Fault | Seconds | Ratio to `import torch` | Tries | Elements left |\n|"
        + "---|" * 6
    )
    for workload, fault in CASES:
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--nan"] if fault == "nan" else []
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
                fault,
            )
            importing, _ = timed(sys.executable, "-c", "import torch")
            seconds, printed = timed(
                TORCHREPRO, "minimize", folder, "-o", f"{folder}/min", "--json"
            )
        answer = json.loads(printed)
        if not answer.get("script_confirmed"):
            sys.exit(f"{workload} with a bad {fault} was not minimized: {answer}")
        figures = f"{seconds:.1f} | {seconds / importing:.1f} | {answer['tries']}"
        print(f"| {workload} | {fault} | {figures} | {answer['elements']:,} |", flush=True)


if __name__ == "__main__":
    failing_job(*sys.argv[1:])
