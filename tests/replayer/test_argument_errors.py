"""An error from a composite op's own checks names that op, and is minimized like any other."""

from pathlib import Path

import pytest
from product import DEVICES_WITH_GPU, line_of

HERE = Path(__file__).parent
SCENARIOS = "argument_errors.py"
PROGRAM = HERE / SCENARIOS
REFUSED = [
    ("attention", "scaled_dot_product_attention", "# attends", "same dtype"),
    ("narrow", "narrow", "# narrows", "exceeds dimension size"),
    ("batch_norm", "batch_norm", "# normalizes", "more than 1 value per channel"),
    ("lstm", "lstm", "# recurs", "Expected hidden[0] size"),
    ("gru", "gru", "# has too few features", "must be equal to input_size"),
    ("logits", "binary_cross_entropy_with_logits", "# compares", "must be the same as input size"),
]


@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
@pytest.mark.parametrize(("name", "op", "mark", "message"), REFUSED)
def test_op_and_line(product, scenarios, device, name, op, mark, message):
    failure = product.failure(scenarios(device)[name])
    assert (failure["op"], failure["line"]) == (f"aten::{op}", line_of(PROGRAM, mark))
    assert message in failure["message"]


@pytest.mark.parametrize("name", [row[0] for row in REFUSED])
def test_script_fails_in_the_same_way(product, scenarios, name):
    answer = product.json("minimize", scenarios()[name], "-o", "min")
    assert (answer["ops"], answer["script_confirmed"]) == (1, True)
    assert len((product.folder / "min" / "repro.py").read_text().splitlines()) <= 9


@pytest.mark.parametrize(
    ("name", "arguments", "mark"),
    [
        ("attention", ["key", "value"], "# makes the cache"),
        ("lstm", ["hx[0]", "hx[1]"], "# makes the state"),
    ],
)
def test_line_that_made_the_odd_tensor(product, scenarios, name, arguments, mark):
    made = product.failure(scenarios()[name])["made"]
    assert [one["line"] for one in made if one["arguments"] == arguments] == [
        line_of(PROGRAM, mark)
    ]
    assert mark in product.run("torchrepro", "replay", scenarios()[name]).stdout


def test_module_of_a_check_in_python(product, scenarios):
    assert product.failure(scenarios()["batch_norm"])["module"] == "Sequential.1"


def test_dtypes_that_autocast_mends_are_not_blamed(product, scenarios):
    assert "dtype" not in product.failure(scenarios()["attention_under_autocast"])["message"]


def test_op_inside_keeps_the_blame(product, scenarios):
    capture = scenarios()["inner_op_raises"]
    assert product.json("inspect", capture)["ops"][-1]["op"] == "aten::addmm"


@pytest.mark.parametrize("name", ["caught_then_typo", "other_error_of_the_function"])
def test_no_op_is_blamed_for_another_error(product, scenarios, name):
    product.replay(scenarios()[name], outcome="passed")
