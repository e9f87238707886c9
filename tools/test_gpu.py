"""Builds, and runs the tests and the benchmark that need an NVIDIA GPU. Uses no network.

The parts start in order of importance, and report.md is rewritten after each part, so a run that
is cut short still leaves its results.
"""

import argparse
import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
MOST_CAPTURE_BYTES = 15_000_000
PYTEST = [sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short", "-p", "xdist", "-m", "gpu"]
# The bugs from forum reports, and the shortest tests of a whole run.
BASICS = (
    "token_id_equals_vocab_size or boolean_labels or box_label_too_large or extra_class_folder "
    "or label_equals_class_count or from_its_assert or self_test"
)
# These tests start a fresh Python for each try, and take longer than all the rest.
SEARCHES = "only_compiled_code_has or judged_and_narrowed"
ALONE = ["basics", "memory", "speed", "analyses"]  # The other parts run side by side.
ONLY_IF_NAMED = ["analyses"]  # This part would take the time of several others.
DESCRIBE_GPU = """
import json, platform, torch
print(json.dumps({
    "GPU": torch.cuda.get_device_name(),
    "torch": torch.__version__,
    "cuDNN": torch.backends.cudnn.version(),
    "Python": platform.python_version(),
}))
"""


def tests(*names: str, chosen: str = "", processes: int = 0) -> list[str]:
    """Returns the pytest command for these modules. By default, each module gets a process."""
    spread = ["-n", str(min(processes or len(names), CORES))]
    by_file = [] if processes else ["--dist=loadfile"]
    files = [
        str(next((Path(__file__).parents[1] / "tests").glob(f"*/test_{name}.py"))) for name in names
    ]
    return [*PYTEST, *spread, *by_file, "-k", chosen, *files]


def commands(on_simulator: bool) -> dict[str, list[str]]:
    inside = ["cuda_graphs", "argument_errors"] + (
        [] if on_simulator else ["compiled", "compiled_faults"]
    )
    # The CPU does the simulator's arithmetic, and would take hours over the large workloads.
    steps = ["--turns", "2", "--workloads", "tiny"] if on_simulator else ["--turns", "9"]
    models = ["--millions", "13"] if on_simulator else []
    searches = {} if on_simulator else {"compiler": tests("compiled", "verify", chosen=SEARCHES)}
    return {
        "basics": tests("gpu", chosen=BASICS, processes=8),
        "memory": tests("dead_gpu_memory"),
        "rescue": tests("resuming", processes=2),
        "nans": tests("large_nans"),
        "kernels": tests("reported_faults", "triton_faults"),
        "causes": tests("mistakes", "gpu_memory"),
        "speed": [sys.executable, "tools/bench/run.py", "steps", "--cuda", "--starts", "1", *steps],
        "analyses": [sys.executable, "tools/bench/run.py", "analyses", "--cuda", *models],
        "fallbacks": tests("cpu_fallbacks"),
        "features": tests(
            "cuda", "device_cost", "checks", "frameworks", "losses", "healthy_losses", "steps"
        ),
        "inside": tests(*inside, chosen=f"not ({SEARCHES})"),
        "real": tests("real_gpu"),
        "verify": tests("verify", "requested_step", chosen=f"not ({SEARCHES})"),
        "corpus": tests("gpu", chosen=f"not ({BASICS})", processes=4),
        **searches,
    }


async def run(command: list[str], deadline: float) -> tuple[str, str]:
    """Runs a command until the deadline. Returns how the command ended, and what it printed."""
    if time.monotonic() >= deadline:
        return "not run: no time was left", ""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = await asyncio.create_subprocess_exec(
            *command, stdout=log, stderr=log, start_new_session=True
        )
        try:
            code = await asyncio.wait_for(process.wait(), deadline - time.monotonic())
            ending = "passed" if code == 0 else "failed"
        except asyncio.TimeoutError:
            ending = "stopped: no time was left"
            process.send_signal(signal.SIGINT)  # pytest then prints the failures so far.
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(process.wait(), 10)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
        log.seek(0)
        return ending, log.read()


async def run_parts(
    parts: dict[str, list[str]], deadline: float, on_end: Callable[[str, str, float, str], None]
) -> bool:
    """Builds, and then runs the parts. Returns whether all passed.

    `on_end` gets each part's name, result, duration in seconds and output.
    """
    room = asyncio.Semaphore(max(CORES // 2, 1))

    async def passes(name: str, command: list[str]) -> bool:
        async with room:
            started = time.monotonic()
            ending, printed = await run(command, deadline)
            on_end(name, ending, time.monotonic() - started, printed)
            return ending == "passed"

    if not await passes("build", ["tools/build", "--tests"]):
        return False
    passed = [await passes(*part) for part in parts.items() if part[0] in ALONE]
    passed += await asyncio.gather(
        *(passes(*part) for part in parts.items() if part[0] not in ALONE)
    )
    return all(passed)


def pack(captures: Path, archive: Path) -> list[str]:
    """Zips the captures. Returns the names of the captures that were too large to include."""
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
    names = list(commands(on_simulator=False))
    parser = argparse.ArgumentParser(prog="make test-gpu", description=__doc__)
    parser.add_argument("folder", help="OUT: for report.md and captures.zip")
    default = f"all but {' '.join(ONLY_IF_NAMED)}"
    parser.add_argument(
        "parts", nargs="*", help=f"PARTS: any of {' '.join(names)} (default: {default})"
    )
    parser.add_argument("--minutes", type=float, default=9, help="MINUTES: for the whole run")
    arguments = parser.parse_args()
    if not arguments.folder:
        parser.error("name a folder for the report and the captures: make test-gpu OUT=folder")
    if unknown := set(arguments.parts) - set(names):
        parser.error(f"no such part: {', '.join(unknown)}. There are: {', '.join(names)}")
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
    on_simulator = machine["GPU"] == "simcuda"
    title = "A rehearsal on simcuda, which is not a GPU" if on_simulator else machine["GPU"]
    summary = [f"# {title}\n", ", ".join(f"{key} {value}" for key, value in machine.items())]
    summary.append("\n| Part | Result | Seconds |\n|---|---|---|")
    details = []

    def add_to_report(name: str, ending: str, seconds: float, printed: str) -> None:
        summary.append(f"| {name} | {ending} | {seconds:.0f} |")
        details.append(f"\n## {name}\n\n````text\n{printed}````")
        left_out = pack(Path(captures), folder / "captures.zip")
        too_large = [f"\nToo large for captures.zip: {', '.join(left_out)}"] if left_out else []
        report.write_text("\n".join([*summary, *too_large, *details, ""]))
        print(f"{printed[-3000:]}\n{name}: {ending}\n", flush=True)

    known = commands(on_simulator)
    if absent := set(arguments.parts) - set(known):
        sys.exit(f"These parts need a real GPU: {', '.join(absent)}")
    usual = [name for name in known if name not in ONLY_IF_NAMED]
    parts = {name: known[name] for name in arguments.parts or usual}
    with tempfile.TemporaryDirectory() as captures:
        os.environ.update(
            TORCHREPRO_GPU_OUTPUT=captures,
            SCENARIOS_AT_ONCE=str(max(CORES // 8, 1)),
            PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
            HF_HUB_OFFLINE="1",
        )
        passed = asyncio.run(run_parts(parts, deadline, add_to_report))
    print(*summary, f"\nThe report and the captures are in {folder}.", sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
