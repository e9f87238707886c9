"""A replay says where a bad value came from and what to do, as text, as JSON and in Python."""

import sys
from pathlib import Path

import pytest
import torch
import torchrepro
from product import DEVICES, line_of

HERE = Path(__file__).parent
SCENARIOS = "origins.py"
PROGRAM = HERE / SCENARIOS
on_each_device = pytest.mark.parametrize("device", DEVICES)


def text_of(product, capture):
    return product.run("torchrepro", "replay", capture).stdout


@on_each_device
def test_module_stack_and_chain(product, scenarios, device):
    failure = product.failure(scenarios(device)["added_token"])
    assert failure["module"] == "model.encoders.1.embed"
    functions = [frame["function"] for frame in failure["stack"] if frame["file"] == str(PROGRAM)]
    # Python 3.10 does not keep a method's class with its code.
    encoder, net = ("Encoder.", "Net.") if sys.version_info >= (3, 11) else ("", "")
    assert functions[:3] == [f"{encoder}forward", f"{net}forward", "added_token"]
    origin = failure["origin"]
    assert (origin["kind"], origin["position"], failure["samples"]) == ("batch", [1, 2], [13])
    assert [(op["op"], op["line"]) for op in origin["changed_by"]] == [
        ("aten::add", line_of(PROGRAM, "# shifted"))
    ]


def test_text_of_the_diagnosis(product, scenarios):
    text = text_of(product, scenarios()["added_token"])
    assert "Module    model.encoders.1.embed\n" in text
    assert f"Called by {PROGRAM}:{line_of(PROGRAM, '# both encoders')}  return self" in text
    assert "TensorDataset[13], row 1 of batch[0], at [1, 2]" in text
    assert "Next      Check the ops above that made the value" in text
    assert "longer than the table allows" in text_of(product, scenarios()["long_sequence"])
    assert "It came from a weight unchanged." in text_of(product, scenarios()["from_a_weight"])


@on_each_device
@pytest.mark.parametrize(
    ("name", "samples"),
    [
        ("mixed_within_a_row", [13]),
        ("two_samples", [3, 13]),
        ("mixed_across_rows", [13]),
        ("no_sample_matters", None),
        ("two_samples_together", None),
    ],
)
def test_samples_behind_a_computed_value(product, scenarios, device, name, samples):
    failure = product.failure(scenarios(device)[name])
    assert (failure["origin"]["kind"], failure["samples"]) == ("computed", samples)


def test_nan_that_a_check_meets_is_traced_without_the_flag(product, scenarios):
    failure = product.failure(scenarios()["nan_before_a_check"])
    assert failure["op"] == "aten::binary_cross_entropy"
    assert failure["non_finite"]["op"] == "aten::sqrt"


def test_error_in_the_loader_keeps_the_traceback_and_the_batch(product, scenarios):
    path = scenarios()["error_in_the_loader"]
    product.replay(path, outcome="passed")
    assert "in collate" in product.run("torchrepro", "inspect", path).stdout
    assert [part.tensor.tolist() for part in torchrepro.load(path).batch] == [[-1, -1, -1, -1]]


@on_each_device
def test_load_gives_ops_batch_and_inputs(scenarios, device):
    capture = torchrepro.load(scenarios(device)["added_token"])
    part = next(part for part in capture.batch if 13 in part.samples)
    assert (part.samples, part.dim, part.tensor[1].tolist()) == ([12, 13, 14, 15], 0, [1, 1, 4])
    lookups = [op for op in capture.ops if op.module == "model.encoders.1.embed"]
    inputs = next(found for op in lookups if (found := op.inputs())["indices"].max() == 5)
    assert torch.equal(inputs["indices"], part.tensor + 1)
    assert (inputs["weight"].shape, inputs["padding_idx"], inputs["sparse"]) == ((5, 2), -1, False)


def test_replay_and_minimize_from_python(scenarios, tmp_path):
    path = scenarios()["added_token"]
    failure = torchrepro.replay(path).failure
    assert (failure.op, failure.value, failure.samples) == ("aten::embedding", 5, [13])
    shrunk = torchrepro.minimize(path, tmp_path / "min")
    assert (shrunk.elements, shrunk.script_confirmed) == (6, True)
    assert "torch.nn.functional.embedding(indices, weight)" in shrunk.script
    with pytest.raises(torchrepro.TorchreproError, match="nothing to minimize"):
        torchrepro.minimize(scenarios()["error_in_the_loader"])
    with pytest.raises(torchrepro.TorchreproError, match=r"cannot read .*no\.repro"):
        torchrepro.load(tmp_path / "no.repro")
