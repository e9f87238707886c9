"""A capture from an earlier release, a GPU or another torch opens, and gets the same diagnosis."""

import math
import os
from pathlib import Path

import pytest
import torchrepro
from product import CORPUS, EXPECTED, samples_of

# Each capture is named PROGRAM.SOURCE.repro, where PROGRAM is in corpus/ and SOURCE is a device or
# a format version.
STORED = Path(os.environ.get("TORCHREPRO_STORED", CORPUS / "captures"))
NAMES = sorted(path.name for path in STORED.glob("*.repro"))
assert NAMES


@pytest.mark.parametrize("name", NAMES)
def test_stored_capture(product, name):
    failure = product.failure(STORED / name)
    program = name.partition(".")[0]
    expected = EXPECTED[program]
    assert failure["op"].removeprefix("aten::") in expected["ops"]
    for key in {"phase", "step", "limit"} & expected.keys():
        assert failure[key] == expected[key]
    if "value" in expected:
        assert math.isclose(failure["value"], expected["value"], rel_tol=0.01)
    assert failure["samples"] == samples_of(program)


def test_no_stored_capture_comes_from_the_simulator():
    for path in CORPUS.glob("captures/*"):
        gpu = torchrepro.load(path).facts.get("gpu", "")
        assert gpu != "simcuda"
        assert gpu or not path.name.endswith(".cuda.repro")


def test_every_format_version_has_a_stored_capture(product):
    def version(path):
        return int.from_bytes(path.read_bytes()[8:16], "little")

    product.json("minimize", CORPUS / "captures" / "label_equals_class_count.v1.repro", "-o", "min")
    newest = version(product.folder / "min" / "min.repro")
    assert {version(path) for path in CORPUS.glob("captures/*")} == set(range(1, newest + 1))
