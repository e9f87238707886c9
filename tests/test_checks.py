"""Each checked operand gives its bad value, its bound and its position."""

import json
import re

import pytest
from product import DEVICES, PROGRAMS

SCENARIOS = "checks.py"
NAMES = re.findall(r'^case\(\s*"(\w+)"', (PROGRAMS / SCENARIOS).read_text(), re.MULTILINE)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("device", [*DEVICES, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_check(product, scenarios, device, name):
    capture = scenarios(device)[name]
    expected = json.loads((capture.parent.parent / "expected.json").read_text())[name]
    failure = product.failure(capture)
    if device == "cuda":  # It may reach the same check through another op.
        del expected["op"]
    assert {key: failure[key] for key in expected} == expected
