"""Losses that stop being finite, with no flag. Where a sample is to blame, it is sample 13.

A scenario whose name starts with `sound` must get no capture.
"""

import itertools
import math

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def features(bad=None, count=40):
    values = torch.rand(count, 4) + 0.5
    if bad is not None:
        values[13] = bad
    return values


def batches(*fields, size=4):
    for batch in DataLoader(TensorDataset(*fields), size):
        yield [tensor.to(DEVICE) for tensor in batch]


def squared(model, x):
    return model(x).square().mean()


def train(data, loss_of=squared, model=None, every=1, optimizer=None):
    model = (model or nn.Linear(4, 2)).to(DEVICE)
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.01)
    for number, (x,) in enumerate(batches(data), 1):
        loss_of(model, x).backward()
        if number % every == 0:
            optimizer.step()  # steps
            optimizer.zero_grad()
    return model


def train_scaled(data, loss_of=squared, model=None, **options):
    model = (model or nn.Linear(4, 2)).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    scaler = torch.amp.GradScaler(DEVICE, **options)
    for (x,) in batches(data):
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.float16):
            loss = loss_of(model, x)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()


def logarithm(model, x):
    return squared(model, x.log())  # takes the log


def root(model, x):
    return model(x).square().sum(1).sqrt().mean()  # takes the root


def normalized():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2), nn.BatchNorm1d(2))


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


def labels_with_harmless_nans(*batches_without_labels):
    """A batch with no labels has a loss of 0/0 and gradients of 0, so the training goes on."""
    labels = torch.arange(200) % 2
    for batch in batches_without_labels:
        labels[4 * batch : 4 * batch + 4] = -100
    return labels


def classify(data, labels):
    model = nn.Linear(4, 2).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for x, y in batches(data, labels):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()


@scenario
def harmless_again_and_again():
    classify(features(count=200), labels_with_harmless_nans(*range(1, 48, 2)))


@scenario
def harmless_and_then_lasting():
    data = features(count=200)
    data[133] = math.nan
    classify(data, labels_with_harmless_nans(*range(1, 30, 2)))


@scenario
def own_first_gradient():
    model = nn.Linear(4, 2).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for (x,) in batches(features(0)):
        logarithm(model, x).backward(torch.tensor(-1.0, device=DEVICE))
        optimizer.step()


def train_with_own_scaler(data, loss_of=squared):
    """As DeepSpeed does it: in float16, with a Python number, and without torch's ops for that."""
    model = nn.Linear(4, 2).to(DEVICE, torch.float16)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    scale = 2.0**24
    for (x,) in batches(data):
        optimizer.zero_grad()
        ((loss_of(model, x.half()) + 8) * scale / 2).backward()
        if all(weight.grad.isfinite().all() for weight in model.parameters()):
            for weight in model.parameters():
                weight.grad /= scale
            optimizer.step()
        else:
            scale /= 2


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


def evaluate(labels):
    total = 0
    for x, y in batches(features(count=200), labels):
        total += F.cross_entropy(x, y).item()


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


def large():
    return nn.Sequential(nn.Linear(4, 2048), nn.Linear(2048, 2048), nn.Linear(2048, 2))


@scenario
def large_model():
    train(features(0), logarithm, large())


@scenario
def large_model_and_bad_batch():
    train(features(math.nan), model=large())


@scenario
def sound_with_a_discarded_loss():
    def loss_of(model, x):
        empty = F.mse_loss(model(x)[:0], x[:0, :2])
        return squared(model, x) + (empty if empty.isfinite() else 0)

    train(features(), loss_of)


@scenario
def sound_evaluation_that_replaces_its_loss():
    for (x,) in batches(features()):
        F.mse_loss(x[:0], x[:0]).nan_to_num()
        empty = F.mse_loss(x[:0], x[:0])
        torch.where(empty.isnan(), 0.0, empty)
        F.mse_loss(x, x / 0, reduction="none")


@scenario
def sound_evaluation_that_replaces_what_it_makes_of_its_loss():
    for x, y in batches(features(), labels_with_harmless_nans(3)[:40]):
        F.cross_entropy(x, y, label_smoothing=0.1).nan_to_num()
        total = 2 * F.cross_entropy(x, y) + x.mean()
        total[total.isnan()] = 0


@scenario
def sound_evaluation_that_leaves_out_nans_at_its_end():
    labels = labels_with_harmless_nans(3)
    losses = [F.cross_entropy(x, y) for x, y in batches(features(count=200), labels)]
    print(torch.stack(losses).nanmean().item())


@scenario
def sound_with_metrics():
    def masked_mean(values, mask):
        return (values * mask).sum() / mask.sum()

    model = nn.Linear(4, 2).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for training in (True, False):
        for (x,) in batches(features()):
            with torch.set_grad_enabled(training):
                outputs = model(x)
                loss = masked_mean(outputs.square(), x[:, :2] > 0)
            if training:
                loss.backward()
                optimizer.step()
                [0.9 * weight.detach() + 0.1 * weight for weight in model.parameters()]
                F.mse_loss(outputs, x[:, :2].log().log()).item()  # Some readings are missing.
            with torch.no_grad():
                absent = x[:, 0] > 9
                masked_mean(outputs, absent[:, None]).item()
                F.mse_loss(outputs[absent], x[absent, :2]).item()


@scenario
def sound_evaluation_that_tests_its_loss():
    for x, y in batches(features(), labels_with_harmless_nans(3, 4)[:40]):
        extra = F.cross_entropy(x, y)
        (x.mean() + (0 if extra.isnan() else extra)).item()


@scenario
def sound_with_a_second_loader():
    unlabelled = batches(features(count=80))

    def loss_of(model, x):
        loss = F.mse_loss(model(x), x[:, :2].log().log()).detach()
        return squared(model, next(unlabelled)[0]) + loss.nan_to_num()

    train(features(), loss_of)


@scenario
def sound_with_own_scaler():
    train_with_own_scaler(features(count=200))


@scenario
def sound_with_own_scaler_and_one_skipped_loss():
    train_with_own_scaler(features(0, count=200), logarithm)


@scenario
def sound_with_masks():
    def loss_of(model, x):
        scores = model(x).masked_fill(torch.tensor([True, False], device=DEVICE), -math.inf)
        torch.ones_like(scores.min())
        scores.min().item()
        return scores.logsumexp(1).mean()

    train(features(), loss_of)


@scenario
def sound_with_one_skipped_loss():
    train_scaled(features(0), logarithm, init_scale=8.0)


@scenario
def sound_with_a_skipped_first_and_last_loss():
    train_scaled(torch.cat([features(0)[12:], features(0)[:16]]), logarithm, init_scale=8.0)


@scenario
def sound_after_many_skips():
    train_scaled(features(count=200), init_scale=2.0**40)


@scenario
def sound_with_a_huge_finite_loss():
    scales = itertools.cycle([1, 1e30])
    train(features(), lambda model, x: squared(model, x) + next(scales))


run_all()
