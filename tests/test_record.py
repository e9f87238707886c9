"""`record` as a wrapper around any command."""

import os
import stat
import sys

import pytest

FAILS = "import torch\ntorch.zeros(3)[torch.tensor([7])]\n"


def test_input_output_and_exit_code_are_the_commands(product):
    script = 'cat; printf "%s|" "$@"; exit 7'
    result = product.record(
        "sh", "-c", script, "sh", "--help", "two words", "--", "", "[a,b]", stdin="typed\n"
    )
    assert (result.returncode, result.stdout) == (7, "typed\n--help|two words|--||[a,b]|")
    assert "no Python process of the command imported torch" in result.stderr


def test_job_does_not_see_our_library_path(product):
    product.env["LD_LIBRARY_PATH"] = "/somewhere"
    assert product.record("printenv", "LD_LIBRARY_PATH").stdout == "/somewhere\n"


def test_missing_command(product):
    result = product.record("no-such-program")
    assert result.returncode == 127
    assert "cannot run no-such-program" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["record"],
        ["record", "--memory", "lots", "--", "true"],
        ["record", "--memory", "2", "--", "true"],
        ["replay"],
        ["replay", "a", "--mode", "fast"],
        ["minimize", "a", "--timeout", "-1"],
        ["rewind"],
    ],
)
def test_bad_usage(product, arguments):
    result = product.run("torchrepro", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert "torchrepro" in result.stderr


@pytest.mark.parametrize("command", ["record", "replay", "minimize", "inspect"])
def test_help(product, command):
    assert command in product.run("torchrepro", "--help").stdout
    result = product.run("torchrepro", command, "--help")
    assert result.returncode == 0
    assert f"torchrepro {command}" in result.stdout


def test_failure_under_a_shell_script_that_sets_its_own_python_path(product):
    (product.folder / "job.py").write_text(FAILS)
    result = product.record("sh", "-c", "PYTHONPATH=. python job.py; echo went on")
    assert (result.returncode, result.stdout) == (0, "went on\n")
    assert "index 7 is out of range for size 3" in result.stderr
    assert "job.py:2  torch.zeros(3)[torch.tensor([7])]" in result.stderr
    assert stat.S_IMODE(product.capture().stat().st_mode) == 0o600


def test_users_own_sitecustomize_still_runs(product):
    (product.folder / "sitecustomize.py").write_text("print('customized')")
    product.env["PYTHONPATH"] = str(product.folder)
    result = product.record(
        "python", "-c", "import sys; print([p for p in sys.path if '_boot' in p])"
    )
    assert result.stdout.endswith("customized\n[]\n")


def test_other_torch_is_named_and_left_working(product):
    (product.folder / "torch").mkdir()
    for name in ("__init__.py", "version.py"):
        (product.folder / "torch" / name).write_text("__version__ = '1.13.0'")
    base_python = os.path.realpath(sys.executable)
    result = product.record(base_python, "-c", "import torch; print(torch.__version__)")
    assert (result.returncode, result.stdout) == (0, "1.13.0\n")
    assert "has torch 1.13.0, and torchrepro needs 2.9 or later" in result.stderr


def test_failure_before_any_op(product):
    result = product.record_code("import torch\nraise SystemExit('no data')")
    assert "failed before it ran an op" in result.stderr
    assert product.captures() == []


@pytest.mark.parametrize(
    "code",
    [
        "import sys\nsys.excepthook = lambda *_: None\n" + FAILS,
        "import sys, torch\nsys.excepthook = lambda *_: None\n" + FAILS,
        "import torch\ntry:\n    torch.zeros(3)[torch.tensor([7])]\nexcept Exception:\n    exit(1)",
    ],
)
def test_job_that_reports_its_own_errors(product, code):
    assert product.record_code(code).returncode == 1
    assert product.failure(product.capture())["value"] == 7


def test_text_of_an_edited_script_is_not_shown(product):
    product.record_code(
        "import torch\nopen(__file__, 'w').write('a\\nb\\nc')\ntorch.zeros(3)[torch.tensor([7])]"
    )
    failure = product.failure(product.capture())
    assert (failure["line"], failure["source"]) == (3, None)


def test_job_text_cannot_act_on_the_terminal(product):
    code = "import torch, sys\nsys.stderr = None\ntorch.ones(1)\nraise ValueError('\\x1b[2J')"
    result = product.record_code(code)
    assert "\x1b" not in result.stderr
    assert "ValueError: \\x1b[2J" in result.stderr


def test_line_in_a_very_long_function(product):
    product.record_code("import torch\n" + "torch.ones(1)\n" * 2000 + FAILS + "print()\n" * 9)
    assert product.failure(product.capture())["line"] == 2003
