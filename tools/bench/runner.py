"""Starts the processes that the benchmarks measure."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent
TORCHREPRO = Path(sys.executable).with_name("torchrepro")
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}


def simcuda_library() -> str:
    """Builds the CUDA simulator, and returns the library to preload."""
    build = [sys.executable, BENCH.parents[1] / "tests" / "simcuda" / "build.py"]
    return subprocess.run(build, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def start(
    arguments: Sequence[object], recorded: bool, *flags: str, **variables: str
) -> subprocess.Popen[str]:
    """Starts Python, with pipes for its input and output."""
    command = [
        *([TORCHREPRO, "record", *flags, "--"] if recorded else []),
        sys.executable,
        *arguments,
    ]
    return subprocess.Popen(
        list(map(str, command)),
        env=ENVIRONMENT | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def run_json(arguments: Sequence[object], recorded: bool, *flags: str, **variables: str) -> Any:
    """Runs Python to its end, and returns the JSON that it prints."""
    return json.loads(start(arguments, recorded, *flags, **variables).communicate()[0])


def take_turn(process: subprocess.Popen[str]) -> list[float]:
    """Sends the process an empty line, and returns the JSON line that it prints in response."""
    assert process.stdin is not None and process.stdout is not None
    print(file=process.stdin, flush=True)
    return list(json.loads(process.stdout.readline()))
