"""Counts the instructions of a step with and without recording, under Valgrind's callgrind.

The counts do not depend on the machine's load. As a program, this file is one job:
instructions.py WORKLOAD
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from runner import ENVIRONMENT, TORCHREPRO

# The other workloads spend nearly all their instructions in kernels.
COUNTED_STEPS = {"tiny": 200, "generate": 3, "lora": 6}
# Python rewrites a function's bytecode during the function's first calls.
WARM_UP = 20


def counted_job(workload: str) -> None:
    """Runs all steps from one line, because the recorder describes each new call stack once."""
    import workloads

    job = workloads.job_named(workload)
    switches = {WARM_UP: "on", WARM_UP + COUNTED_STEPS[workload]: "off"}
    for step in range(max(switches) + 1):
        if step in switches:
            switch = ["callgrind_control", f"--instr={switches[step]}", str(os.getpid())]
            subprocess.run(switch, check=True, capture_output=True)
        job.step()


def count(workload: str, recorded: bool) -> float:
    """Returns the instructions of one step."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "counts")
        valgrind = ["valgrind", "--tool=callgrind", "--instr-atstart=no"]
        command = [*valgrind, f"--callgrind-out-file={output}", sys.executable, __file__, workload]
        record = [str(TORCHREPRO), "record", "-o", folder, "--"] if recorded else []
        subprocess.run([*record, *command], env=ENVIRONMENT, check=True, capture_output=True)
        total = re.findall(r"^totals: (\d+)", output.read_text(), re.MULTILINE)[-1]
    return int(total) / COUNTED_STEPS[workload]


def report() -> None:
    print("\nInstructions in a step\n")
    if shutil.which("valgrind") is None:
        print("Not counted: Valgrind is not installed.")
        return
    print("| Job | Baseline, millions | torchrepro |\n|---|---|---|")
    for workload in COUNTED_STEPS:
        baseline, recorded = count(workload, recorded=False), count(workload, recorded=True)
        print(f"| {workload} | {baseline / 1e6:.3g} | {recorded / baseline:.3f} |", flush=True)


if __name__ == "__main__":
    counted_job(sys.argv[1])
