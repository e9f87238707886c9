"""Prints the mean number of device calls and waits that simcuda counts in a step of each job."""

import ctypes
import json
from collections import Counter

import torch
import torch.nn.functional as F
from scenarios import run_all, scenario
from torch import nn

runtime = ctypes.CDLL(None)
runtime.simcuda_counters.restype = ctypes.c_char_p
QUEUED = ("launches", "copies_to_host", "copies_to_device", "copies_on_device")


def counters():
    return Counter(json.loads(runtime.simcuda_counters()))


def count(name, make_model, make_inputs):
    def job():
        model = make_model().cuda()
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(12):
            if step == 6:
                before = counters()
            optimizer.zero_grad()
            loss = F.cross_entropy(model(make_inputs().cuda()), torch.randint(4, (8,)).cuda())
            loss.backward()
            optimizer.step()
            loss.item()
        added = counters() - before
        calls = sum(added[key] for key in QUEUED)
        print(json.dumps([name, calls / 6, added["waits"] / 6]))

    scenario(job, name)


def stack(depth, *layers):
    return lambda: nn.Sequential(*(layer() for _ in range(depth) for layer in layers))


def linear():
    return nn.Linear(4, 4)


class Shuffle(nn.Module):
    def forward(self, x):
        return x.index_select(1, torch.arange(4, device="cuda").flip(0))


def features():
    return torch.rand(8, 4)


count("small", stack(2, linear, nn.ReLU), features)
count("many_tensors", stack(60, linear, lambda: nn.BatchNorm1d(4)), features)
count("dropout", stack(12, linear, nn.Dropout), features)
count("many_indices", stack(20, linear, Shuffle), features)
run_all()
