"""`torchrepro.restore` takes what fits, and changes nothing if anything does not."""

import json
import shutil

import pytest
import torch
import torchrepro
from product import Product
from safetensors.torch import load_file
from torch import nn

JOB = """
import sys, torch, torchrepro
from torch import nn

class Counter(nn.Module):
    def get_extra_state(self):
        return {"calls": (3, None), "scale": torch.ones(2) * 5}
    def set_extra_state(self, state):
        pass

net = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 3))
model = nn.ModuleDict({"net": net, "counter": Counter()})
optimizer = torch.optim.AdamW(model.parameters(), lr=0.5)
if len(sys.argv) > 2:
    torchrepro.restore("out", model, optimizer)
for step in range(3):
    model.net(torch.rand(4)).sum().backward()
    optimizer.step()
raise KeyError("a typo")
"""


class Counter(nn.Module):
    state = None

    def get_extra_state(self):
        return self.state

    def set_extra_state(self, state):
        self.state = state


def net(width=8):
    return nn.Sequential(nn.Linear(4, width), nn.Linear(width, 3))


def whole(**options):
    return nn.ModuleDict({"net": net(**options), "counter": Counter()})


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A folder with the rescues of a job, and of a second job that had resumed from the first."""
    product = Product(tmp_path_factory.mktemp("rescues"))
    product.record_code(JOB, ["--rescue", "always"])
    product.record("python", "job.py", "cpu", "resume", flags=["--rescue", "always"])
    return product.folder / "out"


def test_folder_gives_its_latest_rescue_which_counts_on_from_the_restored_steps(out, capsys):
    model = whole()
    optimizer = torch.optim.AdamW(model.parameters())
    assert torchrepro.restore(out, model, optimizer) == 6
    assert f"6 finished steps from {out / 'job-step2-2.rescue'}" in capsys.readouterr().err
    assert optimizer.param_groups[0]["lr"] == 0.5
    assert {state["step"].item() for state in optimizer.state.values()} == {6}
    assert model.counter.state["calls"] == (3, None)
    assert model.counter.state["scale"].tolist() == [5, 5]
    assert torchrepro.restore(str(out / "job-step2.rescue"), model) == 3


@pytest.mark.parametrize(
    "wrap",
    [lambda model: model, torch.compile, nn.DataParallel, lambda model: nn.Sequential(model)],
)
def test_wrappers_do_not_matter(out, wrap):
    saved = load_file(out / "job-step2.rescue" / "model.safetensors")
    outer, inner = whole(), net()
    torchrepro.restore(out / "job-step2.rescue", wrap(outer))
    torchrepro.restore(out / "job-step2.rescue", inner)
    assert torch.equal(outer.net[1].weight, saved["net.1.weight"])
    assert torch.equal(inner[1].weight, saved["net.1.weight"])


def test_weights_alone_leave_the_generators_alone(out):
    model = whole()
    before = torch.get_rng_state()
    torchrepro.restore(out, model)
    assert torch.equal(torch.get_rng_state(), before)


def test_parameters_are_matched_by_name_within_a_group(out):
    model = whole()
    optimizer = torch.optim.AdamW(list(model.parameters())[::-1])
    torchrepro.restore(out, model, optimizer)
    assert all(optimizer.state[one]["exp_avg"].shape == one.shape for one in model.parameters())


def adamw(model):
    return torch.optim.AdamW(model.parameters())


def cut_short(rescue):
    path = rescue / "optimizer.safetensors"
    path.write_bytes(path.read_bytes()[:-10])


def edit_index(**fields):
    def edit(rescue):
        path = rescue / "rescue.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))

    return edit


@pytest.mark.parametrize(
    ("make", "optimize", "damage", "message"),
    [
        (lambda: whole(width=9), adamw, None, r"`net.0.weight` is \[8, 4\] in the rescue, but \[9"),
        (lambda: nn.ModuleDict({"other": net()}), adamw, None, "the rescue lacks `other.0.bias`"),
        (lambda: nn.ModuleDict({"net": net()}), adamw, None, "the model lacks `counter._extra"),
        (whole, lambda model: torch.optim.SGD(model.parameters()), None, "optimizer is AdamW"),
        (whole, lambda model: adamw(model.net[0]), None, r"had \[4\] parameters, but have \[2\]"),
        (whole, lambda _: adamw(whole()), None, "parameters are not those of the model"),
        (whole, adamw, cut_short, "optimizer.safetensors: .* cut short"),
        (whole, adamw, lambda rescue: (rescue / "random.safetensors").unlink(), "random.safe"),
        (whole, adamw, edit_index(files=["model.safetensors"]), "Leave the optimizer out"),
        (whole, adamw, edit_index(version=2), "a newer torchrepro"),
        (whole, adamw, edit_index(ranks=None), "cannot read .*rescue.json"),
        (whole, adamw, lambda rescue: (rescue / "rescue.json").unlink(), "holds no rescue"),
        (whole, adamw, shutil.rmtree, "no such folder"),
    ],
)
def test_bad_input_changes_nothing(out, tmp_path, make, optimize, damage, message):
    rescue = shutil.copytree(out / "job-step2.rescue", tmp_path / "copy")
    if damage:
        damage(rescue)
    model = make()
    optimizer = optimize(model)
    before = [parameter.clone() for parameter in model.parameters()]
    with pytest.raises(torchrepro.TorchreproError, match=message):
        torchrepro.restore(rescue, model, optimizer)
    assert all(map(torch.equal, model.parameters(), before))
    assert not optimizer.state


def test_arguments_of_the_wrong_type(out):
    with pytest.raises(TypeError, match="`model` must be a Module"):
        torchrepro.restore(out, whole().state_dict())
    with pytest.raises(torchrepro.TorchreproError, match="rescue takes"):
        torchrepro.record(rescue="yes")
