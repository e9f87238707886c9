"""A custom op or a stock op is named only with evidence, and otherwise the place of the stop is."""

import json
from pathlib import Path

import pytest
from product import line_of

SCENARIOS = "other_faults.py"
PROGRAM = Path(__file__).parent / SCENARIOS
STOCK_JOB = """import torch
values = torch.empty({elements}, dtype=torch.int8, device="cuda")
values[:8].abs()
values.neg()
values[:8].sum().item()
"""


@pytest.fixture
def result_of(product, scenarios):
    def replay(name):
        return json.loads(
            product.run("torchrepro", "replay", "--json", scenarios("cuda")[name]).stdout
        )

    return replay


@pytest.mark.parametrize(
    ("name", "odd"),
    [
        ("same_input", []),
        ("new_shape", ["`values` has size 7 in dimension 1, and had 6 in all 5 earlier calls."]),
        ("new_strides", ["`values` is not contiguous, and was contiguous in all 5 earlier calls."]),
        (
            "new_alignment",
            ["`values` is aligned to only 4 bytes, and was aligned to 16 in all 5 earlier calls."],
        ),
    ],
)
def test_custom_op_is_compared_with_its_earlier_calls(result_of, name, odd):
    failure = result_of(name)["failure"]
    assert (failure["op"], failure["line"]) == ("demo::blend", line_of(PROGRAM, "# calls the"))
    assert failure["kernel"]["odd"] == odd
    assert failure["kernel"]["values"] == [
        {"argument": "values", "least": "1", "most": "1", "nans": 0}
    ]


@pytest.mark.parametrize(
    ("name", "marker"),
    [("in_a_graph", "# has the graph's"), ("before_a_waiting_stream", "# faults while")],
)
def test_custom_op_is_named_in_a_graph_and_among_streams(result_of, name, marker):
    failure = result_of(name)["failure"]
    assert (failure["op"], failure["line"]) == ("demo::blend", line_of(PROGRAM, marker))
    assert failure["kernel"]["evidence"] == "marks"
    (values,) = failure["kernel"]["values"]
    assert float(values["most"]) == pytest.approx(7.389 if name == "in_a_graph" else 1, abs=1e-3)


@pytest.mark.parametrize("name", ["unseen_in_a_graph", "in_a_graph_with_branches"])
def test_custom_op_of_a_graph_is_not_named_without_conclusive_marks(result_of, name):
    result = result_of(name)
    assert result["failure"] is None
    assert "demo::blend" in [op["op"] for op in result["stopped"]["ops"]]


def test_no_kernel_is_blamed_for_a_hardware_error(result_of):
    assert result_of("hardware_error")["failure"] is None


def test_unseen_kernel_lies_between_two_lines(result_of):
    result = result_of("unseen_between_custom_ops")
    assert (result["failure"], result["stopped"]["ops"]) == (None, [])
    assert result["stopped"]["after"]["line"] == line_of(PROGRAM, "# is the last")
    assert result["stopped"]["before"]["line"] == line_of(PROGRAM, "# is the first")


def test_stock_ops_that_pass_again_are_not_blamed(result_of):
    result = result_of("unseen_among_stock_ops")
    assert result["failure"] is None
    assert result["stopped"]["passed_again"]
    assert "aten::sin" in [op["op"] for op in result["stopped"]["ops"]]


def test_bad_label_that_the_device_never_reached_is_not_blamed(result_of):
    result = result_of("unseen_before_bad_label")
    assert result["failure"] is None
    assert "after the device had died" in result["reason"]


def test_unseen_kernel_in_a_backward_function(result_of):
    assert (
        result_of("unseen_in_backward")["stopped"]["function"]["name"]
        == "FaultsInBackward.backward"
    )


@pytest.mark.parametrize(
    ("elements", "evidence", "huge"),
    [(500, "rerun", []), (2**31 + 8, "marks", ["self", "the result"])],
)
def test_stock_op_is_named_from_one_run(product, elements, evidence, huge):
    product.use("cuda").env["SIMCUDA_BROKEN"] = "neg:500"
    printed = product.record_code(STOCK_JOB.format(elements=elements)).stderr
    assert "step 0 failed: neg faulted" in printed
    assert ("more than the 2^31" in printed) == bool(huge)
    failure = product.failure(product.capture())
    assert (failure["op"], failure["line"]) == ("aten::neg", 4)
    assert (failure["kernel"]["evidence"], failure["kernel"]["huge"]) == (evidence, huge)


def test_fault_is_still_found_if_the_driver_has_no_marks(product):
    product.use("cuda").env |= {"SIMCUDA_BROKEN": "neg:500", "SIMCUDA_NO_MARKS": "1"}
    assert (
        "step 0 failed: neg faulted" in product.record_code(STOCK_JOB.format(elements=500)).stderr
    )
