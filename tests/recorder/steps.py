"""Training loops whose steps have several optimizers. Each batch has four samples.

With FAULT=label, sample 25 has a bad label. With FAULT=nan, its gradient is NaN. Both are in the
seventh iteration, which is step 6.
"""

import os

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FAULT = os.environ.get("FAULT")


def new_model():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 4)).to(DEVICE)


def losses(model, loader=True):
    inputs, labels, weights = torch.randn(40, 8), torch.arange(40) % 4, torch.ones(40)
    if FAULT == "label":
        labels[25] = 4
    if FAULT == "nan":
        weights[25] = 0
    data = TensorDataset(inputs, labels, weights)
    for batch in DataLoader(data, 4) if loader else (data[i : i + 4] for i in range(0, 40, 4)):
        x, y, weight = (tensor.to(DEVICE) for tensor in batch)
        scores = model(x)
        size = (scores.square().sum(1) * weight).sqrt().mean()  # takes the root
        yield F.cross_entropy(scores, y) + size


def halves(model):
    return [[p for p in model.parameters() if p.dim() == dim] for dim in (2, 1)]


def train(model, update, loader=True):
    for loss in losses(model, loader):
        loss.backward()
        update()
        model.zero_grad()
        loss.item()


@scenario
def one():
    model = new_model()
    train(model, torch.optim.AdamW(model.parameters()).step)


def two(loader=True, clips=False):
    model = new_model()
    matrices, others = halves(model)
    first, second = torch.optim.Muon(matrices), torch.optim.AdamW(others)

    def update():
        first.step()
        if clips:
            nn.utils.clip_grad_norm_(others, 1.0)
        second.step()

    train(model, update, loader)


scenario(two, "muon_and_adamw")
scenario(lambda: two(clips=True), "clipping_between_them")
scenario(lambda: two(loader=False, clips=True), "no_loader")


@scenario
def one_call_for_each_group():
    """Calls the optimizer once for each parameter group, as DeepSpeed's ZeRO does."""
    model = new_model()
    optimizer = torch.optim.AdamW([{"params": half} for half in halves(model)])
    groups = optimizer.param_groups

    def update():
        for group in groups:
            optimizer.param_groups = [group]
            optimizer.step()
            group["params"][0].detach().clone()

    train(model, update)


@scenario
def wrapped():
    class Averaging(torch.optim.Optimizer):
        def __init__(self, weights):
            super().__init__(weights, {})
            self.inner = torch.optim.SGD(weights, 0.1)

        def step(self):
            self.inner.step()
            self.param_groups[0]["params"][0].detach().mul_(0.99)

    model = new_model()
    train(model, Averaging(list(model.parameters())).step)


@scenario
def inside_backward():
    model = new_model()
    optimizers = {p: torch.optim.AdamW([p]) for p in model.parameters()}
    for weight in optimizers:
        weight.register_post_accumulate_grad_hook(lambda p: optimizers[p].step())
    train(model, lambda: None)


@scenario
def two_backward_passes():
    """A generator and a critic take turns, and each turn is a step."""
    model = new_model()
    optimizers = [torch.optim.SGD(half, 0.01) for half in halves(model)]
    for loss in losses(model):
        loss.backward()
        optimizers[0].step()
        model(torch.ones(1, 8, device=DEVICE)).sum().backward()
        optimizers[1].step()
        model.zero_grad()
        loss.item()


@scenario
def gradients_by_hand():
    weights = [torch.zeros(3, device=DEVICE) for _ in range(2)]
    optimizers = [torch.optim.SGD([weight], 0.1) for weight in weights]
    for step in range(10):
        bad = FAULT == "label" and step == 6
        F.nll_loss(weights[0], torch.tensor(4 if bad else 0, device=DEVICE)).item()
        for weight, optimizer in zip(weights, optimizers):
            weight.grad = torch.ones_like(weight)
            optimizer.step()


run_all()
