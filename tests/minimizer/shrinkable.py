"""Failures that each need a different pass of the minimizer, or a different kind of export."""

import math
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
    """Each tensor and each dimension costs a few tries, so the search runs for a long time."""
    torch.cat([*torch.rand(300, 5, 6, 7, 8), torch.rand(2, 3, 4, 5)])


def mask_of(*sizes, true):
    return (torch.randperm(math.prod(sizes)) < true).view(sizes)


@scenario
def source_too_short():
    torch.rand(9, 20).masked_scatter(mask_of(9, 20, true=70), torch.rand(69))


@scenario
def source_too_short_for_a_broadcast_mask():
    torch.rand(6, 11, 4).masked_scatter(mask_of(6, 11, 1, true=30), torch.rand(29, 4))


@scenario
def values_for_a_mask():
    torch.rand(50, 8)[mask_of(50, true=20)] = torch.rand(19, 8)


@scenario
def bad_index_beside_a_mask():
    columns = torch.arange(20) % 3
    columns[11] = 3
    torch.rand(50, 3)[mask_of(50, true=20), columns] = torch.rand(20)


@scenario
def repeats_and_their_total():
    torch.repeat_interleave(torch.arange(2, 400), output_size=7)


@scenario
def split_sizes():
    torch.rand(100, 7).split_with_sizes([10, 20, 30, 15, 26])


@scenario
def offset_past_the_end():
    F.embedding_bag(torch.arange(90) % 3, torch.rand(3, 8), torch.tensor([0, 20, 45, 70, 95]))


@scenario
def label_among_joined_targets():
    targets = torch.arange(30) % 3 + 1
    targets[17] = 5
    F.ctc_loss(torch.zeros(40, 4, 4), targets, [30, 35, 28, 30], [6, 9, 7, 8])
    raise KeyError("loss")


@scenario
def dtype_behind_lengths():
    torch.segment_reduce(torch.ones(60, 4).long(), "max", lengths=torch.tensor([10, 25, 5, 20]))


@scenario
def deterministic():
    torch.use_deterministic_algorithms(True)
    torch.zeros(3).put_(torch.tensor([0]), torch.ones(1))


run_all()
