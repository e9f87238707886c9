"""The data, loss functions and training loops that losses.py and healthy_losses.py share."""

import torch
from scenarios import DEVICE
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def features(bad=None, count=40):
    """Returns positive samples. If `bad` is given, sample 13 is filled with it."""
    values = torch.rand(count, 4) + 0.5
    if bad is not None:
        values[13] = bad
    return values


def batches(*fields, size=4):
    for batch in DataLoader(TensorDataset(*fields), size):
        yield [tensor.to(DEVICE) for tensor in batch]


def squared(model, x):
    return model(x).square().mean()


def logarithm(model, x):
    return squared(model, x.log())  # takes the log


def train(data, loss_of=squared, model=None, every=1, optimizer=None):
    """Trains for one epoch, with an optimizer step after every `every` batches."""
    model = (model or nn.Linear(4, 2)).to(DEVICE)
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.01)
    for number, (x,) in enumerate(batches(data), 1):
        loss_of(model, x).backward()
        if number % every == 0:
            optimizer.step()  # steps
            optimizer.zero_grad()
    return model


def train_scaled(data, loss_of=squared, model=None, **options):
    """Trains for one epoch in float16, with a GradScaler that takes the options."""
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


def train_with_own_scaler(data, loss_of=squared):
    """Scales the loss as DeepSpeed does: in float16, by a Python number, without GradScaler."""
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


def labels_with_harmless_nans(*batches_without_labels):
    """Returns labels that are all ignored in the given batches.

    Such a batch has a loss of 0/0 and gradients of 0, so the training continues unharmed.
    """
    labels = torch.arange(200) % 2
    for batch in batches_without_labels:
        labels[4 * batch : 4 * batch + 4] = -100
    return labels
