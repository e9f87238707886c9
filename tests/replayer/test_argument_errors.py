"""An error from a composite op's own checks names that op, and is minimized like any other."""

from pathlib import Path

import pytest
from product import DEVICES_WITH_GPU, line_of

HERE = Path(__file__).parent
SCENARIOS = "argument_errors.py"
PROGRAM = HERE / SCENARIOS
# Each row has the scenario, its op, a text on the op's source line, and a part of the error.
ARGUMENT_ERRORS = [
    ("attention", "scaled_dot_product_attention", "# attends", "same dtype"),
    ("narrow", "narrow", "# narrows", "exceeds dimension size"),
    ("batch_norm", "batch_norm", "# normalizes", "more than 1 value per channel"),
    ("lstm", "lstm", "# recurs", "Expected hidden[0] size"),
    ("gru", "gru", "# has too few features", "must be equal to input_size"),
    ("logits", "binary_cross_entropy_with_logits", "# compares", "must be the same as input size"),
]


@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
@pytest.mark.parametrize(("name", "op", "marker", "message"), ARGUMENT_ERRORS)
def test_op_and_line(product, scenarios, device, name, op, marker, message):
    failure = product.failure(scenarios(device)[name])
    assert (failure["op"], failure["line"]) == (f"aten::{op}", line_of(PROGRAM, marker))
    assert message in failure["message"]


@pytest.mark.parametrize("name", [row[0] for row in ARGUMENT_ERRORS])
def test_script_fails_in_the_same_way(product, scenarios, name):
    result = product.json("minimize", scenarios()[name], "-o", "min")
    assert (result["ops"], result["script_confirmed"]) == (1, True)
    assert len((product.folder / "min" / "repro.py").read_text().splitlines()) <= 9


@pytest.mark.parametrize(
    ("name", "arguments", "marker"),
    [
        ("attention", ["key", "value"], "# makes the cache"),
        ("lstm", ["hx[0]", "hx[1]"], "# makes the state"),
    ],
)
def test_line_that_made_the_odd_tensor(product, scenarios, name, arguments, marker):
    made = product.failure(scenarios()[name])["made"]
    assert [one["line"] for one in made if one["arguments"] == arguments] == [
        line_of(PROGRAM, marker)
    ]
    assert marker in product.run("torchrepro", "replay", scenarios()[name]).stdout


def test_module_of_a_check_in_python(product, scenarios):
    assert product.failure(scenarios()["batch_norm"])["module"] == "Sequential.1"


def test_shapes_are_blamed_and_not_the_dtypes_that_autocast_converts(product, scenarios):
    message = product.failure(scenarios()["attention_under_autocast"])["message"]
    assert message.endswith("to be: [2, 8] but got: [2, 4].")


def test_op_inside_keeps_the_blame(product, scenarios):
    capture = scenarios()["inner_op_raises"]
    assert product.json("inspect", capture)["ops"][-1]["op"] == "aten::addmm"


@pytest.mark.parametrize(
    ("name", "reported"),
    [
        ("caught_then_typo", "KeyError: 'typo'"),
        ("other_error_of_the_function", "ValueError: average is not a valid value for reduction"),
    ],
)
def test_no_op_is_blamed_for_another_error(product, scenarios, name, reported):
    assert product.replay(scenarios()[name], outcome="passed")["reported"] == reported
