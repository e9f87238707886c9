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
SAMPLE_OF_GRADIENTS = 32 << 10


def test_added_calls_and_waits(product):
    command = ["python", HERE / "device_calls.py", "cuda"]
    baseline, recorded = (
        [json.loads(line) for line in launch(*command).stdout.splitlines()]
        for launch in (product.use("cuda").run, product.record)
    )
    assert len(baseline) == len(recorded) == 4
    for (name, calls, waits), (_, all_calls, all_waits) in zip(baseline, recorded):
        assert calls < all_calls <= calls + 7 + 0.05 * calls, name
        assert all_waits == waits, name
    # The batched copy takes two launches and a fence, the loss one, and the sample of the gradients
    # two. The window's end takes a fence.
    assert recorded[0][1] - baseline[0][1] == 7


def test_large_model_copies_only_what_the_step_overwrites(product):
    printed = product.use("cuda").record("python", HERE / "copied_bytes.py", "cuda").stdout
    jobs = {job["name"]: job for job in map(json.loads, printed.splitlines())}
    for name in ("large", "large_with_accumulation", "large_with_a_part_run_alone"):
        statistics = jobs[name]["statistics"]
        most = statistics + SAMPLE_OF_GRADIENTS + 4096
        assert all(statistics <= copied < most for copied in jobs[name]["copied"]), name
    for name in ("small", "small_after_large", "small_evaluated_by_large"):
        assert min(jobs[name]["copied"]) > jobs[name]["weights"] + jobs[name]["statistics"], name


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
