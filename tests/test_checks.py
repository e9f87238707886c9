"""Each checked operand gives its bad value, its bound and its position."""

import json
import re

import pytest
from product import DEVICES_WITH_GPU, PROGRAMS

SCENARIOS = "checks.py"
NAMES = re.findall(r'^case\(\s*"(\w+)"', (PROGRAMS / SCENARIOS).read_text(), re.MULTILINE)
# The kernel uses the bad value as it is, so the job goes on and leaves no capture.
UNCHECKED_ON_CUDA = {"multilabel"}


def test_every_case_is_listed(scenarios):
    assert scenarios().keys() == set(NAMES)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
def test_check(product, scenarios, device, name):
    if device == "cuda" and name in UNCHECKED_ON_CUDA:
        assert name not in scenarios(device)
        return
    capture = scenarios(device)[name]
    expected = json.loads((capture.parent.parent / "expected.json").read_text())[name]
    failure = product.failure(capture)
    assert {key: failure[key] for key in expected} == expected
