"""Failures inside CUDA graphs. Where there is a DataLoader, sample 13 is the bad one."""

import torch
import torch.nn.functional as F
import torchrepro
from scenarios import run_all, scenario
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def on_device(*values):
    return torch.tensor(values, device="cuda")


def make_graph(function, warm_up=True):
    """Captures a function in a CUDA graph. Returns the graph and the function's result."""
    if warm_up:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            function()
        torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()
    return graph, result


def feed(graph, static, bad):
    values = torch.arange(24) % 3
    values[13] = bad
    for (batch,) in DataLoader(TensorDataset(values), 4):
        static.copy_(batch)
        graph.replay()  # launches
        torch.cuda.synchronize()


@scenario
def serving():
    table, ids = nn.Embedding(5, 2).cuda().requires_grad_(False), on_device(0, 0, 0, 0)
    graph, _ = make_graph(lambda: table(ids[:, None] + 1).sum())  # looks up
    feed(graph, ids, 8)


@scenario
def whole_training_step():
    layer, labels = nn.Linear(2, 3).cuda(), on_device(0, 0, 0, 0)
    optimizer = torch.optim.SGD(layer.parameters())
    points = torch.rand(4, 2, device="cuda")

    def step():
        optimizer.zero_grad()
        F.cross_entropy(layer(points), labels).backward()  # scores
        optimizer.step()

    graph, _ = make_graph(step)
    feed(graph, labels, 7)


@scenario
def position_runs_past_the_cache():
    cache, position = torch.zeros(5, device="cuda"), on_device(0)

    def decode():
        cache[position] = cache.sum()  # stores
        position.add_(1)

    graph, _ = make_graph(decode)
    for _ in range(5):
        graph.replay()


@scenario
def two_graphs():
    table, ids = torch.zeros(5, device="cuda"), on_device(1)
    first, doubled = make_graph(lambda: ids * 2)
    first.replay()
    second, _ = make_graph(lambda: table[doubled])
    ids.fill_(4)
    first.replay()
    second.replay()


@scenario
def valid_at_each_launch():
    table, ids = torch.zeros(5, device="cuda"), on_device(9)
    graph, _ = make_graph(lambda: table[ids], warm_up=False)
    ids.fill_(1)
    graph.replay()
    ids.fill_(9)
    raise KeyError("typo")


@scenario
def host_scalar():
    table, ids, shift = torch.zeros(5, device="cuda"), on_device(1), torch.tensor(1)
    graph, moved = make_graph(lambda: ids + shift)
    shift.fill_(2)  # The graph keeps the old value.
    graph.replay()
    table[moved + 4]


@scenario
def graph_made_while_not_recording():
    count = on_device(1)
    graph = torch.cuda.CUDAGraph()
    torchrepro._native.pause()
    with torch.cuda.graph(graph):
        count.add_(4)
    torchrepro._native.resume()
    count.sum()
    graph.replay()
    torch.zeros(3, device="cuda")[count + 0]


run_all()
