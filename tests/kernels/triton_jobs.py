"""Hand-written Triton kernels, run by Triton's interpreter, beside a bad label or a NaN."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from scenarios import run_all, scenario
from torch.utils.data import DataLoader, TensorDataset


@triton.jit
def load_row(pointer, N: tl.constexpr):
    return tl.load(pointer + tl.arange(0, N))


@triton.jit
def count_labels(labels, count, N: tl.constexpr):
    labels += tl.program_id(0) * N
    tl.store(count, tl.sum((load_row(labels, N) != -100).to(tl.int32)))


@triton.jit
def store_row(values, pointer, N: tl.constexpr):
    tl.store(pointer + tl.arange(0, N), values)


@triton.jit
def keep_labels(labels, N: tl.constexpr):
    row = labels + tl.program_id(0) * N
    store_row(load_row(row, N), pointer=row, N=N)


@triton.jit
def take_root(values, roots, N: tl.constexpr):
    store_row(tl.sqrt(load_row(values, N)), roots, N)


def classify(launch):
    labels = torch.arange(40) % 4
    labels[25] = 4
    for scores, batch in DataLoader(TensorDataset(torch.randn(40, 4), labels), 4):
        targets = batch.flip(0)
        launch(targets)
        F.cross_entropy(scores, targets)


@scenario
def only_reads():
    classify(lambda labels: count_labels[(1,)](labels, torch.zeros(1, dtype=torch.int32), N=4))


@scenario
def may_write():
    classify(lambda labels: keep_labels[(1,)](labels, 4))


@scenario
def makes_a_nan():
    weight = torch.ones(4, requires_grad=True)
    roots = torch.empty(4)
    roots.numpy()[:] = torch.nan  # Uninitialised memory may hold NaNs.
    take_root[(1,)](torch.tensor([1.0, -1, 1, 1]), roots, 4)  # takes the root
    (roots * weight).sum().backward()


run_all()
