"""`record --nan` finds the op that produced the harmful NaN, and `minimize` shrinks it."""

from pathlib import Path

import pytest
from product import DEVICES, line_of

HERE = Path(__file__).parent
SCENARIOS = "nans.py"
RECORD_FLAGS = ["--nan"]
# For each scenario: the op that produces the first NaN or inf, its phase, its step and its samples.
FIRST_NANS = {
    "overflow_through_inf": ("exp", "forward", 3, [13]),
    "beside_harmless_ones": ("sqrt", "forward", 3, [13]),
    "mask_times_zero": ("mul", "forward", 3, [13]),
    "overflow_beside_a_mask": ("pow", "forward", 3, [13]),
    "where_in_backward": ("div", "backward", 3, [13]),
    "inf_in_the_batch": ("addmm", "input", 3, [13]),
    "accumulated": ("reciprocal", "forward", 1, [13]),
    "all_labels_ignored": ("nll_loss_forward", "forward", 0, None),
    "last_step_of_a_foreach_optimizer": ("_foreach_addcdiv_", "optimizer", 0, None),
    "one_tensor_twice": ("xlogy", "forward", 3, [13]),
    "target_too_long": ("_ctc_loss", "forward", 3, None),
    "closure": ("log", "forward", 3, [13]),
    "no_optimizer": ("acos", "forward", 0, [13]),
    "caught_by_the_job": ("rsqrt", "forward", 3, [13]),
    "large_in_backward": ("div", "backward", 3, [13]),
    "large_in_the_optimizer": ("addcdiv_", "optimizer", 0, None),
    "large_in_a_fused_optimizer": ("_fused_adam_", "optimizer", 0, None),
}


@pytest.mark.parametrize("name", FIRST_NANS)
@pytest.mark.parametrize("device", DEVICES)
def test_op_that_produced_the_first_nan(product, scenarios, device, name):
    failure = product.failure(scenarios(device)[name])
    op, *rest = FIRST_NANS[name]
    assert [failure[key] for key in ("op", "phase", "step", "samples")] == [f"aten::{op}", *rest]
    assert failure["line"] == line_of(HERE / SCENARIOS, f"# {name.removesuffix('_the_job')}")


def test_steps_that_a_loss_scaler_skips_get_no_capture(scenarios):
    assert scenarios().exit_codes["fused_steps_that_are_skipped"] == 0
    assert scenarios().keys() == FIRST_NANS.keys()


def test_first_nan_is_found_on_the_device_too(product, scenarios):
    result = product.use("cuda").json("compare", scenarios("cuda")["overflow_through_inf"])
    assert result["verdict"] == "program"
    assert result["modes"]["blocking"]["failure"]["op"] == "aten::exp"


def test_explanation(product, scenarios):
    text = product.run("torchrepro", "replay", scenarios()["overflow_through_inf"]).stdout
    assert "step 3 failed: exp makes inf\n" in text
    assert "output[1, 1] = inf, from input = 200. 1 of 16 is bad." in text
    assert "TensorDataset[13], row 1 of batch[0]" in text
    assert "Spread    through " in text


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("overflow_through_inf", "input = torch.tensor([[200.0]])"),
        ("one_tensor_twice", "torch.xlogy(input, other)"),
        ("target_too_long", ", [1], [2])"),
        ("mask_times_zero", "assert not result.isnan().any()"),
        (
            "last_step_of_a_foreach_optimizer",
            "torch._foreach_addcdiv_([input], [tensor1], [tensor2]",
        ),
    ],
)
def test_minimize(product, scenarios, name, line):
    result = product.json("minimize", scenarios()[name], "-o", "min")
    assert (result["ops"], result["script_confirmed"]) == (1, True)
    assert result["repair_passes"] is (None if name == "target_too_long" else True)
    assert result["elements"] <= 3
    assert line in (product.folder / "min" / "repro.py").read_text()


def test_cpp_program_shows_the_nan(product, scenarios):
    product.json("minimize", scenarios()["where_in_backward"], "-o", "min")
    assert "div makes nan" in product.run_cpp("min/repro.cpp").stderr
