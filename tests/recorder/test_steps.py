"""A training step is one step, however many optimizers take part."""

from pathlib import Path

import pytest
import torchrepro
from product import DEVICES_WITH_GPU, line_of

HERE = Path(__file__).parent
PROGRAM = HERE / "steps.py"
WITH_SAMPLES = [
    "one",
    "muon_and_adamw",
    "clipping_between_them",
    "one_call_for_each_group",
    "wrapped",
    "inside_backward",
]
ONE_STEP_A_BATCH = [*WITH_SAMPLES, "no_loader"]
COMPILED = """
import torch
weights = [torch.ones(2, requires_grad=True) for _ in range(2)]
updates = [torch.compile(torch.optim.SGD([w], 0.1).step, backend="eager") for w in weights]
for step in range(9):
    (weights[0] * weights[1])[torch.tensor([5 if step == 6 else 0])].sum().backward()
    for update in updates:
        update()
"""


@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
def test_step_of_a_bad_label(product, device):
    product.use(device).env["FAULT"] = "label"
    captures = product.record_scenarios(PROGRAM)
    steps = {name: product.failure(capture)["step"] for name, capture in captures.items()}
    expected = dict.fromkeys([*ONE_STEP_A_BATCH, "gradients_by_hand"], 6)
    assert steps == expected | {"two_backward_passes": 12}


def test_saved_step_has_forward_backward_and_every_optimizer(product):
    captures = product.record_scenarios(PROGRAM, flags=["--at-step", "3"])
    for name in ONE_STEP_A_BATCH:
        ops = product.json("inspect", captures[name])["ops"]
        assert {op["step"] for op in ops} == {3}, name
        assert {op["phase"] for op in ops} == {"forward", "backward", "optimizer"}, name
        assert [op["op"] for op in ops].count("aten::nll_loss_forward") == 1, name
        # AdamW updates all four parameters, or two if Muon takes the matrices.
        updates = {"one": 4, "one_call_for_each_group": 4, "inside_backward": 4, "wrapped": 0}
        assert [op["op"] for op in ops].count("aten::addcdiv_") == updates.get(name, 2), name
    assert torchrepro.load(captures["inside_backward"]).batch[0].samples == [12, 13, 14, 15]


@pytest.mark.parametrize("flags", [[], ["--nan"]], ids=["no flag", "--nan"])
def test_nan_of_a_backward_pass_keeps_its_line_and_sample(product, flags):
    product.env["FAULT"] = "nan"
    captures = product.record_scenarios(PROGRAM, flags)
    line = line_of(PROGRAM, "# takes the root")
    for name in WITH_SAMPLES:
        failure = product.failure(captures[name])
        assert (failure["step"], failure["line"], failure["samples"]) == (6, line, [25]), name


def test_compiled_optimizers_share_a_step(product):
    product.record_code(COMPILED)
    assert product.failure(product.capture())["step"] == 6
