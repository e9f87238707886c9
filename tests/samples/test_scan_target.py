"""`torchrepro scan` reads the same data that failed, and reaches it without needless training."""

import json
from pathlib import Path

import pytest
from product import line_of

HERE = Path(__file__).parent
SCENARIOS = "loader_search.py"
PROGRAM = HERE / SCENARIOS
WAITS = "scan is waiting for it to iterate the loader"


@pytest.fixture
def scan(product, scenarios):
    def run(name, exits, *variables):
        product.env |= dict.fromkeys(variables, "1")
        command = ["python", PROGRAM, "cpu", name]
        result = product.run("torchrepro", "scan", scenarios()[name], "--json", "--", *command)
        assert result.returncode == exits, result.stdout + result.stderr
        return json.loads(result.stdout), result.stderr

    return run


def test_a_validation_loader_is_read_before_any_training(scan):
    result, printed = scan("validation", 1)
    assert (result["samples"], result["limit"]) == ([13, 22], 5)
    assert [one["line"] for one in result["unread_loaders"]] == [line_of(PROGRAM, "training = ")]
    assert "has trained" not in printed


@pytest.mark.parametrize(
    "name", ["made_late", "changed_after_it_was_made", "shards", "shards_in_one_loader"]
)
def test_the_job_runs_until_the_loader_has_the_data(scan, name):
    result, _ = scan(name, 1)
    assert (result["samples"], result["reason"]) == ([13, 22], None)


def test_scan_says_what_it_waits_for_and_keeps_the_checkpoint(product):
    product.record_code("""
import torch
from safetensors.torch import save_file
from torch.utils.data import DataLoader

model = torch.nn.Linear(3, 5)
for _ in range(2):
    torch.optim.SGD(model.parameters()).step()
    save_file(model.state_dict(), "model.safetensors")
for labels in DataLoader([0, 9], 2):
    torch.zeros(5)[labels]
""")
    saved = (product.folder / "model.safetensors").read_bytes()
    result = product.run("torchrepro", "scan", "out", "--", "python", "job.py", "cpu")
    assert (result.returncode, result.stderr.count(WAITS)) == (1, 1)
    assert "job.py:10  for labels in DataLoader([0, 9], 2):" in result.stderr
    assert (product.folder / "model.safetensors").read_bytes() == saved


@pytest.mark.parametrize("name", ["validation", "shards"])
def test_fixed_data_is_clean(scan, name):
    result, _ = scan(name, 0, "FIXED")
    assert (result["scanned"], result["reason"]) == (24, None)


def test_the_shard_that_failed_is_known_in_another_order(scan):
    assert scan("shards", 1, "CHANGED")[0]["samples"] == [13, 22]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("shards_of_which_the_first_fails", "another shard or fold"),
        ("split_without_a_seed", "not among this loader's"),
        ("random_labels", "the dataset is random"),
    ],
)
def test_other_data_is_not_called_clean(scan, name, reason):
    result, _ = scan(name, 125, "CHANGED")
    assert (result["samples"], result["complete"]) == ([], True)
    assert reason in result["reason"]


@pytest.mark.parametrize("name", ["stateful", "stateful_with_workers", "stateful_resumed"])
def test_a_stateful_loader_is_followed(product, scenarios, scan, name):
    failure = product.failure(scenarios()[name])
    assert (failure["samples"], failure["others"]["samples"]) == ([13], [22])
    assert "StatefulDataLoader(" in failure["loader"]["source"]
    assert scan(name, 1)[0]["samples"] == [13, 22]


def test_an_unknown_iterator_names_no_sample(product, scenarios):
    capture = scenarios()["unknown_iterator"]
    assert product.failure(capture)["samples"] is None
    text = product.run("torchrepro", "replay", capture).stdout
    assert "Its samples are not tracked" in text
    assert "Backwards" in text
    assert "not tracked" not in product.run("torchrepro", "replay", scenarios()["stateful"]).stdout


def test_the_line_of_the_loader_may_be_edited(product):
    job = """
import torch
from torch.utils.data import DataLoader

for labels in DataLoader([0, 9, 0, 0, 0, 9], batch_size=2):
    torch.zeros(5)[labels]
"""
    product.record_code(job)
    (product.folder / "job.py").write_text(job.replace("batch_size=2", "batch_size=3"))
    text = product.run("torchrepro", "scan", "out", "--", "python", "job.py").stdout
    assert text.startswith("torchrepro: 2 of 6 samples")
    assert "against the bound 5" in text
    assert "That bound comes from the capture" in text


def test_trainers_evaluation_is_read_before_any_training(product):
    product.record_code("""
import torch
from transformers import Trainer, TrainingArguments

class Model(torch.nn.Linear):
    def forward(self, x, labels):
        print("has run the model")
        return {"loss": torch.nn.functional.cross_entropy(super().forward(x), labels)}

def rows(bad):
    return [{"x": torch.ones(3), "labels": 9 if index in bad else 0} for index in range(24)]

arguments = TrainingArguments("run", num_train_epochs=1, eval_strategy="epoch", report_to=[])
Trainer(Model(3, 5), arguments, train_dataset=rows([]), eval_dataset=rows([13, 22])).train()
""")
    result = product.run("torchrepro", "scan", "out", "--json", "--", "python", "job.py", "cpu")
    assert json.loads(result.stdout)["samples"] == [13, 22]
    assert "has run the model" not in result.stderr
    assert WAITS not in result.stderr


def test_the_other_ranks_are_stopped_while_one_reads(product):
    (product.folder / "job.py").write_text("""
import os, time
import torch, torch.distributed as dist
from torch.utils.data import DataLoader

dist.init_process_group("gloo")
pids = [None, None]
dist.all_gather_object(pids, os.getpid())

class Labels(list):
    def __getitem__(self, index):
        # This loop ends only if `scan` keeps rank 0 stopped.
        while index == 5 and "SCANNING" in os.environ and not is_stopped_thrice(pids[0]):
            pass
        return super().__getitem__(index)

def is_stopped_thrice(pid):
    states = (time.sleep(0.1) or open(f"/proc/{pid}/stat").read().split()[2] for _ in range(3))
    return all(state in "tT" for state in states)

if dist.get_rank() == 1:
    for labels in DataLoader(Labels([0, 9, 0, 0, 0, 9]), 2):
        torch.zeros(5)[labels]
dist.barrier()
""")
    product.env["GLOO_SOCKET_IFNAME"] = "lo"
    command = ["python", "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", "job.py"]
    product.record(*command)
    product.env["SCANNING"] = "1"
    assert product.scan("out", *command)["samples"] == [1, 5]


@pytest.mark.parametrize(
    ("rows", "exits"),
    [("range(100, 108)", 125), ("range(1, 8)", 0), ("range(8)", 0)],
    ids=["another shard", "the bad sample dropped", "the bad sample fixed"],
)
def test_a_shard_that_the_environment_chooses(product, rows, exits):
    product.record_code(f"""
import os, torch
rows = {rows} if os.path.exists("changed") else range(8)
data = [(torch.full((3,), row), 0 if row or os.path.exists("changed") else 9) for row in rows]
for _, labels in torch.utils.data.DataLoader(data, 2):
    torch.nn.functional.embedding(labels, torch.ones(5, 2))
""")
    (product.folder / "changed").touch()
    product.scan(product.capture(), "python", "job.py", "cpu", exits=exits)
