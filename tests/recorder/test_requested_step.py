"""`record --at-step` and `capture_step()` save one step in full, and the job continues."""

import pytest
import torchrepro
from product import DEVICES_WITH_GPU

JOB = """
import sys, torch, torchrepro
from torch.utils.data import DataLoader
torch.manual_seed(0)
def train(width, ask_at=(), every=1, steps=5):
    model = torch.nn.Sequential(torch.nn.Linear(4, width), torch.nn.Linear(width, width))
    optimizer = torch.optim.Adam(model.to(sys.argv[1]).parameters())
    for number, x in enumerate(DataLoader(torch.rand(2 * steps * every, 4), 2), 1):
        loss = model(x.to(sys.argv[1])).square().mean()
        if number in ask_at:
            torchrepro.capture_step()
        loss.backward()
        if number % every == 0:
            optimizer.step()
            optimizer.zero_grad()
    print(loss.item().hex())
"""


def saved_step(product, capture):
    """Asserts that a capture holds one whole step with all its values, and returns its number."""
    result = product.json("inspect", capture)
    (step,) = {op["step"] for op in result["ops"]}
    assert result["unsaved_bytes"] == 0
    assert {op["phase"] for op in result["ops"]} == {"forward", "backward", "optimizer"}
    assert "unknown" not in {op["values"] for op in result["ops"]}
    return step


@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
@pytest.mark.parametrize("step", [0, 2, 4])
def test_step_is_saved_in_full(product, device, step):
    result = product.use(device).record_code(JOB + "train(1024)", ["--at-step", str(step)])
    assert (result.returncode, saved_step(product, product.capture())) == (0, step)
    assert result.stderr.count(f"torchrepro: step {step} is saved") == 1
    assert ("gpu" in torchrepro.load(product.capture()).facts) == (device == "cuda")
    if step == 2:
        assert result.stdout == product.run("python", "job.py", device).stdout


def test_replay_of_a_saved_step_mentions_no_error(product):
    product.record_code(JOB + "train(4)", ["--at-step", "1"])
    result = product.run("torchrepro", "replay", product.capture())
    assert (result.returncode, "`verify` checks its values" in result.stdout) == (0, True)
    assert "error" not in result.stdout


def test_step_has_all_its_batches(product):
    product.record_code(JOB + "train(8, every=3)", ["--at-step", "1"])
    batches = [one.samples for one in torchrepro.load(product.capture()).batch]
    assert batches == [[6, 7], [8, 9], [10, 11]]


def test_other_steps_keep_their_budget(product):
    product.record_code(
        JOB + "train(1024)\ntrain(1024, steps=2)\nimport os\nos.abort()", ["--at-step", "1"]
    )
    assert len(product.captures()) == 2
    assert product.json("inspect", "out")["unsaved_bytes"] > 0


@pytest.mark.parametrize(("width", "step"), [(8, 2), (1024, 3)])
def test_request_takes_this_step_if_it_is_whole_and_else_the_next(product, width, step):
    product.record_code(JOB + f"train({width}, ask_at=[3])")
    assert saved_step(product, product.capture()) == step


def test_request_in_inference_begins_with_the_next_batch(product):
    code = """
model = torch.nn.Sequential(torch.nn.Linear(4, 2048), torch.nn.Linear(2048, 2048))
with torch.no_grad():
    for number, x in enumerate(DataLoader(torch.rand(8, 4), 2)):
        model(x)
        if number == 1:
            torchrepro.capture_step()
"""
    result = product.record_code(JOB + code)
    capture = product.capture()
    assert [one.samples for one in torchrepro.load(capture).batch] == [[4, 5], [6, 7]]
    assert product.json("inspect", capture)["unsaved_bytes"] == 0
    assert "saved nothing" not in result.stderr


def test_request_in_the_first_batch_of_training_waits_for_a_whole_step(product):
    product.record_code(JOB + "train(1024, ask_at=[1], every=3)")
    assert saved_step(product, product.capture()) == 1


@pytest.mark.parametrize("ending", ["", "optimizer.step()"])
def test_request_that_no_step_follows_is_reported(product, ending):
    code = """
model = torch.nn.Linear(2048, 2048)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    optimizer.step()
    model(torch.rand(2, 2048)).sum().backward()
torchrepro.capture_step()
"""
    result = product.record_code(JOB + code + ending)
    assert (result.returncode, product.captures()) == (0, [])
    assert result.stderr.count("capture_step() saved nothing") == 1


def test_request_in_a_block_and_outside_any_recording(product):
    code = """
train(8, ask_at=[1])
with torchrepro.record("out") as recording:
    train(8, ask_at=[2])
print(recording.capture.name)
"""
    result = product.run("python", "-c", JOB + code, "cpu")
    assert result.stdout.split()[-1] == product.capture().name
    assert saved_step(product, product.capture()) == 1


def test_step_that_never_comes_is_reported(product):
    result = product.record_code(JOB + "train(8)", ["--at-step", "9"])
    assert (result.returncode, product.captures()) == (0, [])
    assert "step 9 was not saved" in result.stderr


@pytest.mark.parametrize("step", ["-1", "two", "1.5"])
def test_bad_step_number_is_rejected(product, step):
    result = product.record("true", flags=["--at-step", step])
    assert (result.returncode, "--at-step" in result.stderr) == (2, True)
