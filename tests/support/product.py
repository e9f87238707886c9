"""Runs the installed `torchrepro` as a user does, in a scratch folder."""

import functools
import importlib.util
import json
import os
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
DEVICES = ["cpu", "cuda"]
DEVICES_WITH_GPU = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
# `make test-gpu` sets it to a folder for captures. Then `cuda` is the machine's own, not simcuda.
GPU_OUTPUT = os.environ.get("TORCHREPRO_GPU_OUTPUT")
ON_REAL_GPU = bool(GPU_OUTPUT) and not os.environ.get("LD_PRELOAD")  # A rehearsal preloads simcuda.
# simcuda has no Triton, so Inductor's kernels for `cuda` need a real GPU.
INDUCTOR_DEVICES = DEVICES_WITH_GPU if ON_REAL_GPU else ["cpu"]
EXPECTED = json.loads((CORPUS / "expected.json").read_text())
EXIT_CODES = {"passed": 0, "failed": 1, "inconclusive": 125}


@functools.cache
def simcuda_library():
    result = Product(TESTS).run("python", TESTS / "simcuda" / "build.py")
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def line_of(program, text):
    """The number of the one line of a program that holds this text."""
    (number,) = [n for n, line in enumerate(program.read_text().splitlines(), 1) if text in line]
    return number


def culprit_line(program):
    """The number of the line on which a program of the corpus fails."""
    return line_of(CORPUS / f"{program}.py", EXPECTED[program]["culprit"])


def samples_of(program):
    """Those that a replay names for a program of the corpus."""
    # A dtype, and a limit that left the tensors as a Python list.
    unnamed = {"boolean_labels", "generate_multinomial"}
    return None if program in unnamed else EXPECTED[program].get("samples")


def unpacked_trace(capture):
    """The uncompressed trace section of a capture. See docs/format.md."""
    import pyarrow

    content = capture.read_bytes()
    packed, size = (int.from_bytes(content[at : at + 8], "little") for at in (-32, -24))
    return pyarrow.decompress(content[-32 - packed : -32], size, "zstd", asbytes=True)


class Product:
    def __init__(self, folder, device="cpu"):
        self.folder = folder
        tools = BIN.parent / "shared" / "bin"  # CMake and ninja, where the system has none.
        path = os.pathsep.join(map(str, [BIN, os.environ["PATH"], tools]))
        self.env = {"PATH": path, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(SUPPORT)}
        # Inductor would start a Python for each instruction set, in each process that compiles.
        self.env["TORCHINDUCTOR_VEC_ISA_OK"] = "1"
        self.use(device)

    def use(self, device):
        self.device = device
        if device == "cuda" and not GPU_OUTPUT:
            self.env["LD_PRELOAD"] = simcuda_library()
        return self

    def unplug(self):
        """From here on, commands run as on a machine with no GPU."""
        self.env |= {"LD_PRELOAD": "", "CUDA_VISIBLE_DEVICES": ""}

    def compile_without_vectors(self):
        """For a search that compiles in many fresh Pythons. With AVX-512, each would start more."""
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
        (self.folder / "job.py").write_text(code)
        return self.record("python", "job.py", self.device, flags=flags)

    def captures(self):
        return sorted((self.folder / "out").glob("*.repro"))

    def capture(self):
        (capture,) = self.captures()
        return capture

    def captures_by_name(self):
        return {path.name.rpartition("-step")[0]: path for path in self.captures()}

    def record_scenarios(self, program, flags=()):
        """See scenarios.py. Returns the capture of each scenario, by its name."""
        result = self.record("python", program, self.device, flags=flags)
        (self.folder / "stderr.txt").write_text(result.stderr)  # For whoever looks into a failure.
        assert result.returncode == 0, result.stderr
        assert "torchrepro: warning" not in result.stderr
        return self.captures_by_name()

    def run_cpp(self, source):
        """Compiles an exported program against libtorch, and runs it. It must fail."""
        built = self.run("ccache", "g++", "-std=c++20", "-c", source, "-isystem", TORCH / "include")
        assert built.returncode == 0, built.stderr
        libraries = [f"-L{TORCH / 'lib'}", f"-Wl,-rpath,{TORCH / 'lib'}", "-ltorch_cpu", "-lc10"]
        linked = self.run("g++", "repro.o", "-o", "repro", *libraries)
        assert linked.returncode == 0, linked.stderr
        result = self.run("./repro")
        assert result.returncode == 1
        return result

    def json(self, *arguments, exits=0):
        result = self.run("torchrepro", *arguments, "--json")
        assert result.returncode == exits, result.stdout + result.stderr
        return json.loads(result.stdout)

    def scan(self, capture, *command, exits=1):
        result = self.run("torchrepro", "scan", capture, "--json", "--", *command)
        assert result.returncode == exits, result.stdout + result.stderr
        return json.loads(result.stdout)

    def replay(self, capture, *flags, outcome="failed"):
        answer = self.json("replay", capture, *flags, exits=EXIT_CODES[outcome])
        assert answer["outcome"] == outcome
        return answer

    def failure(self, capture, *flags):
        return self.replay(capture, *flags)["failure"]
