"""Jobs whose kernels bypass the dispatcher: Inductor's on the CPU, and Triton's interpreter."""

import json
import os
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader, TensorDataset


def train(tokens, labels):
    model = torch.compile(nn.Sequential(nn.Embedding(5, 3), nn.Tanh()))
    optimizer = torch.optim.SGD(model.parameters())
    for x, y in DataLoader(TensorDataset(tokens, labels), 4):
        optimizer.zero_grad()
        scores = model(x)  # region
        loss = F.cross_entropy(scores, y)  # loss
        loss.backward()
        optimizer.step()
    counts = [counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())]
    print(json.dumps([*counts, loss.item(), *model.state_dict()]))


def numbers(bad=None):
    values = torch.arange(24) % 3
    values[13] = bad or 1
    return values


def overwritten():
    index = torch.arange(4) % 2
    index.sum()
    torch.compile(lambda x: x.add_(1))(index)
    torch.zeros(8)[index + 6]


def by_triton():
    os.environ["TRITON_INTERPRET"] = "1"
    import triton
    import triton.language as tl

    @triton.jit
    def put(pointer):
        tl.store(pointer, 2)

    index = torch.arange(4) % 2
    index.sum()
    put[(1,)](index)
    torch.zeros(8)[index + 6]


torch.manual_seed(0)
{
    "healthy": lambda: train(numbers(), numbers()),
    "bad_token": lambda: train(numbers(9), numbers()),
    "bad_label": lambda: train(numbers(), numbers(9)),
    "overwritten": overwritten,
    "by_triton": by_triton,
}[sys.argv[1]]()
