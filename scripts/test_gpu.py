"""Builds, and runs the tests and the benchmark that need an NVIDIA GPU. Uses no network.

The parts run in order of their worth, and report.md is rewritten after each, so a run that is cut
short still leaves what it found.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
MOST_CAPTURE_BYTES = 15_000_000
PYTEST = [sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short", "-p", "xdist", "-m", "gpu"]
SEEDS = "seed or self_test"
DESCRIBE_GPU = """
import json, platform, torch
print(json.dumps({
    "GPU": torch.cuda.get_device_name(),
    "torch": torch.__version__,
    "cuDNN": torch.backends.cudnn.version(),
    "Python": platform.python_version(),
}))
"""


def commands(on_stand_in: bool) -> dict[str, list[str]]:
    spread = ["-n", str(CORES)]
    others = ["cuda", "device_cost", "checks", "frameworks", "losses"]
    inside = ["cuda_graphs", "refusals"] + ([] if on_stand_in else ["compiled", "compiled_faults"])
    # The CPU does a stand-in's arithmetic, and would take hours over the large workloads.
    steps = ["--turns", "2", "--workloads", "tiny"] if on_stand_in else ["--turns", "15"]
    return {
        "seeds": [*PYTEST, *spread, "tests/test_gpu.py", "-k", SEEDS],
        "forms": [*PYTEST, "tests/test_cpu_forms.py"],
        "speed": [sys.executable, "bench/run.py", "steps", "--cuda", "--starts", "1", *steps],
        "features": [*PYTEST, *spread, "--dist=loadfile", *(f"tests/test_{n}.py" for n in others)],
        "inside": [*PYTEST, *spread, "--dist=loadfile", *(f"tests/test_{n}.py" for n in inside)],
        "real": [*PYTEST, "tests/test_real_gpu.py"],
        "verify": [*PYTEST, *spread, "tests/test_verify.py", "tests/test_requested_step.py"],
        "corpus": [*PYTEST, *spread, "tests/test_gpu.py", "-k", f"not ({SEEDS})"],
    }


def run(command: list[str], deadline: float) -> tuple[str, str]:
    """Returns how it ended, and what it printed."""
    if time.monotonic() >= deadline:
        return "not run: no time was left", ""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            ending = "passed" if process.wait(deadline - time.monotonic()) == 0 else "failed"
        except subprocess.TimeoutExpired:
            ending = "stopped: no time was left"
            process.send_signal(signal.SIGINT)  # pytest then prints the failures so far.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return ending, log.read()


def pack(captures: Path, archive: Path) -> list[str]:
    """Returns the names of those that were too large to go in."""
    left_out, room = [], MOST_CAPTURE_BYTES
    with zipfile.ZipFile(archive, "w") as packed:
        for path in sorted(captures.glob("*.repro"), key=lambda path: path.stat().st_size):
            room -= path.stat().st_size
            if room >= 0:
                packed.write(path, path.name)
            else:
                left_out.append(path.name)
    return left_out


def parse_arguments() -> argparse.Namespace:
    names = list(commands(on_stand_in=False))
    parser = argparse.ArgumentParser(prog="make test-gpu", description=__doc__)
    parser.add_argument("folder", help="OUT: for report.md and captures.zip")
    parser.add_argument("parts", nargs="*", help=f"PARTS: any of {' '.join(names)} (default: all)")
    parser.add_argument("--minutes", type=float, default=9, help="MINUTES: for the whole run")
    arguments = parser.parse_args()
    if not arguments.folder:
        parser.error("name a folder for the report and the captures: make test-gpu OUT=folder")
    if unknown := set(arguments.parts) - set(names):
        parser.error(f"no such part: {', '.join(unknown)}. There are: {', '.join(names)}")
    arguments.parts = arguments.parts or names
    return arguments


def main() -> int:
    arguments = parse_arguments()
    deadline = time.monotonic() + 60 * arguments.minutes
    folder = Path(arguments.folder)
    folder.mkdir(parents=True, exist_ok=True)
    report = folder / "report.md"

    asked = subprocess.run([sys.executable, "-c", DESCRIBE_GPU], capture_output=True, text=True)
    if asked.returncode != 0:
        report.write_text(f"# No GPU was found\n\n````text\n{asked.stderr}````\n")
        sys.exit(f"{asked.stderr}\ntorch finds no NVIDIA GPU here, so nothing was tested.")
    machine = json.loads(asked.stdout.splitlines()[-1])
    on_stand_in = machine["GPU"] == "simcuda"
    title = "A rehearsal on simcuda, which is not a GPU" if on_stand_in else machine["GPU"]
    summary = [f"# {title}\n", ", ".join(f"{key} {value}" for key, value in machine.items())]
    summary.append("\n| Part | Result | Seconds |\n|---|---|---|")
    details, endings = [], []

    parts = {"build": ["scripts/build", "--tests"]} | commands(on_stand_in)
    with tempfile.TemporaryDirectory() as captures:
        os.environ.update(
            TORCHREPRO_GPU_OUTPUT=captures,
            SCENARIOS_AT_ONCE=str(max(CORES // 2, 1)),
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
            HF_HUB_OFFLINE="1",
        )
        for name in ["build", *arguments.parts]:
            started = time.monotonic()
            ending, printed = run(parts[name], deadline)
            endings.append(ending)
            summary.append(f"| {name} | {ending} | {time.monotonic() - started:.0f} |")
            details.append(f"\n## {name}\n\n````text\n{printed}````")
            left_out = pack(Path(captures), folder / "captures.zip")
            too_large = [f"\nToo large for captures.zip: {', '.join(left_out)}"] if left_out else []
            report.write_text("\n".join([*summary, *too_large, *details, ""]))
            print(f"{printed[-3000:]}\n{name}: {ending}\n", flush=True)
            if name == "build" and ending != "passed":
                break
    print(*summary, f"\nThe report and the captures are in {folder}.", sep="\n")
    return int(set(endings) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
