"""Failures are found among CUDA streams, CUDA graphs, pinned memory, cuDNN and mixed precision."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent
pytestmark = pytest.mark.gpu
SCENARIOS = "cuda_faults.py"
RECORD_FLAGS = ["--memory", "32M"]


def summary(failure):
    return failure["value"], failure["limit"], failure["values"]


@pytest.mark.parametrize(
    "name",
    [
        "side_stream",
        "reraised_as_another_error",
        "after_a_graph",
        "placeholder_that_no_kernel_read",
        "mixed_precision",
        "after_many_indices",
        "computed_from_integers",
    ],
)
def test_bad_value_is_found(product, scenarios, name):
    assert summary(product.failure(scenarios("cuda")[name])) == (5, 3, "exact")


@pytest.mark.parametrize(
    ("name", "skipped"),
    [
        ("written_by_each_launch", 0),
        ("offloaded", 0),
        ("offloaded_a_step_before", 1),  # The upload is skipped, since its result was saved.
        ("flattened_lstm", 0),
    ],
)
def test_bad_value_is_computed_from_the_right_bytes(product, scenarios, name, skipped):
    result = product.replay(scenarios("cuda")[name], "--recompute")
    assert result["failure"]["value"] == 5
    assert (result["ops_skipped"], result["ops_on_stand_ins"]) == (skipped, 0)


def test_index_whose_copy_may_not_have_completed_is_not_called_exact(product, scenarios):
    assert summary(product.failure(scenarios("cuda")["index_on_the_host"])) == (5, 3, "approximate")


def test_ops_that_went_into_a_graph_are_not_listed_as_run(product, scenarios):
    ops = product.json("inspect", scenarios("cuda")["placeholder_that_no_kernel_read"])["ops"]
    assert [op["op"] for op in ops].count("aten::index") == 1


def test_op_that_raises_during_graph_capture_is_blamed(product, scenarios):
    assert product.failure(scenarios("cuda")["wrong_shape_in_a_graph"])["op"] == "aten::dot"


@pytest.mark.parametrize(
    ("name", "position"),
    [("expanded", [4321, 0]), ("transposed", [22, 11]), ("with_gaps", [7, 799, 3])],
)
def test_extremes_give_the_position_in_any_layout(product, scenarios, name, position):
    capture = scenarios("cuda")[name]
    failure = product.failure(capture)
    assert (failure["value"], failure["position"]) == (5, position)
    assert product.json("inspect", capture)["saved_bytes"] < 1 << 20


@pytest.mark.parametrize("flags", [["--memory", "32M"], ["--nan"]], ids=["default_budget", "nan"])
def test_healthy_jobs_are_not_disturbed(product, flags):
    command = ["python", HERE / "cuda_healthy.py", "cuda"]
    baseline = product.use("cuda").run(*command)
    recorded = product.record(*command, flags=flags)
    assert len(baseline.stdout.splitlines()) == 4, baseline.stderr
    assert sorted(recorded.stdout.splitlines()) == sorted(baseline.stdout.splitlines()), (
        recorded.stderr
    )
    assert product.captures() == []
