"""A failure inside compiled code gets the diagnosis that it would get in eager code."""

from pathlib import Path

import pytest
import torch
from product import INDUCTOR_DEVICES, line_of

HERE = Path(__file__).parent
SCENARIOS = "compiled_faults.py"
PROGRAM = HERE / SCENARIOS
# Before 2.10, torch keeps no source lines for a Function's backward, and interprets the graphs of
# aot_eager. These scenarios are then blamed on a less exact line.
COARSER_BEFORE_2_10 = {"backward": "# applies", "without_inductor": "forward(self, tokens, labels)"}
pytestmark = pytest.mark.parametrize("device", INDUCTOR_DEVICES)


@pytest.mark.parametrize(
    ("name", "op", "value", "limit", "marker"),
    [
        ("token", "embedding", 9, 5, "# embeds"),
        ("label", "nll_loss_forward", 7, 3, "# scores"),
        ("reduced_overhead", "embedding", 9, 5, "# embeds"),
        ("without_inductor", "nll_loss_forward", 7, 3, "# scores"),
        ("compiled_optimizer", "embedding", 9, 5, "# embeds"),
        ("optimizer_with_no_graph_break", "embedding", 9, 5, "# embeds"),
        ("negative_id_before_a_bad_label", "nll_loss_forward", 7, 3, "# scores"),
        ("any_length_after_a_break", "gather", 3, 3, "# picks"),
        ("backward", "index", 6, 4, "# reorders"),
    ],
)
def test_op_line_value_and_sample(product, scenarios, device, name, op, value, limit, marker):
    failure = product.failure(scenarios(device)[name])
    assert (failure["op"], failure["value"], failure["limit"]) == (f"aten::{op}", value, limit)
    if torch.__version__ < "2.10":
        marker = COARSER_BEFORE_2_10.get(name, marker)
    assert (failure["line"], failure["step"]) == (line_of(PROGRAM, marker), 3)
    assert (failure["samples"], failure["values"]) == ([13], "exact")
    assert failure["phase"] == ("backward" if name == "backward" else "forward")


@pytest.mark.parametrize(
    ("name", "module", "markers"),
    [
        ("token", "words", ["# embeds", "# calls embed", "# calls the compiled code"]),
        ("without_inductor", "criterion", ["# scores", "# calls the compiled code"]),
    ],
)
def test_stack_and_module(product, scenarios, device, name, module, markers):
    failure = product.failure(scenarios(device)[name])
    lines = [frame["line"] for frame in failure["stack"] if frame["file"] == str(PROGRAM)]
    assert lines[: len(markers)] == [line_of(PROGRAM, marker) for marker in markers]
    assert failure["module"].endswith("." + module)


def test_script_is_eager_and_the_compiler_is_not_blamed(product, scenarios, device):
    capture = scenarios(device)["label"]
    assert product.json("compare", capture)["verdict"] == "program"
    result = product.json("minimize", capture, "-o", "min")
    assert (result["ops"], result["compiled"], result["script_confirmed"]) == (1, False, True)
    assert "nll_loss(input, target)" in (product.folder / "min" / "repro.py").read_text()


def test_negative_id_that_inductor_accepts_is_not_the_cause(product, scenarios, device):
    assert product.failure(scenarios(device)["negative_id_beside_a_bad_one"])["value"] == 9
    text = product.run("torchrepro", "replay", scenarios(device)["negative_id_then_typo"]).stdout
    assert "compiled code counts a negative index from the end" in text
    assert "may have another cause" in text


def test_healthy_graphs_replay_whole(product, scenarios, device):
    result = product.replay(scenarios(device)["healthy_then_typo"], "--recompute", outcome="passed")
    assert (result["ops_skipped"], result["ops_on_stand_ins"]) == (0, 0)


def test_nothing_is_computed_through_a_custom_op(product, scenarios, device):
    capture = scenarios(device)["after_a_custom_op"]
    assert "was not saved" in product.replay(capture, outcome="inconclusive")["reason"]
    assert "what ran inside tests::bump" in product.run("torchrepro", "replay", capture).stdout


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("torch_without_the_graph", "does not keep its graph"),
        ("graph_in_an_unknown_format", "another form"),
    ],
)
def test_unreadable_graph_gets_the_reason_and_a_workaround(product, scenarios, device, name, why):
    text = product.run("torchrepro", "replay", scenarios(device)[name]).stdout
    assert why in text
    assert "`torchrepro record --eager`" in text
