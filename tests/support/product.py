"""Runs the installed `torchrepro` as a user does, in a scratch folder.

The test modules import this file. It also holds the paths and the lists of devices that they share.
"""

import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
CORPUS = TESTS.parent / "corpus"
BIN = Path(sys.executable).parent
BUILD = TESTS.parent / "build"
TORCH = Path(importlib.util.find_spec("torch").origin).parent
# Tests with these devices always run `cuda` on simcuda.
DEVICES = ["cpu", "cuda"]
# `make test-gpu` also runs the `cuda` cases of these tests, on a real GPU.
DEVICES_WITH_GPU = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
# `make test-gpu` sets this variable to a folder for captures. `cuda` is then the machine's GPU.
GPU_OUTPUT = os.environ.get("TORCHREPRO_GPU_OUTPUT")
# tools/rehearse-gpu runs `make test-gpu` with simcuda preloaded.
ON_REAL_GPU = bool(GPU_OUTPUT) and not os.environ.get("LD_PRELOAD")
# simcuda cannot run Inductor's kernels for `cuda`, so they need a real GPU.
INDUCTOR_DEVICES = DEVICES_WITH_GPU if ON_REAL_GPU else ["cpu"]
EXPECTED = json.loads((CORPUS / "expected.json").read_text())
EXIT_CODES = {"passed": 0, "failed": 1, "inconclusive": 125}


@functools.cache
def simcuda_library():
    result = Product(TESTS).run("python", TESTS / "simcuda" / "build.py")
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def line_of(program, text):
    """Returns the number of the only line of a program that holds this text."""
    (number,) = [n for n, line in enumerate(program.read_text().splitlines(), 1) if text in line]
    return number


def culprit_line(program):
    """Returns the number of the line on which a program of the corpus fails."""
    return line_of(CORPUS / f"{program}.py", EXPECTED[program]["culprit"])


def samples_of(program):
    """Returns the samples that a replay names for a program of the corpus, or None."""
    # No sample is named for a wrong dtype, or for a value that passed through a Python list.
    unnamed = {"boolean_labels", "generate_multinomial"}
    return None if program in unnamed else EXPECTED[program].get("samples")


def unpacked_trace(capture):
    """Returns the uncompressed trace section of a capture. See docs/format.md."""
    import pyarrow

    content = capture.read_bytes()
    packed, size = (int.from_bytes(content[at : at + 8], "little") for at in (-32, -24))
    return pyarrow.decompress(content[-32 - packed : -32], size, "zstd", asbytes=True)


class ScenarioCaptures(dict):
    """Maps the name of each scenario that left a capture to the capture's path.

    `exit_codes` has an entry for every scenario that ran. A test that expects no capture checks it,
    so that the test fails if its scenario is missing or broken.
    """

    def __init__(self, captures, exit_codes):
        super().__init__(captures)
        self.exit_codes = exit_codes


class Product:
    """Runs commands in `folder`. `env` holds the variables that are added to their environment."""

    def __init__(self, folder, device="cpu"):
        self.folder = folder
        tools = BIN.parent / "shared" / "bin"  # CMake and ninja, where the system has none.
        path = os.pathsep.join(map(str, [BIN, os.environ["PATH"], tools]))
        # The test programs import scenarios.py and training.py from this module's folder.
        modules = os.pathsep.join(filter(None, [str(SUPPORT), os.environ.get("PYTHONPATH")]))
        self.env = {"PATH": path, "OMP_NUM_THREADS": "1", "PYTHONPATH": modules}
        # Without this variable, each process that compiles would start a Python for each
        # instruction set, to test whether it works.
        self.env["TORCHINDUCTOR_VEC_ISA_OK"] = "1"
        self.use(device)

    def use(self, device):
        """Selects the device of later jobs. For `cuda`, preloads simcuda unless a GPU is in use."""
        self.device = device
        if device == "cuda" and not GPU_OUTPUT:
            self.env["LD_PRELOAD"] = simcuda_library()
        return self

    def unplug(self):
        """Makes later commands run as on a machine with no GPU."""
        self.env |= {"LD_PRELOAD": "", "CUDA_VISIBLE_DEVICES": ""}

    def compile_without_vectors(self):
        """Turns off Inductor's vector code, for a search that compiles in many fresh Pythons.

        With AVX-512, each of those Pythons would start further processes.
        """
        self.env["TORCHINDUCTOR_VEC_ISA_OK"] = "0"
        return self

    def start(self, *command, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=os.environ | self.env,
            text=True,
            errors="replace",
            **pipes | options,
        )

    def run(self, *command, stdin=""):
        with self.start(*command) as process:
            try:
                out, err = process.communicate(stdin, timeout=900)
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def record(self, *command, flags=(), stdin=""):
        return self.run("torchrepro", "record", "-o", "out", *flags, "--", *command, stdin=stdin)

    def record_code(self, code, flags=()):
        """Writes the code to job.py, and records it with the device as its argument."""
        (self.folder / "job.py").write_text(code)
        return self.record("python", "job.py", self.device, flags=flags)

    def captures(self):
        return sorted((self.folder / "out").glob("*.repro"))

    def capture(self):
        """Returns the path of the only capture, and fails if there are more or none."""
        (capture,) = self.captures()
        return capture

    def captures_by_name(self):
        """Maps the part of each capture's name before "-step" to the capture's path."""
        return {path.name.rpartition("-step")[0]: path for path in self.captures()}

    def record_scenarios(self, program, flags=(), names=()):
        """Records the named scenarios of a program, or else all of them. See scenarios.py."""
        result = self.record("python", program, self.device, *names, flags=flags)
        # The file helps to debug a failed test.
        (self.folder / "stderr.txt").write_text(result.stderr)
        assert result.returncode == 0, result.stderr
        assert "torchrepro: warning" not in result.stderr
        exit_codes = re.search(r"exit codes of the scenarios: (\{.*?\})", result.stderr)[1]
        return ScenarioCaptures(self.captures_by_name(), json.loads(exit_codes))

    def run_cpp(self, source):
        """Compiles an exported program against libtorch, runs it, and asserts that it fails."""
        built = self.run("ccache", "g++", "-std=c++20", "-c", source, "-isystem", TORCH / "include")
        assert built.returncode == 0, built.stderr
        libraries = [f"-L{TORCH / 'lib'}", f"-Wl,-rpath,{TORCH / 'lib'}", "-ltorch_cpu", "-lc10"]
        linked = self.run("g++", "repro.o", "-o", "repro", *libraries)
        assert linked.returncode == 0, linked.stderr
        result = self.run("./repro")
        assert result.returncode == 1
        return result

    def json(self, *arguments, exits=0):
        """Runs a torchrepro command with `--json`, checks its exit code, and returns the JSON."""
        result = self.run("torchrepro", *arguments, "--json")
        assert result.returncode == exits, result.stdout + result.stderr
        return json.loads(result.stdout)

    def scan(self, capture, *command, exits=1):
        result = self.run("torchrepro", "scan", capture, "--json", "--", *command)
        assert result.returncode == exits, result.stdout + result.stderr
        return json.loads(result.stdout)

    def replay(self, capture, *flags, outcome="failed"):
        result = self.json("replay", capture, *flags, exits=EXIT_CODES[outcome])
        assert result["outcome"] == outcome
        return result

    def failure(self, capture, *flags):
        """Replays a capture that must fail, and returns the JSON that describes the failure."""
        return self.replay(capture, *flags)["failure"]
