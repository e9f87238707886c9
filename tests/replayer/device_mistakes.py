"""Failures that only a GPU shows.

The tests have simcuda return wrong values from `argmax` and `addmm` for LARGE inputs.
"""

import torch
import torch.nn.functional as F
from scenarios import run_all, scenario
from torch import nn

SMALL, LARGE = 4, 64


def look_up(ids, rows=5):
    F.embedding(ids, torch.zeros(rows, 2, device="cuda"))


def scores(rows, columns=5):
    return torch.randn(rows, columns).cuda()


@scenario
def forgotten_mask():
    mask = torch.ones(SMALL, 5)  # left on the host
    scores(SMALL) + mask


@scenario
def forgotten_module():
    nn.Conv1d(SMALL, 2, 3)(scores(SMALL))


@scenario
def forgotten_before_an_rnn():
    nn.GRU(5, 2).cuda()(torch.zeros(SMALL, 5))


@scenario
def two_gpus():
    scores(SMALL) + scores(SMALL).to("cuda:1")


@scenario
def double_input():
    nn.Conv1d(SMALL, 2, 3, bias=False).cuda()(scores(SMALL).double())


@scenario
def numpy_of_a_gpu_tensor():
    scores(SMALL).numpy()


@scenario
def integer_product():
    scores(5).long() @ scores(5).long()


@scenario
def kept_activations():
    kept = []
    while True:
        kept.append(torch.empty(2 << 20, device="cuda"))  # kept


@scenario
def error_after_running_out():
    try:
        torch.empty(1 << 30, device="cuda")
    except torch.OutOfMemoryError:
        look_up(torch.tensor([5], device="cuda"))


@scenario
def wrong_argmax():
    best = scores(LARGE).argmax(1)  # wrong argmax
    look_up(best * 2, rows=10)


@scenario
def wrong_value_passes_a_check_first():
    best = scores(LARGE).argmax(1)  # wrong before a check
    look_up(best, rows=2000)
    look_up(best + 1, rows=6)


@scenario
def wrong_value_goes_through_the_host():
    best = scores(LARGE).argmax(1)  # wrong before a copy
    look_up((best.cpu() + 0).cuda())


@scenario
def wrong_probability():
    mixed = torch.addmm(
        torch.zeros(LARGE, 5).cuda(), scores(LARGE).sigmoid(), torch.eye(5).cuda() / 2
    )  # wrong addmm
    F.binary_cross_entropy(mixed, torch.zeros_like(mixed))


@scenario
def right_argmax_of_too_many_columns():
    look_up(scores(SMALL, 40).argmax(1))


@scenario
def from_unsaved_weights():
    weight = torch.rand(2048, 1024).cuda()
    torch.optim.SGD([weight.requires_grad_()]).step()
    for _ in range(3):
        for _ in range(20):
            weight[0].sum()
        torch.optim.SGD([weight]).step()
    for _ in range(20):
        weight.detach()
    look_up((weight @ torch.ones(1024, device="cuda")).long())


run_all()
