"""A replay runs the ops of a CUDA graph in place of the graph's launch."""

from pathlib import Path

import pytest
from product import line_of

HERE = Path(__file__).parent
pytestmark = pytest.mark.gpu
SCENARIOS = "cuda_graphs.py"
PROGRAM = HERE / SCENARIOS


@pytest.mark.parametrize(
    ("name", "value", "marker", "step", "samples"),
    [
        ("serving", 9, "# looks up", 0, [13]),
        ("whole_training_step", 7, "# scores", 4, [13]),  # The warm-up counts as step 0.
        ("position_runs_past_the_cache", 5, "# stores", 0, None),
    ],
)
def test_op_inside_is_found(product, scenarios, name, value, marker, step, samples):
    failure = product.failure(scenarios("cuda")[name])
    assert (failure["value"], failure["line"]) == (value, line_of(PROGRAM, marker))
    assert (failure["step"], failure["samples"], failure["inside"]) == (step, samples, "cuda_graph")


def test_launch_is_named_and_the_case_shrinks(product, scenarios):
    capture = scenarios("cuda")["serving"]
    text = product.run("torchrepro", "replay", capture).stdout
    assert f"a CUDA graph, launched at {PROGRAM}:{line_of(PROGRAM, '# launches')}" in text
    result = product.json("minimize", capture, "-o", "min")
    assert (result["ops"], result["script_confirmed"]) == (1, True)


@pytest.mark.parametrize(
    ("name", "value"), [("two_graphs", 8), ("graph_made_while_not_recording", 5)]
)
def test_replay_uses_what_a_graph_launch_wrote(product, scenarios, name, value):
    assert product.failure(scenarios("cuda")[name], "--recompute")["value"] == value


def test_host_scalar_is_not_read_after_the_graph_was_made(product, scenarios):
    ops = product.json("inspect", scenarios("cuda")["host_scalar"])["ops"]
    sums = [op["values"] for op in ops if op["line"] == line_of(PROGRAM, "ids + shift")]
    assert sums[-1] == "unknown"


def test_value_that_no_launch_read_is_not_blamed(product, scenarios):
    result = product.replay(scenarios("cuda")["valid_at_each_launch"], outcome="passed")
    assert result["reported"] == "KeyError: 'typo'"
