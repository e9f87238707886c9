"""The recorder adds few calls to a step on a device, and a small model still replays exactly."""

import json
import re
from pathlib import Path

import pytest
from product import Product

HERE = Path(__file__).parent
BATCHED_COPY_SCENARIOS = re.findall(
    r"@scenario\ndef (\w+)", (HERE / "batched_copies.py").read_text()
)
assert BATCHED_COPY_SCENARIOS


def test_added_calls_and_waits(product):
    command = ["python", HERE / "device_calls.py", "cuda"]
    baseline, recorded = (
        [json.loads(line) for line in launch(*command).stdout.splitlines()]
        for launch in (product.use("cuda").run, product.record)
    )
    assert len(baseline) == len(recorded) == 4
    for (name, calls, waits), (_, all_calls, all_waits) in zip(baseline, recorded):
        assert calls < all_calls <= calls + 6 + 0.05 * calls, name
        assert all_waits == waits, name


@pytest.fixture(scope="module")
def batched_copies(tmp_path_factory):
    """Maps each scenario to the index that it printed, and to its capture."""
    product = Product(tmp_path_factory.mktemp("batched_copies"), "cuda")
    printed = product.record("python", HERE / "batched_copies.py", "cuda").stdout
    indices = dict(re.findall(r"([a-z_]+) (\d+)", printed))
    return {name: (int(indices[name]), path) for name, path in product.captures_by_name().items()}


@pytest.mark.gpu
@pytest.mark.parametrize("name", BATCHED_COPY_SCENARIOS)
def test_small_model_replays_exactly_from_a_dead_device(product, batched_copies, name):
    index, capture = batched_copies[name]
    result = product.use("cuda").replay(capture, "--mode", "blocking", "--recompute")
    assert result["failure"]["value"] == index
    # A buffer that only the batched copy saved, ahead of its use, has the right bytes here. The
    # recorder cannot know that, so the values count as approximate.
    assert result["failure"]["values"] == ("approximate" if name == "many_constants" else "exact")
    assert (result["ops_skipped"], result["ops_on_stand_ins"]) == (0, 0)
