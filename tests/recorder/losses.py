"""Jobs whose loss stops being finite, which `record` must report without `--nan`.

Where a sample is to blame, it is sample 13.
"""

import math

import torch
import torch.nn.functional as F
from loss_helpers import (
    batches,
    features,
    labels_with_harmless_nans,
    logarithm,
    squared,
    train,
    train_scaled,
    train_with_own_scaler,
)
from scenarios import DEVICE, run_all, scenario
from torch import nn


def root(model, x):
    return model(x).square().sum(1).sqrt().mean()  # takes the root


def normalized():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2), nn.BatchNorm1d(2))


def classify(data, labels):
    model = nn.Linear(4, 2).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for x, y in batches(data, labels):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()


def evaluate(labels):
    total = 0
    for x, y in batches(features(count=200), labels):
        total += F.cross_entropy(x, y).item()


def large():
    """The forward pass decays the weights that it has used, so no pause can run it again."""
    model = nn.Sequential(nn.Linear(4, 2048), nn.Linear(2048, 2048), nn.Linear(2048, 2))

    def decay(layer, *_):
        layer.weight.data.mul_(0.999)

    for layer in model:
        layer.register_forward_hook(decay)
    return model


@scenario
def forward():
    train(features(0, count=4000), logarithm)


@scenario
def first_step():
    train(features(0)[12:], logarithm)


@scenario
def last_step():
    train(features(0)[:16], logarithm)


@scenario
def backward_while_accumulating():
    train(features(0), root, nn.Linear(4, 2, bias=False), every=3)


@scenario
def first_batch_of_an_accumulated_step():
    train(features(0, count=200), logarithm, every=3)


@scenario
def in_the_optimizer():
    model = nn.Linear(4, 2).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), eps=0.0, foreach=False)
    train(features() * torch.tensor([1, 1, 1, 0]), model=model, optimizer=optimizer)


@scenario
def no_optimizer():
    weight = torch.ones(4, device=DEVICE, requires_grad=True)
    for (x,) in batches(features(0)):
        logarithm(weight.mul, x).backward()


@scenario
def evaluation():
    labels = torch.zeros(20, dtype=torch.long)
    labels[13] = -100
    with torch.no_grad():
        for x, y in batches(features(count=20), labels, size=1):
            F.cross_entropy(x, y)  # evaluates


@scenario
def first_batch_of_an_evaluation():
    for x, y in batches(features(count=2), torch.tensor([-100, -100]), size=1):
        F.cross_entropy(x, y)  # has nothing to compare with


@scenario
def evaluation_of_a_sum():
    labels = torch.zeros(20, dtype=torch.long)
    labels[13] = -100
    for x, y in batches(features(count=20), labels, size=1):
        F.cross_entropy(x, y, reduction="sum") / (y >= 0).sum()  # divides


@scenario
def evaluation_by_the_training_loss():
    model = train(features(), logarithm)
    with torch.no_grad():
        for (x,) in batches(features(0)):
            logarithm(model, x)


@scenario
def skipped_by_the_job():
    model = normalized().to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for (x,) in batches(features(0)):
        loss = logarithm(model, x)
        if loss.isfinite():
            loss.backward()
            optimizer.step()


@scenario
def statistics_alone():
    model = normalized().to(DEVICE)
    with torch.no_grad():
        for (x,) in batches(features(0)):
            model(x.log())  # only normalizes


@scenario
def statistics_in_a_skipped_step():
    train_scaled(features(0), logarithm, normalized(), init_scale=8.0)


@scenario
def every_gradient_skipped():
    train_scaled(torch.zeros(200, 4), root, nn.Linear(4, 2, bias=False))


@scenario
def every_loss_skipped():
    data = features(count=80)
    data[13:] = 0
    data[14:16] = 1
    train_scaled(data, logarithm, init_scale=8.0)


@scenario
def stops_by_itself():
    def checked(model, x):
        loss = logarithm(model, x)
        if not math.isfinite(loss.item()):
            raise ValueError("the loss is bad")
        return loss

    train(features(0), checked)


@scenario
def fails_later():
    train(features(0), logarithm)
    raise KeyError("typo")


@scenario
def evaluation_and_then_training():
    evaluation()
    forward()


@scenario
def diverges():
    model = nn.Linear(4, 2).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [20], 1e4)
    for (x,) in batches(features(count=200)):
        optimizer.zero_grad()
        squared(model, x).backward()
        optimizer.step()
        schedule.step()


@scenario
def scaled_history():
    data = features(count=200)
    data[120:] = 0
    model = nn.Linear(4, 2)
    train_scaled(
        data, lambda m, x: 3 + 0 * logarithm(m, x), model, init_scale=4.0, growth_interval=5
    )


@scenario
def harmless_again_and_again():
    classify(features(count=200), labels_with_harmless_nans(*range(1, 48, 2)))


@scenario
def harmless_and_then_lasting():
    data = features(count=200)
    data[133] = math.nan
    classify(data, labels_with_harmless_nans(*range(1, 30, 2)))


@scenario
def explicit_initial_gradient():
    model = nn.Linear(4, 2).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for (x,) in batches(features(0)):
        logarithm(model, x).backward(torch.tensor(-1.0, device=DEVICE))
        optimizer.step()


@scenario
def lasting_under_own_scaler():
    data = features(count=200)
    data[120:] = 0
    data[121:124] = 1
    train_with_own_scaler(data, logarithm)


@scenario
def loss_with_a_weight():
    train(features(0)[:16], lambda model, x: 256 * logarithm(model, x))


@scenario
def evaluation_that_sums_its_losses():
    labels = torch.zeros(20, dtype=torch.long)
    labels[13] = -100
    total = 0
    for x, y in batches(features(count=20), labels, size=1):
        total += F.cross_entropy(x, y, label_smoothing=0.1)  # adds up
    print(total / 20)


@scenario
def evaluation_without_a_loader():
    model = train(features())
    with torch.no_grad():
        F.mse_loss(model(features(0).to(DEVICE).log()), torch.zeros(40, 2, device=DEVICE))


@scenario
def harmless_in_a_warm_up_and_then_lasting():
    classify(features(), labels_with_harmless_nans(1, 9)[:40])
    train(features(0, count=200), logarithm)


@scenario
def harmless_evaluation_and_then_lasting():
    for bad_batches in ([3], [3], range(20, 50)):
        evaluate(labels_with_harmless_nans(*bad_batches))


@scenario
def evaluation_that_keeps_its_best_loss():
    loss = F.mse_loss(features(0).to(DEVICE).log(), features().to(DEVICE))  # may be the best
    best = torch.where(loss < 9, loss, 9)
    print(loss.item(), best.item())


@scenario
def weight_that_looks_like_a_scale():
    model = nn.Linear(4, 2).to(DEVICE, torch.float16)
    train(features(0)[:20], lambda model, x: 256 * logarithm(model, x.half()), model)


@scenario
def large_model():
    train(features(0), logarithm, large())


@scenario
def large_model_and_bad_batch():
    train(features(math.nan), model=large())


@scenario
def large_normalized_model_and_bad_batch():
    train(features(math.nan), model=nn.Sequential(*large(), nn.BatchNorm1d(2)))


@scenario
def large_normalized_model():
    model = nn.Sequential(*large(), nn.BatchNorm1d(2))
    train(features(0), lambda model, x: model(x.log()).square().mean(), model)


run_all()
