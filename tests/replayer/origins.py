"""Bad values with different origins. Where samples are to blame, their indices end in 3."""

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 2)
        self.table = nn.Embedding(3, 2)

    def forward(self, tokens):
        return self.embed(tokens) + self.table(torch.arange(tokens.shape[1], device=DEVICE))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoders = nn.ModuleList([Encoder(), Encoder()])

    def forward(self, tokens):
        return self.encoders[0](tokens * 0) + self.encoders[1](tokens)  # both encoders


def batches(values, size=4):
    return (batch[0].to(DEVICE) for batch in DataLoader(TensorDataset(values), size))


def features(*outliers):
    values = torch.rand(24, 6)
    values[list(outliers)] = 50
    return values


@scenario
def added_token():
    model = Net().to(DEVICE)
    tokens = torch.ones(24, 3, dtype=torch.long)
    tokens[13, 2] = 4
    for batch in batches(tokens):
        model(batch + 1)  # shifted


@scenario
def long_sequence():
    model = Net().to(DEVICE)
    model(torch.ones(2, 4, dtype=torch.long, device=DEVICE))


@scenario
def from_a_weight():
    spread = nn.Parameter(torch.tensor([1.0, 0.25], device=DEVICE))
    optimizer = torch.optim.SGD([spread], lr=0.1)
    for _ in range(9):
        for _ in range(20):
            spread.sum().backward()
            optimizer.zero_grad()
        torch.poisson(spread)
        spread.sum().backward()
        optimizer.step()


def bucket(batch):
    sums = batch @ torch.ones(6, 2, device=DEVICE)
    return F.embedding(sums.long(), torch.zeros(7, 1, device=DEVICE))


@scenario
def mixed_within_a_row():
    for batch in batches(features(13)):
        bucket(batch)


@scenario
def two_samples():
    for batch in batches(features(3, 13), size=16):
        bucket(batch)


@scenario
def mixed_across_rows():
    for batch in batches(features(13)):
        bucket(batch.flip(0).cumsum(0) / 4)


@scenario
def no_sample_matters():
    for batch in batches(features()):
        bucket(batch + 9)


@scenario
def two_samples_together():
    values = torch.rand(24, 6) / 100
    values[[13, 14]] = 0.7
    for batch in batches(values):
        bucket(batch.sum(0))


@scenario
def nan_before_a_check():
    for batch in batches(features(13)):
        F.binary_cross_entropy((1 - batch).sqrt(), torch.zeros_like(batch))  # root


@scenario
def error_in_the_loader():
    def collate(samples):
        return torch.tensor([1 // (sample - 5) for sample in samples])

    for batch in DataLoader(range(8), 4, collate_fn=collate):
        batch.to(DEVICE).float().sum()


run_all()
