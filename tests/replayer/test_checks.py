"""For each checked operand, a replay gives the bad value, its bound and its position."""

import json
import re
from pathlib import Path

import pytest
from product import DEVICES_WITH_GPU

HERE = Path(__file__).parent
SCENARIOS = "checks.py"
NAMES = re.findall(r'^case\(\s*"(\w+)"', (HERE / SCENARIOS).read_text(), re.MULTILINE)
# These CUDA kernels use the bad value unchecked, so the job continues and leaves no capture.
UNCHECKED_ON_CUDA = {"multilabel"}


def test_every_case_is_listed(scenarios):
    assert scenarios().keys() == set(NAMES)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
def test_check(product, scenarios, device, name):
    if device == "cuda" and name in UNCHECKED_ON_CUDA:
        assert (name in scenarios(device), scenarios(device).exit_codes[name]) == (False, 0)
        return
    capture = scenarios(device)[name]
    expected = json.loads((capture.parent.parent / "expected.json").read_text())[name]
    failure = product.failure(capture)
    assert {key: failure[key] for key in expected} == expected


GRAPHS = """
import torch
from torch.utils.data import DataLoader
def graph(nodes, source, target):
    return torch.tensor([[0, source], [1, target]]), torch.ones(nodes, 2)
# Sample 3 has higher node numbers than sample 1, which fails, but is valid.
graphs = [graph(4, 2, 3), graph(4, 2, 7), graph(4, 3, 3), graph(9, 8, 7), graph(5, 5, 0)]
for edges, features in DataLoader(graphs, None):
    nodes = len(features)
    torch.sparse.mm(torch.sparse_coo_tensor(edges, torch.ones(2), (nodes, nodes)), features)
"""


def test_bad_edge_names_its_sample_and_scan_finds_the_rest(product):
    product.record_code(GRAPHS)
    failure = product.failure("out")
    assert (failure["value"], failure["limit"], failure["samples"]) == (7, 4, [1])
    assert "mat1.indices()[1, 1] = 7" in product.run("torchrepro", "replay", "out").stdout
    assert product.scan("out", "python", "job.py")["samples"] == [1, 4]
