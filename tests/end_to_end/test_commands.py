"""One short test of each command, from a real recording. `make check` runs this module."""

import re

import pytest
from product import CORPUS, Product, culprit_line

NAME = "bce_target_two"
JOB = ["python", CORPUS / f"{NAME}.py", "cpu"]
BAD_SAMPLE = 13


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The product, in a folder whose `out` holds the job's capture, and what `record` printed."""
    product = Product(tmp_path_factory.mktemp("commands"))
    return product, product.record(*JOB)


def test_record(recorded):
    product, result = recorded
    assert result.returncode == 1
    assert f"{NAME}.py:{culprit_line(NAME)}  " in result.stderr.partition("torchrepro: step 10")[2]
    assert product.capture().name == f"{NAME}-step10.repro"


def test_replay(recorded):
    failure = recorded[0].failure("out")
    assert (failure["value"], failure["samples"]) == (2, [BAD_SAMPLE])


def test_scan(recorded):
    result = recorded[0].scan("out", *JOB)
    assert (result["samples"], result["complete"]) == ([BAD_SAMPLE], True)


def test_compare(recorded):
    assert recorded[0].json("compare", "out")["verdict"] == "program"


def test_verify(recorded):
    result = recorded[0].json("verify", "out")
    assert result["outcome"] == "passed"
    assert result["ops_checked"] > 0


def test_doctor(product):
    result = product.json("doctor", CORPUS / "captures" / f"{NAME}.cuda.repro")
    assert not result["fault"]
    assert "H100" in result["facts"]["gpu"]


def test_minimize(recorded):
    result = recorded[0].json("minimize", "out", "-o", "min")
    assert (result["ops"], result["script_confirmed"]) == (1, True)


def test_inspect(recorded):
    ops = recorded[0].json("inspect", "out")["ops"]
    assert [op["op"] for op in ops if op["ending"] == "raised"] == ["aten::binary_cross_entropy"]


def test_build(product):
    # tests/project/test_install.py covers a torch that has no build yet.
    result = product.run("torchrepro", "build")
    assert result.returncode == 0
    assert "already" in result.stdout + result.stderr


def test_every_command_has_a_test_here(product):
    listed = product.run("torchrepro", "--help").stdout.partition("Subcommands:")[2]
    commands = re.findall(r"^  (\w+)  ", listed, re.MULTILINE)
    assert "record" in commands
    assert [command for command in commands if f"test_{command}" not in globals()] == []
