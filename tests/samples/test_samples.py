"""A replay gives the right dataset index for a bad element, or gives none."""

import re
from pathlib import Path

import pytest
from product import DEVICES

HERE = Path(__file__).parent
SCENARIOS = "samples.py"
NAMES = re.findall(r"@scenario\ndef (\w+)", (HERE / SCENARIOS).read_text())


def test_every_scenario_is_listed(scenarios):
    assert scenarios().keys() == set(NAMES)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("device", DEVICES)
def test_sample(product, scenarios, device, name):
    failure = product.failure(scenarios(device)[name])
    assert (failure["op"], failure["value"], failure["limit"]) == ("aten::embedding", 9, 5)
    assert failure["samples"] == (None if name.startswith("unknown") else [13])


def test_compiled_code_that_uses_loaders_is_unchanged(product):
    (product.folder / "job.py").write_text("""
import os, warnings
import torch
from torch.utils.data import DataLoader, Subset

warnings.showwarning = lambda message, *_: say(str(message)[:90])
rows = Subset(torch.ones(8, 3), range(6))

def say(what):
    os.write(1, f"{what}\\n".encode())

def show(graph, inputs):
    say([node.name for node in graph.graph.nodes])
    return graph

def total(loader):
    batches = iter(loader)
    first = torch.ones(3).cos() + next(batches).sum()
    return first * next(batches).sin()

for options in {}, {"collate_fn": torch.stack}, {"num_workers": 1}:
    torch._dynamo.reset()
    torch.compile(total, backend=show)(DataLoader(rows, 3, **options))
torch.compile(lambda: total(DataLoader(rows, 3)), backend=show)()
""")
    baseline, recorded = product.run("python", "job.py"), product.record("python", "job.py")
    assert "sum" in baseline.stdout
    assert recorded.returncode == 0, recorded.stderr
    # A worker's warning may come before or after a graph of the main process.
    assert sorted(recorded.stdout.splitlines()) == sorted(baseline.stdout.splitlines())


def test_a_job_may_change_the_defaults_of_loaders(product):
    result = product.record_code("""
from torch.utils.data import DataLoader

DataLoader.__init__.__defaults__ = (3, *DataLoader.__init__.__defaults__[1:])
print([len(batch) for batch in DataLoader(range(6))])
""")
    assert result.stdout == "[3, 3]\n"
