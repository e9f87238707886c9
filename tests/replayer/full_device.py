"""Jobs that fill a device of 96 MB, in one step or over many."""

import torch
from scenarios import run_all, scenario
from torch.utils.data import DataLoader

MEGABYTE = 1 << 18  # The number of float32 elements in a megabyte.


def train(sizes, kept):
    weight = torch.ones(1, device="cuda", requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for size in DataLoader(sizes, None):
        loss = (torch.ones(size * MEGABYTE, device="cuda") * weight).tanh().mean()
        kept(loss.square())
        (weight * 2).sum().backward()
        optimizer.step()


@scenario
def graphs_are_kept():
    train([2] * 100, [].append)


@scenario
def one_batch_is_too_large():
    train([2] * 10 + [40], float)


@scenario
def loop_with_no_steps():
    kept = []
    while True:
        kept.append(torch.empty(8 * MEGABYTE, device="cuda"))


run_all()
