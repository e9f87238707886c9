"""Without `--nan`, `record` reports a loss that is not finite, and the job continues."""

import math
from pathlib import Path

import pytest
import torchrepro
from product import DEVICES_WITH_GPU, line_of

HERE = Path(__file__).parent
SCENARIOS = "losses.py"
PROGRAM = HERE / SCENARIOS
HELPERS = HERE / "loss_helpers.py"
on_each_device = pytest.mark.parametrize("device", DEVICES_WITH_GPU)
# For each scenario: the op that produces the first NaN or inf, its phase, its step, the samples to
# blame, and a text on the op's source line.
FIRST_NANS = {
    "forward": ("log", "forward", 3, [13], "# takes the log"),
    "first_step": ("log", "forward", 0, [1], "# takes the log"),
    "last_step": ("log", "forward", 3, [13], "# takes the log"),
    "backward_while_accumulating": ("div", "backward", 1, [13], "# takes the root"),
    "first_batch_of_an_accumulated_step": ("log", "forward", 1, [13], "# takes the log"),
    "in_the_optimizer": ("addcdiv_", "optimizer", 0, None, "# steps"),
    "no_optimizer": ("log", "forward", 0, [13], "# takes the log"),
    "evaluation": ("nll_loss_forward", "forward", 0, [13], "# evaluates"),
    "first_batch_of_an_evaluation": ("nll_loss_forward", "forward", 0, [0], "# has nothing to"),
    "evaluation_of_a_sum": ("div", "forward", 0, [13], "# divides"),
    "evaluation_by_the_training_loss": ("log", "forward", 10, [13], "# takes the log"),
    "skipped_by_the_job": ("log", "forward", 3, [13], "# takes the log"),
    "statistics_alone": ("log", "forward", 0, [13], "# only normalizes"),
    "statistics_in_a_skipped_step": ("log", "forward", 3, [13], "# takes the log"),
    "every_loss_skipped": ("log", "forward", 3, [13], "# takes the log"),
    "harmless_again_and_again": ("nll_loss_forward", "forward", 1, None, "F.cross_entropy(model"),
    "explicit_initial_gradient": ("log", "forward", 3, [13], "# takes the log"),
    "loss_with_a_weight": ("log", "forward", 3, [13], "# takes the log"),
    "evaluation_that_sums_its_losses": ("nll_loss_forward", "forward", 0, [13], "# adds up"),
    "evaluation_without_a_loader": ("log", "forward", 10, None, "F.mse_loss(model(features(0)"),
    "evaluation_that_keeps_its_best_loss": ("log", "forward", 0, None, "# may be the best"),
    "weight_that_looks_like_a_scale": ("log", "forward", 3, [13], "# takes the log"),
    "stops_by_itself": ("log", "forward", 3, [13], "# takes the log"),
}
JOB = """
import sys, torch
weight = torch.ones(1, device=sys.argv[1], requires_grad=True)
optimizer = torch.optim.SGD([weight], 0.1)
def train(steps, bad):
    for step in range(steps):
        loss = (weight * torch.tensor(float(step != bad), device=sys.argv[1])).log().sum()
        loss.backward()
        optimizer.step()
        loss.item()
"""
DTENSOR = """
import torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
model = torch.nn.Linear(8, 4)
from torch.distributed.tensor import distribute_module, distribute_tensor, init_device_mesh
mesh = init_device_mesh("cpu", (1,))
optimizer = torch.optim.SGD(distribute_module(model, mesh).parameters(), 0.01)
for step in range(4):
    model(distribute_tensor(torch.ones(2, 8) * (step != 2), mesh).log()).square().mean().backward()
    optimizer.step()
"""


def all_captures(scenarios, device, name="*"):
    """Returns every capture of a scenario. `scenarios` keeps only one for each name."""
    return sorted(next(iter(scenarios(device).values())).parent.glob(f"{name}-step*"))


@on_each_device
@pytest.mark.parametrize("name", FIRST_NANS)
def test_op_that_produced_the_first_nan(product, scenarios, device, name):
    failure = product.failure(scenarios(device)[name])
    op, *rest, marker = FIRST_NANS[name]
    assert [failure[key] for key in ("op", "phase", "step", "samples")] == [f"aten::{op}", *rest]
    (source,) = [path for path in (PROGRAM, HELPERS) if marker in path.read_text()]
    assert (failure["file"], failure["line"]) == (str(source), line_of(source, marker))


@on_each_device
def test_each_job_gets_one_capture_for_each_distinct_failure(scenarios, device):
    names = [path.name.rpartition("-step")[0] for path in all_captures(scenarios, device)]
    assert set(names) == scenarios(device).exit_codes.keys()
    repeated = {name for name in names if names.count(name) > 1}
    lasting = {name for name in names if name.endswith("and_then_lasting")}
    assert (len(lasting), repeated) == (
        3,
        {"fails_later", "evaluation_and_then_training", *lasting},
    )
    assert len(names) == len(set(names)) + len(repeated)


@on_each_device
def test_nan_that_lasts_is_not_hidden_by_harmless_ones(product, scenarios, device):
    failures = map(product.failure, all_captures(scenarios, device, "harmless_and_then_lasting"))
    assert [(one["step"], one["samples"]) for one in failures] == [(1, None), (33, [133])]
    captures = all_captures(scenarios, device, "harmless_in_a_warm_up_and_then_lasting")
    assert sorted(product.failure(one)["step"] for one in captures) == [1, 13]
    captures = all_captures(scenarios, device, "harmless_evaluation_and_then_lasting")
    assert sorted(product.replay(one)["alarm"]["samples"][0] for one in captures) == [12, 80]


@on_each_device
def test_nan_that_lasts_under_a_custom_loss_scaler(product, scenarios, device):
    result = product.replay(scenarios(device)["lasting_under_own_scaler"])
    assert (result["failure"]["op"], result["failure"]["samples"]) == ("aten::log", [120])
    assert all(8 <= loss["value"] < 10 for loss in result["losses"][:-1])


def test_loss_that_is_a_dtensor(product):
    assert "step 2 failed on rank 0: log makes -inf" in product.record_code(DTENSOR).stderr


@on_each_device
def test_corrupted_running_statistics_are_reported(product, scenarios, device):
    for name in ("skipped_by_the_job", "statistics_alone", "statistics_in_a_skipped_step"):
        assert product.replay(scenarios(device)[name])["alarm"]["spoiled_statistics"]
    assert not product.replay(scenarios(device)["forward"])["alarm"]["spoiled_statistics"]


@on_each_device
def test_scaler_that_skips_every_step(product, scenarios, device):
    result = product.replay(scenarios(device)["every_gradient_skipped"])
    assert result["alarm"]["skipped_steps"] == 26
    assert result["failure"]["phase"] == "backward"
    assert result["failure"]["line"] == line_of(PROGRAM, "# takes the root")


@on_each_device
def test_divergence_names_no_sample(product, scenarios, device):
    result = product.replay(scenarios(device)["diverges"])
    assert (result["failure"]["samples"], result["alarm"]["diverged"]) == (None, True)
    jump = result["alarm"]["first_jump"]
    assert (jump["step"], jump["samples"], jump["learning_rate"]) == (21, [84, 85, 86, 87], 100)
    assert [loss["learning_rate"] for loss in result["losses"][19:21]] == [0.01, 100]
    assert "Lower the learning rate" in result["next"]


def test_plot(product, scenarios):
    text = product.run("torchrepro", "replay", scenarios()["diverges"]).stdout
    assert "|" + "*" * 21 in text
    assert "log scale" in text
    assert "first jumped in step 21" in text
    assert "Find all" not in text


def test_steady_loss_has_no_jump(product, scenarios):
    event = product.replay(scenarios()["forward"])["alarm"]
    assert (event["first_jump"], event["diverged"]) == (None, False)


@on_each_device
def test_loss_history_leaves_out_the_loss_scale(scenarios, device):
    *finite, last = torchrepro.load(scenarios(device)["scaled_history"]).losses
    assert [loss.value for loss in finite] == [3.0] * 30
    assert math.isnan(last.value)
    assert (last.step, last.samples, last.dataset) == (30, [120, 121, 122, 123], "TensorDataset")


@on_each_device
def test_large_model_whose_weights_are_gone_gets_the_facts_and_no_guess(product, scenarios, device):
    result = product.replay(scenarios(device)["large_model"], outcome="inconclusive")
    facts = [result["alarm"][key] for key in ("step", "samples", "batch_finite")]
    assert facts == [3, [12, 13, 14, 15], True]
    assert f"torchrepro record --full -- python {PROGRAM}" in result["next"]

    bad = product.replay(scenarios(device)["large_model_and_bad_batch"], outcome="inconclusive")
    assert (bad["alarm"]["batch_finite"], bad["alarm"]["non_finite_samples"]) == (False, [13])


def test_batch_is_blamed_for_corrupted_statistics_only_if_it_is_not_finite(product, scenarios):
    def advice(name):
        return product.replay(scenarios()[name], outcome="inconclusive")["next"] or ""

    assert "drop" in advice("large_normalized_model_and_bad_batch")
    assert "drop" not in advice("large_normalized_model")


def test_unknown_cause_lists_the_batches_of_both_steps(product, scenarios):
    text = product.run("torchrepro", "replay", scenarios()["large_model"]).stdout
    assert "Step 3 had TensorDataset[12]," in text
    assert "Step 2 had TensorDataset[8]," in text
    certain = product.run("torchrepro", "replay", scenarios()["large_model_and_bad_batch"]).stdout
    assert "Step 2 had" not in certain


def test_search_keeps_few_tensors_at_a_time(product):
    code = """
import torch
values = torch.ones(2 << 20)
values[5] = 0
values = values.log().sin()
for _ in range(40):
    values = values + 1
torch.nn.functional.mse_loss(values, values)
"""
    product.record_code(code, ["--full"])
    # The NaN passes through 320 MiB of tensors.
    assert product.failure(product.capture(), "--memory", "150M")["op"] == "aten::log"
    result = product.replay(product.capture(), "--memory", "10M", outcome="inconclusive")
    assert "out of memory" in result["reason"]


@on_each_device
def test_full_flag_finds_the_cause_although_the_weights_are_gone(product, device):
    product.use(device).record("python", PROGRAM, device, "large_model", flags=["--full"])
    failure = product.failure(product.capture())
    assert (failure["op"], failure["samples"]) == ("aten::log", [13])


def test_minimize_keeps_no_history(product, scenarios):
    result = product.json("minimize", scenarios()["forward"], "-o", "min")
    assert (result["ops"], result["script_confirmed"]) == (1, True)
    assert torchrepro.load(product.folder / "min" / "min.repro").losses == []


@on_each_device
def test_nan_is_reported_while_the_job_runs(product, device):
    (product.folder / "job.py").write_text(JOB + "train(4, bad=3)\nprint(input())")
    command = ["torchrepro", "record", "-o", "out", "--", "python", "job.py", device]
    with product.use(device).start(*command) as process:
        headline = next(line for line in process.stderr if line.startswith("torchrepro"))
        assert headline == "torchrepro: step 3 failed: log makes -inf\n"
        output, rest = process.communicate("still here\n")
    assert (process.returncode, output) == (0, "still here\n")
    assert "step 3 failed" not in rest


def test_replay_of_the_folder_uses_the_later_failure(product):
    result = product.record_code(JOB + "train(9, bad=3)\ntorch.ones(2)[torch.tensor([5])]")
    assert "log makes -inf" in result.stderr
    assert len(product.captures()) == 2
    assert product.failure("out")["value"] == 5


@on_each_device
def test_block_has_the_capture_and_the_next_block_starts_anew(product, device):
    # When the block ends, a GPU has not yet computed the loss of step 3.
    code = """
import torchrepro
for bad in (None, 2, None, 3):
    weight.data.fill_(1)
    weight.grad = None
    with torchrepro.record("out") as recording:
        train(4, bad)
    print(recording.capture and torchrepro.replay(recording.capture).alarm["step"])
"""
    never_waits = JOB.replace("loss.item()", "")
    result = product.use(device).run("python", "-c", never_waits + code, device)
    assert result.stdout.split() == ["None", "2", "None", "3"]


def test_nan_that_lasts_through_many_blocks_gets_one_capture(product):
    code = """
import torchrepro
step = torchrepro.record("out")(train)
for bad in (None, 0, None, None, None):
    step(1, bad)
with torchrepro.record("out", name="elsewhere"):
    train(1, None)
"""
    product.run("python", "-c", JOB + code, "cpu")
    assert len(product.captures()) == 2
    assert "elsewhere" in product.captures_by_name()


def test_one_rank_is_blamed(product):
    code = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(6):
    x = torch.full((2,), float((step, dist.get_rank()) != (3, 1)))
    model(x.log()).square().sum().backward()
    optimizer.step()
dist.destroy_process_group()
"""
    (product.folder / "job.py").write_text(code)
    result = product.record(
        "python", "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "job.py"
    )
    assert result.returncode == 0
    assert result.stderr.count("failed on rank") == 1
    failure = product.failure("out")
    assert (failure["rank"], failure["op"], failure["step"]) == (1, "aten::log", 3)
