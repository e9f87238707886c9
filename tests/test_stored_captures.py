"""A capture that an earlier release stored still opens, and gives the same answer."""

import json

import pytest
from product import CORPUS

EXPECTED = json.loads((CORPUS / "expected.json").read_text())


# Each is named PROGRAM.WHAT.repro, after its program in corpus/.
@pytest.mark.parametrize("name", sorted(path.name for path in CORPUS.glob("captures/*.repro")))
def test_stored_capture(product, name):
    failure = product.failure(CORPUS / "captures" / name)
    expected = EXPECTED[name.partition(".")[0]]
    for key in ("step", "value", "limit", "samples"):
        assert failure[key] == expected[key]
