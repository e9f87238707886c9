"""Failures that involve CUDA streams, CUDA graphs, pinned memory, cuDNN or mixed precision.

Each scenario indexes a table of 3 rows with 5, unless its name says otherwise.
"""

import os
import signal

import torch
import torch.nn.functional as F
from scenarios import run_all, scenario
from torch import nn


def table():
    return torch.zeros(3, device="cuda")


def five():
    return torch.randint(5, 6, (1,), device="cuda")


def new_window():
    """Starts a step with enough ops that its capture leaves out the previous step."""
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    torch.cuda.synchronize()
    for _ in range(20):
        torch.ones(1)


@scenario
def side_stream():
    rows = table()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        rows[five()]
    torch.cuda.synchronize()


@scenario
def reraised_as_another_error():
    try:
        table()[five()].item()
    except RuntimeError:
        raise ValueError("the step failed") from None


@scenario
def after_a_graph():
    rows, index = torch.rand(3, device="cuda"), torch.tensor([1], device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        picked = rows[index] + torch.rand(1, device="cuda").floor()
    graph.replay()
    assert picked.item() == rows[1].item()
    rows[five()]


@scenario
def placeholder_that_no_kernel_read():
    rows, index = table(), torch.tensor([-9], device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        rows[index]
    rows[five()]


@scenario
def written_by_each_launch():
    count = torch.zeros(1, dtype=torch.long, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled = count.add_(1) * 2
    for _ in range(2):
        graph.replay()
        table()[doubled + count - 1]  # 2, and then 5


@scenario
def wrong_shape_in_a_graph():
    rows = table()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        (rows * 2).dot(rows[:2])


def offload(between):
    parked = torch.zeros(1, dtype=torch.long, pin_memory=True)
    parked.copy_(torch.full((1,), 4, device="cuda"), non_blocking=True)
    between()
    table()[parked.to("cuda", non_blocking=True) + 1]


scenario(lambda: offload(lambda: None), "offloaded")
scenario(lambda: offload(new_window), "offloaded_a_step_before")


@scenario
def index_on_the_host():
    index = five().to("cpu", non_blocking=True)
    new_window()
    table()[index]


def after_the_launch_budget_is_spent(index_of):
    """Uses up each step's budget of extra launches on other indices, before the last lookup."""
    for step in range(8):
        new_window()
        for _ in range(12):
            table()[torch.arange(2, device="cuda")]
        table()[index_of(5 if step == 7 else 1)]


@scenario
def after_many_indices():
    """The index is computed from floats, so only a saved copy gives its exact value."""
    after_the_launch_budget_is_spent(
        lambda value: (torch.zeros(1, device="cuda").cos() * value).long()
    )


@scenario
def computed_from_integers():
    after_the_launch_budget_is_spent(lambda value: torch.arange(1, device="cuda") + value)


@scenario
def flattened_lstm():
    lstm = nn.LSTM(3, 4, num_layers=3).cuda()
    for step in range(6):
        new_window()
        lstm.flatten_parameters()
        states = lstm(torch.ones(2, 1, 3).cuda())[0]
        table()[(states.abs().sum() > 0).long().view(1) * (5 if step == 5 else 0)]


@scenario
def mixed_precision():
    model, scaler = nn.Linear(4, 3).cuda(), torch.amp.GradScaler()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for label in (0, 1, 2, 0, 5):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            loss = F.cross_entropy(model(torch.ones(1, 4).cuda()), torch.tensor([label]).cuda())
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()


def too_large_to_copy(sizes, position, view):
    """Passes the 5 to `gather` in a view of a tensor that is too large for any budget."""
    whole = torch.randint(3, sizes, device="cuda")
    whole[position] = 5
    index = view(whole)
    try:
        torch.zeros(3, *index.shape[1:], device="cuda").gather(0, index).sum().item()
    finally:
        os.kill(os.getpid(), signal.SIGKILL)  # The collector cannot read the tensor afterwards.


for name, *case in [
    ("expanded", (600_000, 1), (4321, 0), lambda whole: whole.expand(-1, 4)),
    ("transposed", (900, 700), (11, 22), lambda whole: whole.t()),
    ("with_gaps", (40, 900, 30), (7, 800, 9), lambda whole: whole[:, 1:, ::3]),
]:
    scenario(lambda case=case: too_large_to_copy(*case), name)


run_all()
