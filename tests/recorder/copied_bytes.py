"""Prints the bytes that simcuda copies to the host in steady steps of large and small models."""

import ctypes
import json
import sys

import torch
import torch.nn.functional as F
from scenarios import run_all, scenario
from torch import nn
from torch.utils.data import DataLoader

runtime = ctypes.CDLL(None)
runtime.simcuda_counters.restype = ctypes.c_char_p
FIRST_STEADY_STEP = 3


def bytes_to_host():
    return json.loads(runtime.simcuda_counters()).get("bytes_to_host", 0)


def make_model(rows):
    """Has as many BatchNorm buffers as ResNet-50. The table is frozen, so steps are short."""
    table = nn.Embedding.from_pretrained(torch.rand(16, 16).repeat(rows // 16, 1))
    blocks = [nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16, eps=0.1)) for _ in range(53)]
    return nn.Sequential(table, *blocks).cuda()


def large_model():
    return make_model(1 << 21)  # 128 MiB, which is the most that a step of any length may copy.


def small_model():
    return make_model(16)


def inputs():
    return torch.arange(8).cuda()


def train(model, batches=1, before_step=lambda: None):
    optimizer = torch.optim.Adam(model[1:].parameters())
    copied = []
    for _ in range(7):
        before_step()
        before = bytes_to_host()
        for _ in DataLoader(range(batches)):
            F.cross_entropy(model(inputs()), inputs()).backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        copied.append((bytes_to_host() - before) / batches)
    return {
        "name": sys.argv[0],
        "copied": copied[FIRST_STEADY_STEP:],
        "weights": sum(weight.nbytes for weight in model.parameters()),
        "statistics": sum(buffer.nbytes for buffer in model.buffers()),
    }


def evaluate(function):
    with torch.no_grad():
        for _ in DataLoader(range(2)):
            function()


@scenario
def large():
    print(json.dumps(train(large_model())))


@scenario
def large_with_accumulation():
    print(json.dumps(train(large_model(), batches=2)))


@scenario
def large_with_a_part_run_alone():
    model = large_model()

    def run_part():
        evaluate(lambda: model[-8:](torch.rand(2, 16).cuda()))

    print(json.dumps(train(model, before_step=run_part)))


@scenario
def small():
    print(json.dumps(train(small_model())))


@scenario
def small_after_large():
    first = large_model()
    train(first)
    print(json.dumps(train(small_model())))


@scenario
def small_evaluated_by_large():
    model, judge = small_model(), large_model()[0]

    def score():
        evaluate(lambda: judge(inputs()) * model(inputs()))

    print(json.dumps(train(model, before_step=score)))


run_all()
