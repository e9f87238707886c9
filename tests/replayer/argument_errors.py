"""Composite ops that reject their arguments in their own checks, in C++ or in Python."""

import contextlib

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch import nn


def zeros(*sizes, **options):
    return torch.zeros(sizes, device=DEVICE, **options)


@scenario
def attention():
    cache = torch.zeros(2, 1, 2, 9, 8, device=DEVICE)  # makes the cache
    query = torch.rand(1, 2, 3, 8, device=DEVICE, dtype=torch.bfloat16)
    F.scaled_dot_product_attention(query, key=cache[0], value=cache[1])  # attends


@scenario
def attention_under_autocast():
    with torch.autocast(DEVICE, torch.bfloat16), torch.inference_mode():
        key = zeros(1, 2, 9, 4)
        F.scaled_dot_product_attention(zeros(1, 2, 3, 8, dtype=torch.bfloat16), key, key)


@scenario
def narrow():
    zeros(4, 6).narrow(1, 5, 3)  # narrows


@scenario
def batch_norm():
    model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8)).to(DEVICE)
    try:
        model(zeros(1, 6))  # normalizes
    finally:
        zeros(3).sum()


@scenario
def lstm():
    state = torch.zeros(2, 8, 5, device=DEVICE)  # makes the state
    nn.LSTM(6, 5, 2, batch_first=True).to(DEVICE)(zeros(3, 7, 6), (state, state))  # recurs


@scenario
def gru():
    nn.GRU(6, 5, bidirectional=True).to(DEVICE)(zeros(3, 7, 4))  # has too few features


@scenario
def logits():
    F.binary_cross_entropy_with_logits(zeros(4, 1), zeros(4))  # compares


@scenario
def inner_op_raises():
    F.linear(zeros(2, 3), zeros(4, 5), zeros(4))


@scenario
def caught_then_typo():
    with contextlib.suppress(RuntimeError):
        zeros(4, 6).reshape(5, -1)
    with contextlib.suppress(ValueError):
        nn.BatchNorm1d(8).to(DEVICE)(zeros(1, 8))
    raise KeyError("typo")


@scenario
def other_error_of_the_function():
    F.binary_cross_entropy(zeros(4), zeros(4), reduction="average")


run_all()
