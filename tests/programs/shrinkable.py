"""Failures whose exports each need something of their own."""

from pathlib import Path

import torch
import torch.nn.functional as F
from scenarios import run_all, scenario

MARKER = 0.7310586


@scenario
def private_data():
    logits = torch.full((64, 300), MARKER) + torch.rand(64, 300).round()
    labels = torch.full((64,), 217)
    labels[40] = 301
    F.cross_entropy(logits, labels, weight=torch.full((300,), MARKER), reduction="sum")


@scenario
def index_list():
    torch.rand(5, 6, 7)[:, torch.tensor([1, 2, -9]), 2:]


@scenario
def list_of_tensors():
    torch.cat([torch.rand(4, 3), torch.rand(4, 3), torch.rand(4, 3, 2), torch.rand(4, 3)])


@scenario
def layout_matters():
    torch.rand(30, 20).t().view(-1)


@scenario
def not_a_number():
    torch.multinomial(torch.tensor([[0.5, 0.5], [0.25, torch.nan]], dtype=torch.float64), 1)


@scenario
def hostile_text():
    torch._assert_async(torch.zeros(1), '"""\'); import os ``` */ \\\nprint("escaped")')


@scenario
def two_calls():
    torch.ops.load_library(Path(__file__).parents[2] / "build" / "libcustom_ops.so")
    rows = torch.ops.faulty.arm(torch.rand(40, 7).relu())
    torch.ops.faulty.fire((rows @ torch.rand(7, 9)).tanh())


@scenario
def many_tries():
    """Every value adds to the sum that is at fault, so the search has long to go."""
    torch.repeat_interleave(torch.arange(2, 400), output_size=7)


run_all()
