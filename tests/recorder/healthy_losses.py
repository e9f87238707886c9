"""Healthy jobs that compute a NaN or an inf and handle it. `record` must report none of them."""

import itertools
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


@scenario
def discarded_loss():
    def loss_of(model, x):
        empty = F.mse_loss(model(x)[:0], x[:0, :2])
        return squared(model, x) + (empty if empty.isfinite() else 0)

    train(features(), loss_of)


@scenario
def evaluation_that_replaces_its_loss():
    for (x,) in batches(features()):
        F.mse_loss(x[:0], x[:0]).nan_to_num()
        empty = F.mse_loss(x[:0], x[:0])
        torch.where(empty.isnan(), 0.0, empty)
        F.mse_loss(x, x / 0, reduction="none")


@scenario
def evaluation_that_replaces_a_value_computed_from_its_loss():
    for x, y in batches(features(), labels_with_harmless_nans(3)[:40]):
        F.cross_entropy(x, y, label_smoothing=0.1).nan_to_num()
        total = 2 * F.cross_entropy(x, y) + x.mean()
        total[total.isnan()] = 0


@scenario
def evaluation_that_leaves_out_nans_at_its_end():
    labels = labels_with_harmless_nans(3)
    losses = [F.cross_entropy(x, y) for x, y in batches(features(count=200), labels)]
    print(torch.stack(losses).nanmean().item())


@scenario
def metrics():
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
                # Some targets of this metric are NaN.
                F.mse_loss(outputs, x[:, :2].log().log()).item()
            with torch.no_grad():
                absent = x[:, 0] > 9
                masked_mean(outputs, absent[:, None]).item()
                F.mse_loss(outputs[absent], x[absent, :2]).item()


@scenario
def evaluation_that_tests_its_loss():
    for x, y in batches(features(), labels_with_harmless_nans(3, 4)[:40]):
        extra = F.cross_entropy(x, y)
        (x.mean() + (0 if extra.isnan() else extra)).item()


@scenario
def second_loader():
    unlabelled = batches(features(count=80))

    def loss_of(model, x):
        loss = F.mse_loss(model(x), x[:, :2].log().log()).detach()
        return squared(model, next(unlabelled)[0]) + loss.nan_to_num()

    train(features(), loss_of)


@scenario
def own_scaler():
    train_with_own_scaler(features(count=200))


@scenario
def own_scaler_and_one_skipped_loss():
    train_with_own_scaler(features(0, count=200), logarithm)


@scenario
def masks():
    def loss_of(model, x):
        scores = model(x).masked_fill(torch.tensor([True, False], device=DEVICE), -math.inf)
        torch.ones_like(scores.min())
        scores.min().item()
        return scores.logsumexp(1).mean()

    train(features(), loss_of)


@scenario
def one_skipped_loss():
    train_scaled(features(0), logarithm, init_scale=8.0)


@scenario
def skipped_first_and_last_loss():
    train_scaled(torch.cat([features(0)[12:], features(0)[:16]]), logarithm, init_scale=8.0)


@scenario
def many_skipped_steps():
    train_scaled(features(count=200), init_scale=2.0**40)


@scenario
def huge_finite_loss():
    scales = itertools.cycle([1, 1e30])
    train(features(), lambda model, x: squared(model, x) + next(scales))


run_all()
