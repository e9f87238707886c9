"""The recorder adds few calls to a step on a device, and a small model still replays exactly."""

import json
import re
from pathlib import Path

import pytest
from product import Product

HERE = Path(__file__).parent
GATHERED = re.findall(r"@scenario\ndef (\w+)", (HERE / "gathered.py").read_text())
assert GATHERED


def test_added_calls_and_waits(product):
    command = ["python", HERE / "device_calls.py", "cuda"]
    plain, recorded = (
        [json.loads(line) for line in launch(*command).stdout.splitlines()]
        for launch in (product.use("cuda").run, product.record)
    )
    assert len(plain) == len(recorded) == 4
    for (name, calls, waits), (_, all_calls, all_waits) in zip(plain, recorded):
        assert calls < all_calls <= calls + 6 + 0.05 * calls, name
        assert all_waits == waits, name


@pytest.fixture(scope="module")
def gathered(tmp_path_factory):
    product = Product(tmp_path_factory.mktemp("gathered"), "cuda")
    printed = product.record("python", HERE / "gathered.py", "cuda").stdout
    indices = dict(re.findall(r"([a-z_]+) (\d+)", printed))
    return {name: (int(indices[name]), path) for name, path in product.captures_by_name().items()}


@pytest.mark.gpu
@pytest.mark.parametrize("name", GATHERED)
def test_small_model_replays_exactly_from_a_dead_device(product, gathered, name):
    index, capture = gathered[name]
    answer = product.use("cuda").replay(capture, "--mode", "blocking", "--recompute")
    assert answer["failure"]["value"] == index
    # Buffers that were only gathered ahead of their use are right here, but are not known to be.
    assert answer["failure"]["values"] == ("approximate" if name == "many_constants" else "exact")
    assert (answer["ops_skipped"], answer["ops_on_stand_ins"]) == (0, 0)
