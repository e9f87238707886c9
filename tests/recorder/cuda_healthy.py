"""Healthy jobs that the recorder's own use of CUDA could break. Each prints one result line."""

import torch
import torch.nn.functional as F
from scenarios import run_all, scenario
from torch import nn


@scenario
def audited_memory_pool():
    """The `cudagraphs` backend fails if its memory pool holds a block that it does not know."""
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 3)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loss_of = torch.compile(lambda ids: F.cross_entropy(model(ids), ids % 3), backend="cudagraphs")
    for _ in range(4):
        optimizer.zero_grad()
        loss = loss_of(torch.randint(9, (5,)).cuda())
        loss.backward()
        optimizer.step()
    print(f"audited_memory_pool {loss.item():.4f}")


@scenario
def work_during_graph_capture():
    """Saving these checked operands would pin new journal segments, or reduce them on the GPU.

    Either could invalidate the CUDA graph that another stream is capturing.
    """
    rows, other = torch.zeros(3, device="cuda"), torch.cuda.Stream()
    indices = [torch.randint(3, (400_000,), device="cuda") for _ in range(6)]
    count = torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        count.add_(1)
        with torch.cuda.stream(other):
            for index in indices:
                rows.index_fill_(0, index, 1)
    graph.replay()
    print(f"work_during_graph_capture {count.item()}")


@scenario
def step_in_a_cuda_graph():
    model = nn.Linear(4, 3).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    inputs, labels = torch.rand(5, 4).cuda(), torch.randint(3, (5,)).cuda()

    def step():
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()
    for _ in range(3):
        graph.replay()
    print(f"step_in_a_cuda_graph {loss.item():.4f}")


@scenario
def expanded_index():
    index = torch.randint(10, (600_000, 1), device="cuda").expand(-1, 16)
    ones = torch.ones(1, 1, device="cuda").expand_as(index)
    torch.zeros(10, 16, device="cuda").scatter_add_(0, index, ones)
    print(f"expanded_index {torch.cuda.max_memory_allocated() >> 20} MiB")


run_all()
