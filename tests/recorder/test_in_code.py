"""A job can be recorded from Python code, a notebook, pytest and C++."""

import signal
import subprocess
import sys
from pathlib import Path

import torchrepro
from jupyter_client.manager import start_new_kernel
from product import TESTS, TORCH

HERE = Path(__file__).parent
SUITE = """
import unittest, pytest, torch

class TestOld(unittest.TestCase):
    def test_style(self):
        torch.zeros(3)[torch.tensor([8])]

@pytest.mark.parametrize("index", [1, 5, 7])
def test_pick(index):
    torch.zeros(3)[torch.tensor([index])]

def test_expected_error():
    with pytest.raises(IndexError):
        torch.zeros(3)[torch.tensor([9])]

def test_skipped():
    torch.ones(1)
    pytest.skip()

@pytest.mark.xfail
def test_known():
    torch.zeros(3)[torch.tensor([9])]
"""


def test_blocks(product):
    result = product.run("python", HERE / "blocks.py")
    assert result.stdout.startswith("'lots' is not a size"), result.stderr
    assert (result.stdout.splitlines()[-1], result.returncode) == ("all well", -signal.SIGSEGV)
    assert "torchrepro: step 3 failed: index 3 is out of range for size 3" in result.stderr
    assert 'ended with "SIGSEGV"' in result.stderr
    assert product.replay("crashed", outcome="passed")["reported"] == "SIGSEGV"
    assert not (product.folder / "inner").exists()


def test_importing_the_package_loads_no_torch():
    code = "import sys, torchrepro as t; t.step(); t.replay; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_notebook_shows_the_cell_and_can_be_entered_again(tmp_path):
    manager, kernel = start_new_kernel(cwd=str(tmp_path))

    def run(cell):
        messages = []
        kernel.execute_interactive(cell, timeout=300, output_hook=messages.append)
        return "".join(
            message["content"].get("text", "") + message["content"].get("ename", "")
            for message in messages
        )

    try:
        run("import torch, torchrepro\ndef pick(i):\n    return torch.zeros(3)[torch.tensor([i])]")
        for index in (5, 6):
            shown = run(f"with torchrepro.record('out'):\n    pick({index})")
            assert f"index {index} is out of range for size 3" in shown
            assert ":3  return torch.zeros(3)[torch.tensor([i])]" in shown
            assert f":2  pick({index})" in shown
            assert shown.endswith("IndexError")
        assert run("pick(7)") == "IndexError"
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert len(list((tmp_path / "out").iterdir())) == 2


def test_pytest_saves_a_capture_for_each_failing_test(product):
    (product.folder / "test_it.py").write_text(SUITE)
    result = product.run("python", "-m", "pytest", "-q", "--torchrepro", "--torchrepro-dir", "out")
    assert "3 failed, 2 passed, 1 skipped, 1 xfailed" in result.stdout
    assert "index 5 is out of range for size 3" in result.stdout
    assert [(path.name, product.failure(path)["value"]) for path in product.captures()] == [
        ("test_pick_5_-step0.repro", 5),
        ("test_pick_7_-step0.repro", 7),
        ("test_style-step0.repro", 8),
    ]


def test_cpp_example(product):
    folders = [f"-Dtorchrepro_DIR={torchrepro.cmake_dir}", f"-DTORCH_ROOT={TORCH}"]
    cache = "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"
    for step in (
        ["-S", TESTS.parent / "docs" / "examples" / "cpp", "-B", ".", cache, *folders],
        ["--build", "."],
    ):
        result = product.run("cmake", *step)
        assert result.returncode == 0, result.stdout + result.stderr
    result = product.run("./train")
    assert result.returncode == 1
    assert "step 3 failed: label 3 is out of range for 3 classes" in result.stderr
    assert result.stderr.endswith("training failed\n")
    assert product.failure("torchrepro-out")["position"] == [5]
