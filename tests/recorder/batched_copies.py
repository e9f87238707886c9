"""Jobs that fail in step 9, on an index that depends on storages which the batched copy saves.

Each job prints its name and that index before it fails.
"""

import sys

import torch
import torch.nn.functional as F
from scenarios import run_all, scenario
from torch import nn

LAST = 9


def die_on(values):
    """Fails on an out-of-range index that changes with every bit of the values."""
    index = (values.detach().flatten().view(torch.int32).long().sum() % 1_000_003 + 10).view(1)
    print(sys.argv[0], index.item(), flush=True)
    torch.zeros(3, device="cuda")[index].item()


def train(model, before_step=lambda step: None, steps=LAST + 1):
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=0.1)
    for step in range(steps):
        before_step(step)
        optimizer.zero_grad()
        scores = model(torch.rand(8, 4).cuda())
        if step == LAST:
            die_on(scores)
        F.cross_entropy(scores, torch.randint(4, (8,)).cuda()).backward()
        optimizer.step()


def layers(count, *more):
    made = (layer for _ in range(count) for layer in (nn.Linear(4, 4), *(one() for one in more)))
    return nn.Sequential(*made).cuda()


@scenario
def many_weights():
    train(layers(12, lambda: nn.BatchNorm1d(4)))


@scenario
def frozen_weights():
    model = layers(12, nn.Tanh)
    model[:-2].requires_grad_(False)
    train(model)


@scenario
def dropout():
    train(layers(12, lambda: nn.Dropout(0.1)))


@scenario
def constants_after_dropout():
    model, mask = layers(12, lambda: nn.Dropout(0.1)), torch.rand(16, 16).cuda()
    model[-2].register_forward_pre_hook(lambda _, inputs: inputs[0] * mask[:8, :4])
    train(model)


@scenario
def many_constants():
    model = layers(40)
    for layer in model:
        scale = torch.rand(4).cuda() + 0.5
        layer.register_forward_pre_hook(lambda _, inputs, scale=scale: inputs[0] * scale)
    train(model)


@scenario
def second_model():
    train(layers(12), steps=5)
    train(layers(12))


@scenario
def after_a_large_model():
    large = nn.Sequential(nn.Linear(4, 4096), nn.Linear(4096, 4096), nn.Linear(4096, 4)).cuda()
    for _ in torch.utils.data.DataLoader(range(4)):
        large(torch.rand(1, 4).cuda())
    train(layers(12))


@scenario
def value_read_with_item():
    """The step reads a scalar with `item()`, which saves it, and then computes with it."""
    model, shift = layers(6), torch.rand(()).cuda()
    model[4].register_forward_pre_hook(lambda _, inputs: inputs[0] * shift.item() + shift)
    train(model)


@scenario
def weight_changed_in_the_step():
    model = layers(6)

    def clip(layer, _):
        layer.weight.data.clamp_(-0.1, 0.1)

    model[4].register_forward_pre_hook(clip)
    train(model)


@scenario
def buffer_filled_by_an_unrecorded_write():
    """Fills a workspace in each step through an alias, as an extension's kernel might."""
    model, workspace = layers(6), torch.zeros(4).cuda()
    alias = torch.from_dlpack(workspace)

    def shift(_, inputs):
        alias.copy_(torch.rand(4))
        return inputs[0] + workspace

    model[4].register_forward_pre_hook(shift)
    train(model)


@scenario
def weights_freed():
    model = layers(8)

    def shrink(step):
        if step == LAST:
            del model[2]
            torch.cuda.empty_cache()

    train(model, shrink)


run_all()
