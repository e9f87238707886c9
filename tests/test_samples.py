"""The dataset index of a bad element is the right one, or null."""

import re

import pytest
from product import DEVICES, PROGRAMS

SCENARIOS = "samples.py"
NAMES = re.findall(r"@scenario\ndef (\w+)", (PROGRAMS / SCENARIOS).read_text())


def test_every_scenario_is_listed(scenarios):
    assert scenarios().keys() == set(NAMES)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("device", DEVICES)
def test_sample(product, scenarios, device, name):
    failure = product.failure(scenarios(device)[name])
    assert (failure["op"], failure["value"], failure["limit"]) == ("aten::embedding", 9, 5)
    assert failure["samples"] == (None if name.startswith("unknown") else [13])
