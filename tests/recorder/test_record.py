"""`record` wraps any command without changing it, and explains mistakes in its usage."""

import ast
import os
import stat
import sys
from pathlib import Path

import pytest
import torchrepro

FAILS = "import torch\ntorch.zeros(3)[torch.tensor([7])]\n"


def test_input_output_and_exit_code_pass_through(product):
    script = 'cat; printf "%s|" "$@"; exit 7'
    result = product.record(
        "sh", "-c", script, "sh", "--help", "two words", "--", "", "[a,b]", stdin="typed\n"
    )
    assert (result.returncode, result.stdout) == (7, "typed\n--help|two words|--||[a,b]|")
    assert "no Python process of the command imported torch" in result.stderr


def test_job_keeps_its_library_path(product):
    product.env["LD_LIBRARY_PATH"] = "/somewhere"
    assert product.record("printenv", "LD_LIBRARY_PATH").stdout == "/somewhere\n"


@pytest.mark.parametrize("given", [[], ["LC_CTYPE=C"], ["LC_CTYPE=C.UTF-8"]])
def test_job_keeps_its_locale(product, given):
    in_c_locale = ["env", "-u", "LC_ALL", "-u", "LC_CTYPE", "LANG=C", *given]
    printed = product.run(*in_c_locale, "torchrepro", "record", "env").stdout.splitlines()
    assert [line for line in printed if line.startswith("LC_CTYPE=")] == given


def test_script_without_a_shebang_runs_as_in_a_shell(product):
    (product.folder / "script").write_text('echo "ran $1"')
    (product.folder / "script").chmod(0o755)
    result = product.record("./script", "two words")
    assert (result.returncode, result.stdout) == (0, "ran two words\n")


@pytest.mark.parametrize(
    ("command", "mode", "code", "meant"),
    [
        ("job.py", 0o644, 127, "python job.py"),
        ("./job.py", 0o644, 126, "python ./job.py"),
        ("./job.py", 0o755, 126, "python ./job.py"),
        ("job.sh", 0o755, 127, "./job.sh"),
        ("job.sh", 0o644, 127, "bash job.sh"),
    ],
)
def test_file_that_cannot_be_run_gets_a_suggested_command(product, command, mode, code, meant):
    (product.folder / command).write_text("echo ran")
    (product.folder / command).chmod(mode)
    result = product.record(command)
    assert (result.returncode, result.stdout) == (code, "")
    assert result.stderr.endswith(f"; did you mean `{meant}`?\n")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["recrod", "--", "python", "x.py"], "no command `recrod`; did you mean `record`?"),
        (["minimise", "out"], "did you mean `minimize`?"),
        (["python", "x.py"], "did you mean `torchrepro record -- python x.py`?"),
        (["frobnicate"], "no command `frobnicate`. See"),
        (["replay", "out", "one", "two"], "unexpected: one two."),
        (["record", "--at-step", "0x10", "--", "true"], "'0x10' is not a whole number"),
        (["replay", "out", "--repeat", "0b1"], "'0b1' is not a whole number"),
        (["replay", "out", "--timeout", "nan"], "'nan' is not a number of seconds"),
    ],
)
def test_mistyped_words_are_named(product, arguments, said):
    result = product.run("torchrepro", *arguments)
    assert result.returncode == 2
    assert said in result.stderr


def test_numbers_with_leading_zeros_are_decimal(product):
    result = product.record("printenv", "TORCHREPRO_AT_STEP", flags=["--at-step=010"])
    assert result.stdout == "10\n"
    product.record_code(FAILS)
    assert product.replay("out", "--repeat", "010")["runs"] == 10


def test_failure_under_the_debugger_is_explained_before_its_prompt(product):
    (product.folder / "job.py").write_text(FAILS)
    typed = "continue\np __import__('sys').stderr.write('at the prompt')\nquit\nquit\n"
    result = product.record("python", "-m", "pdb", "job.py", stdin=typed)
    assert "index 7 is out of range for size 3" in result.stderr.partition("at the prompt")[0]
    assert product.failure(product.capture())["line"] == 2


def test_breakpoint_in_a_handler_is_not_a_failure(product):
    code = "import torch\ntry:\n    torch.zeros(3)[torch.tensor([7])]\nexcept IndexError:\n"
    (product.folder / "job.py").write_text(code + "    breakpoint()\n    print('continued')\n")
    result = product.record("python", "job.py", stdin="continue\n")
    assert ("continued" in result.stdout, product.captures()) == (True, [])


@pytest.mark.parametrize(("listed", "blamed"), [("layers.py", "job.py"), ("x.pth", "layers.py")])
def test_package_is_known_by_the_files_of_its_distribution(product, listed, blamed):
    """An editable install lists only its .pth file, so its code counts as the user's."""
    (product.folder / "target" / "layers-1.0.dist-info").mkdir(parents=True)
    (product.folder / "target" / "layers-1.0.dist-info" / "RECORD").write_text(f"{listed},,\n")
    (product.folder / "target" / "layers.py").write_text("def pick(a, i):\n    return a[i]\n")
    product.env["PYTHONPATH"] = str(product.folder / "target")
    product.record_code("import layers, torch\nlayers.pick(torch.zeros(3), torch.tensor([7]))")
    assert os.path.basename(product.failure(product.capture())["file"]) == blamed


def test_python_that_is_too_old_keeps_its_sitecustomize_and_is_named(product):
    (product.folder / "own").mkdir()
    (product.folder / "own" / "sitecustomize.py").write_text("print('customized')")
    (product.folder / "torch.py").touch()
    product.env["PYTHONPATH"] = str(product.folder / "own")
    as_old = "import site, sys; sys.version_info = (3, 6); site.execsitecustomize(); import torch"
    result = product.record("python", "-S", "-c", as_old)
    assert result.stdout == "customized\n" * 2  # The `torchrepro` launcher prints it too.
    assert "is Python 3.6, and torchrepro needs 3.10 or later" in result.stderr
    boot = Path(torchrepro.__file__).parent / "_boot" / "sitecustomize.py"
    ast.parse(boot.read_text(), feature_version=(3, 4))


def test_rocm_is_reported_once_as_unsupported_and_the_job_runs(product):
    pretend = "import sys, types; sys.modules['torch.version'] = types.SimpleNamespace(hip='6.4')"
    (product.folder / "torch.py").write_text(pretend)
    result = product.record("sh", "-c", "for _ in 1 2; do python -c 'import torch; print(1)'; done")
    assert (result.returncode, result.stdout) == (0, "1\n1\n")
    assert result.stderr.count("torchrepro: ") == 1
    assert "built for ROCm, which torchrepro does not support" in result.stderr


def test_capture_line_says_what_the_file_holds(product):
    code = """
import torch
model = torch.nn.Embedding(4, 3)
for batch in torch.utils.data.DataLoader([1, 7]):
    model(batch)
"""
    held = "; holds your weights, batch and descriptions of samples)"
    assert held in product.record_code(code).stderr
    assert "; holds some of your tensors)" in product.record_code(FAILS).stderr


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
    result = product.record("sh", "-c", "PYTHONPATH=. python job.py; echo continued")
    assert (result.returncode, result.stdout) == (0, "continued\n")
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
    del product.env["PYTHONPATH"]  # `record` must also reach a job that has no such variable.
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
