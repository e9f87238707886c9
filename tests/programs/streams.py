"""What only a real GPU can show: side streams, and graph capture."""

import torch
from scenarios import run_all, scenario


def bad_index():
    return torch.randint(5, 6, (1,), device="cuda")


@scenario
def side_stream():
    table = torch.zeros(3, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        table[bad_index()]
    torch.cuda.synchronize()


@scenario
def after_a_graph():
    table, index = torch.rand(3, device="cuda"), torch.tensor([1], device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        picked = table[index] + torch.rand(1, device="cuda").floor()
    graph.replay()
    assert picked.item() == table[1].item()
    table[bad_index()]


run_all()
