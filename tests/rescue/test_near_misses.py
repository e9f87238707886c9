"""A state that may be inconsistent is never offered as sound."""

import functools
import json
from pathlib import Path

import pytest
from product import DEVICES, Product

REFUSED = {
    "inside_the_update": "may have changed `0.weight`",
    "between_two_optimizers": "may have changed `0.weight`",
    "weights_not_finite": "the weight `1.bias` is not finite",
    "weights_changed_in_forward": "may have changed `0.weight`, so",
    "weights_replaced_in_forward": "may have changed `0.weight`, so",
    "sparse_buffer": "`graph` is a tensor with a special layout",
}
WITH_CAVEAT = {
    "moments_not_finite": "The optimizer is left out: `model.1.bias.exp_avg_sq` is not finite",
    "moments_replaced": "The optimizer is left out: the failed step may have changed `model.0.bias",
    "weights_clipped_between_steps": "The job changed the weights after the optimizer's step",
    "weights_swapped_for_a_long_evaluation": "the rescue has those and not the trained ones",
    "weights_swapped_by_reference": "put other tensors in place of its weights",
    "average_not_yet_updated": "If your loop updates `average` after the optimizer's step",
    "average_updated_at_the_boundary": "The rescue has a change to `average`",
    "scaler_not_yet_updated": "If your loop updates `scale` and 1 other tensor after",
    "extra_state": "`1._extra_state` has its value at the failure",
    "optimizers_take_turns": "The optimizers take turns, and had made 4 and 3 steps",
    "statistics_of_accumulated_batches": "Running statistics may have seen the failed step",
    "buffer_overwritten_in_forward": "may have changed `0.parametrizations.weight.0._u`",
    "scheduler_is_behind": "The scheduler had not yet set the learning rate",
}

SOUND = [
    "average_updated_before_a_batch",
    "new_optimizer_not_yet_called",
    "part_of_a_scheduler_is_behind",
]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """Returns a function that gives a scenario's report, and its rescue's folder or None."""

    @functools.cache
    def run(device):
        product = Product(tmp_path_factory.mktemp(device), device)
        result = product.run("python", Path(__file__).with_name("near_misses.py"), device)
        assert result.returncode == 0, result.stderr
        return product.folder

    def find(name, device):
        folder = run(device)
        return (folder / f"{name}.txt").read_text(), next(folder.glob(f"out/{name}-*.rescue"), None)

    return find


@pytest.mark.parametrize(
    ("name", "device", "reason"),
    [
        *((name, device, reason) for name, reason in REFUSED.items() for device in DEVICES),
        ("inside_an_unseen_update", "cpu", "the optimizer may have been at work"),
        ("kernel_of_the_optimizer_faults", "cuda", "may be a mix of two steps"),
        ("no_sharing", "cuda", "the job's memory could not be read"),
    ],
)
def test_refused(outcome, name, device, reason):
    report, rescue = outcome(name, device)
    assert reason in report.partition("  Rescued   nothing: ")[2], report
    assert rescue is None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", WITH_CAVEAT)
def test_caveat_is_printed_and_stored(outcome, name, device):
    report, rescue = outcome(name, device)
    assert rescue, report
    (caveat,) = json.loads((rescue / "rescue.json").read_text())["caveats"]
    assert WITH_CAVEAT[name] in caveat
    assert f"  Caveat    {caveat}" in report
    has_optimizer = "left out" not in caveat
    assert (rescue / "optimizer.safetensors").exists() == has_optimizer
    assert ("model, optimizer" in report) == has_optimizer


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", SOUND)
def test_sound_state_gets_no_caveat(outcome, name, device):
    report, rescue = outcome(name, device)
    assert "Caveat" not in report
    assert (rescue / "optimizer.safetensors").exists()


def test_optimizer_that_was_replaced_after_the_fault_is_left_out(outcome):
    report, rescue = outcome("optimizer_replaced_after_the_fault", "cuda")
    assert "The optimizer is left out: the job has replaced it since that step." in report
    assert not (rescue / "optimizer.safetensors").exists()


def test_illegal_address_gets_a_caveat(outcome):
    report, rescue = outcome("illegal_address", "cuda")
    assert "  Caveat    The faulting kernel may have written anywhere." in report
    assert rescue


def test_job_that_finished_no_step_hears_nothing_of_a_rescue(outcome):
    report, rescue = outcome("before_any_step", "cpu")
    assert "KeyError" in report
    assert "Rescued" not in report
    assert rescue is None
