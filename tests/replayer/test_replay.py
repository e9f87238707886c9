"""In each mode, a replay blames the op that failed, and blames none without evidence."""

from pathlib import Path

import pytest
from product import DEVICES, line_of

HERE = Path(__file__).parent
SCENARIOS = "endings.py"
on_each_device = pytest.mark.parametrize("device", DEVICES)


def summary(failure):
    return failure["op"], failure["value"], failure["limit"]


@on_each_device
@pytest.mark.parametrize("name", ["python_error", "error_that_was_caught"])
def test_no_op_is_blamed_for_an_error_outside_ops(product, scenarios, device, name):
    result = product.replay(scenarios(device)[name], outcome="passed")
    assert result["failure"] is None
    assert result["reported"] == "ValueError: not from an op"


@on_each_device
def test_error_is_found_under_the_exception_that_wraps_it(product, scenarios, device):
    failure = product.failure(scenarios(device)["wrapped_error"])
    assert (failure["op"], failure["line"]) == (
        "aten::mm",
        line_of(HERE / SCENARIOS, "# wrapped"),
    )


@on_each_device
def test_view_can_fail(product, scenarios, device):
    assert (
        "invalid for input of size 6" in product.failure(scenarios(device)["bad_view"])["message"]
    )


def test_bad_value_is_not_blamed_for_a_bad_shape(product, scenarios):
    failure = product.failure(scenarios()["bad_shape_beside_bad_label"])
    assert "weight tensor should be defined" in failure["message"]
    assert failure["value"] is None


def test_backward_op_gives_its_forward_line(product, scenarios):
    failure = product.failure(scenarios()["in_backward"])
    assert (failure["phase"], failure["value"]) == ("backward", 5)
    assert failure["line"] == line_of(HERE / SCENARIOS, "# forward")


def test_optimizer_phase_and_step(product, scenarios):
    failure = product.failure(scenarios()["in_optimizer"])
    assert (failure["phase"], failure["step"]) == ("optimizer", 3)


@on_each_device
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("random_index", ("aten::index", 5, 3)),
        ("after_trying_a_missing_device", ("aten::index", 3, 3)),
        ("inside_custom_op", ("aten::index", 3, 3)),
        ("written_behind_the_hook", ("aten::index", 7, 3)),
        ("weights_too_large_to_copy", ("aten::embedding", 4096, 4096)),
    ],
)
def test_checked_operand_supplies_what_a_replay_cannot_compute(
    product, scenarios, device, name, expected
):
    failure = product.failure(scenarios(device)[name])
    assert summary(failure) == expected
    assert failure["values"] == "exact"


def test_custom_op_that_raised_is_not_guessed_at(product, scenarios):
    result = product.replay(scenarios()["custom_op_raises"], outcome="inconclusive")
    assert "endings::reject" in result["reason"]


def test_weights_are_read_after_the_failure_unless_the_driver_forbids_it(product, scenarios):
    unsaved = {
        device: product.json("inspect", scenarios(device)["weights_too_large_to_copy"])[
            "unsaved_bytes"
        ]
        for device in DEVICES
    }
    assert unsaved == {"cpu": 0, "cuda": 4096 * 1024 * 4}


def test_inspect_marks_exact_approximate_and_unknown(product, scenarios):
    ops = product.json("inspect", scenarios("cuda")["weights_too_large_to_copy"])["ops"]
    assert {op["values"] for op in ops if op["op"] == "aten::embedding"} == {"unknown"}
    ops = product.json("inspect", scenarios("cuda")["custom_op_raises"])["ops"]
    assert (ops[0]["values"], ops[-1]["values"]) == ("exact", "approximate")


def test_blocking_mode_names_the_op_and_gpu_mode_does_not_guess(product, scenarios):
    capture = scenarios("cuda")["weights_too_large_to_copy"]
    blocking = product.use("cuda").failure(capture, "--mode", "blocking")
    assert summary(blocking) == ("aten::embedding", 4096, 4096)
    late = product.failure(capture, "--mode", "GPU")
    assert (late["op"], late["message"]) == (None, "CUDA error: device-side assert triggered")


@pytest.mark.parametrize("mode", ["gpu", "blocking"])
def test_device_modes_say_when_there_is_no_device(product, scenarios, mode):
    product.env["CUDA_VISIBLE_DEVICES"] = ""
    result = product.replay(scenarios()["bad_view"], "--mode", mode, outcome="inconclusive")
    assert "needs a GPU" in result["reason"]


@pytest.mark.parametrize("command", ["replay", "minimize", "inspect"])
@pytest.mark.parametrize("content", [None, b"", b"RuntimeError: CUDA error\n"])
def test_unreadable_file_gets_one_message(product, command, content):
    if content is not None:
        (product.folder / "bad.repro").write_bytes(content)
    result = product.run("torchrepro", command, "bad.repro", "--json")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("torchrepro: cannot read bad.repro: ")
    assert result.stderr.count("\n") == 1
