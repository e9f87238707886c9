"""Jobs that produce a NaN, for `record --nan`. Where a sample is to blame, it is sample 13.

A comment with the scenario's name marks the line that produces the first NaN or inf.
"""

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BAD = 13


def features(bad_row=None):
    values = torch.rand(24, 4) + 0.5
    if bad_row is not None:
        values[BAD] = torch.tensor(bad_row)
    return values


def train(data, loss_of, model=None, every=1, **options):
    model = (model or nn.Linear(4, 2)).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), **options)
    for number, (x,) in enumerate(DataLoader(TensorDataset(data), 4), 1):
        loss_of(model, x.to(DEVICE)).backward()
        if number % every == 0:
            optimizer.step()
            optimizer.zero_grad()


@scenario
def overflow_through_inf():
    def loss(model, x):
        grown = x.exp()  # overflow_through_inf
        return model(grown / grown.sum(1, keepdim=True)).sum()

    train(features([1, 200.0, 1, 1]), loss)


@scenario
def beside_harmless_ones():
    def loss(model, x):
        harmless = (x[:, :2] - 9).log()
        harmful = x[:, 2:].sqrt()  # beside_harmless_ones
        both = torch.cat([harmless, harmful], 1) * 2
        return model(x).sum() + both[:, 2:].sum() + both[:, :2].nan_to_num().sum()

    train(features([1, 1, 1, -4.0]), loss)


@scenario
def mask_times_zero():
    def loss(model, x):
        scores = model(x).masked_fill(x[:, :2] > 5, -torch.inf).log_softmax(1)
        return (scores.exp() * scores).sum()  # mask_times_zero

    train(features([9.0, 1, 1, 1]), loss)


@scenario
def overflow_beside_a_mask():
    def loss(model, x):
        mask = torch.tensor([-torch.inf, 0, 0, 0], device=DEVICE)
        scores = x.square()  # overflow_beside_a_mask
        return model((mask + scores).softmax(1)).sum()

    train(features([1, 1, 1e30, 1]), loss)


@scenario
def where_in_backward():
    def loss(model, x):
        y = x[:, :2] * model(x).sigmoid()
        return torch.where(y > 0, y.log(), 0).sum()  # where_in_backward

    train(features([0, 1, 1, 1.0]), loss)


@scenario
def inf_in_the_batch():
    def loss(model, x):
        return model(x).square().sum()  # inf_in_the_batch

    train(features([1, torch.inf, 1, 1]), loss)


@scenario
def accumulated():
    def loss(model, x):
        return model(1 / x).sum()  # accumulated

    train(features([1, 0.0, 1, 1]), loss, every=3)


@scenario
def all_labels_ignored():
    def loss(model, x):
        labels = torch.full((4,), -100, device=DEVICE)
        return F.cross_entropy(model(x), labels)  # all_labels_ignored

    train(features(), loss)


@scenario
def last_step_of_a_foreach_optimizer():
    model = nn.Linear(4, 2).half().to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    model(torch.zeros(3, 4, device=DEVICE).half()).sum().backward()
    optimizer.step()  # last_step_of_a_foreach_optimizer


@scenario
def one_tensor_twice():
    def loss(model, x):
        return F.kl_div(model(x).log_softmax(1), x[:, :2], reduction="sum")  # one_tensor_twice

    train(features([1, -3.0, 1, 1]), loss)


@scenario
def target_too_long():
    def loss(model, x):
        scores = model(x).log_softmax(1).expand(3, 4, 2).contiguous()
        lengths = [3 if row[0] > 5 else 1 for row in x.tolist()]
        labels = torch.ones(4, 3, dtype=torch.long, device=DEVICE)
        return F.ctc_loss(scores, labels, [3] * 4, lengths)  # target_too_long

    train(features([9.0, 1, 1, 1]), loss)


@scenario
def closure():
    model = nn.Linear(4, 2).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters())
    for (x,) in DataLoader(TensorDataset(features([1, 1, 1, -1.0])), 4):
        optimizer.step(lambda x=x: model(x.to(DEVICE).log()).sum().backward())  # closure


@scenario
def no_optimizer():
    weight = torch.ones(4, device=DEVICE, requires_grad=True)
    for (x,) in DataLoader(TensorDataset(features([1, 1, 3.0, 1])), 4):
        (weight * (x.to(DEVICE) / 2).acos()).sum().backward()  # no_optimizer


@scenario
def caught_by_the_job():
    try:
        train(features([1, 1, 1, -1.0]), lambda model, x: model(x.rsqrt()).sum())  # caught_by
    except FloatingPointError:
        return


@scenario
def fused_steps_that_are_skipped():
    model = nn.Linear(4, 2)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
    for _ in range(12):
        optimizer.zero_grad()
        scaler.scale(model(features()).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert 2.0**115 < scaler.get_scale() < 2.0**127


def large():
    return nn.Sequential(nn.Linear(4, 1024), nn.Linear(1024, 1024), nn.Linear(1024, 2))


@scenario
def large_in_backward():
    def loss(model, x):
        return (model(x) * x[:, :2]).square().sum(1).sqrt().sum()  # large_in_backward

    train(features([0, 0, 1, 1.0]), loss, large())


def train_with_a_dead_unit(**options):
    model = large().to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), eps=0.0, **options)
    alive = (torch.arange(1024, device=DEVICE) != 7).float()
    model[1].weight.register_hook(lambda gradient: gradient * alive)
    for (x,) in DataLoader(TensorDataset(features()), 4):
        model(x.to(DEVICE)).sum().backward()
        optimizer.step()  # large_in_the_optimizer # large_in_a_fused_optimizer


scenario(lambda: train_with_a_dead_unit(foreach=False), "large_in_the_optimizer")
scenario(lambda: train_with_a_dead_unit(fused=True), "large_in_a_fused_optimizer")

run_all()
