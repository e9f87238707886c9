"""The whole job on each program of corpus/."""

import ast
import json
import math
import re
from pathlib import Path

import pytest
from product import CORPUS, DEVICES, line_of

EXPECTED = json.loads((CORPUS / "expected.json").read_text())


def programs(kind):
    return [
        (name, device)
        for name, expected in EXPECTED.items()
        if expected["kind"] == kind
        for device in (["cpu"] if expected.get("cpu_only") else DEVICES)
    ]


def assert_same_fault(failure, expected):
    assert failure["op"].removeprefix("aten::") in expected["ops"]
    assert re.search(expected["message"], failure["message"])
    if "value" in expected:
        assert math.isclose(failure["value"], expected["value"], rel_tol=0.01)
        assert failure["limit"] == expected.get("limit")


@pytest.mark.parametrize(("name", "device"), programs("op_error"))
def test_fault_is_found_and_shrunk(product, name, device):
    program, expected = CORPUS / f"{name}.py", EXPECTED[name]
    culprit = line_of(program, "# culprit")
    recorded = product.use(device).record("python", program, device)
    assert recorded.returncode == 1
    assert f"{name}.py:{culprit}  " in recorded.stderr.partition("torchrepro: step")[2]
    product.env.pop("PYTHONPATH", None)  # The capture must open without the device.

    failure = product.failure(product.capture())
    assert_same_fault(failure, expected)
    assert (Path(failure["file"]), failure["line"]) == (program, culprit)
    for key in {"phase", "step", "position"} & expected.keys():
        assert failure[key] == expected[key]
    if expected.get("must_name_samples") or failure["samples"]:
        assert failure["samples"] == expected["samples"]

    answer = product.json("minimize", product.capture(), "-o", "min")
    assert answer["ops"] == 1
    assert answer["elements"] <= expected["smallest_elements"] + 4
    assert answer["script_confirmed"]
    assert answer["repair_passes"] is (True if "value" in expected else None)
    assert_same_fault(product.failure("min/min.repro"), expected)
    script = (product.folder / "min" / "repro.py").read_text()
    assert [
        ast.unparse(node) for node in ast.parse(script).body if isinstance(node, ast.Import)
    ] == ["import torch"]
    assert len(script) < 2048
    report = (product.folder / "min" / "report.md").read_text()
    assert script in report
    assert str(CORPUS) not in report


@pytest.mark.parametrize(("name", "device"), programs("healthy"))
def test_healthy_program_is_not_disturbed(product, name, device):
    command = ["python", CORPUS / f"{name}.py", device]
    plain = product.use(device).run(*command)
    recorded = product.record(*command)
    assert (recorded.returncode, recorded.stdout, recorded.stderr) == (
        0,
        plain.stdout,
        plain.stderr,
    )
    assert list(product.folder.iterdir()) == []
