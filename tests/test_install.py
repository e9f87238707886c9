"""A wheel in an environment of its own, and the README's commands."""

import os
import re
import shlex
import sys

from product import BUILD, TESTS, TORCH

ROOT = TESTS.parent


def test_wheel_runs_the_main_job_and_names_the_fix_for_another_torch(product):
    pip = [sys.executable, "-m", "pip", "-q"]
    offline = ["--no-index", "--no-deps"]
    # The build folder is used again, so that only the packing is new.
    built = product.run(
        *pip, "wheel", *offline, "--no-build-isolation", f"-Cbuild-dir={BUILD}", ROOT
    )
    assert built.returncode == 0, built.stderr
    product.run(sys.executable, "-m", "venv", "--without-pip", "fresh")
    fresh = product.folder / "fresh"
    (wheel,) = product.folder.glob("*.whl")
    assert (
        product.run(
            *pip, "--python", fresh / "bin" / "python", "install", *offline, wheel
        ).returncode
        == 0
    )
    (packages,) = fresh.glob("lib/*/site-packages")
    (packages / "their_torch.pth").write_text(str(TORCH.parent))
    product.env["PATH"] = f"{fresh / 'bin'}{os.pathsep}{os.defpath}"

    product.record_code("import torch\ntorch.zeros(3)[torch.tensor([7])]")
    assert product.json("minimize", "out")["script_confirmed"]
    needed = product.run("readelf", "-d", packages / "torchrepro" / "bin" / "torchrepro").stdout
    assert "libtorch_cpu" in needed
    assert not re.search("capnp|libkj|zstd|minizip|libarchive", needed)

    (packages / "torch").mkdir()
    (packages / "torch" / "__init__.py").write_text("from .version import __version__")
    (packages / "torch" / "version.py").write_text("__version__ = '2.99.0'")
    refused = product.run("torchrepro", "replay", "out")
    assert refused.returncode == 2
    assert refused.stderr.endswith(f"--force-reinstall --no-deps {shlex.quote(str(ROOT))}\n")
    assert product.run("python", "-c", "import torch, torchrepro").returncode == 0


def test_free_threaded_python_is_refused(product):
    (product.folder / "job.py").write_text("import sys\nsys.abiflags = 't'\nimport torch\nprint(1)")
    result = product.record("python", "job.py")
    assert (result.returncode, result.stdout) == (0, "1\n")
    assert "is a free-threaded Python" in result.stderr


def test_gpu_tests_fail_without_a_gpu(product):
    product.unplug()
    result = product.run("python", ROOT / "scripts" / "test_gpu.py", "gpu")
    assert result.returncode == 1
    assert "Traceback" in result.stderr
    assert "finds no NVIDIA GPU" in result.stderr
    assert (product.folder / "gpu" / "report.md").read_text().startswith("# No GPU was found")


def test_readme_shows_what_its_commands_print(product):
    (product.folder / "corpus").symlink_to(ROOT / "corpus")
    (session,) = re.findall(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    parts = [part.split("\n", 1) for part in session.split("$ ")[1:]]
    assert len(parts) == 3
    for command, shown in parts:
        result = product.run(*shlex.split(command))
        printed = (result.stdout + result.stderr).splitlines()
        assert [line for line in shown.splitlines() if line not in printed] == []
