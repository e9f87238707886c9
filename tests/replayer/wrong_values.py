"""Healthy jobs for `verify`, in which the tests plant wrong kernels.

Usage: wrong_values.py JOB[:DTYPE] DEVICE
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

DEVICE = sys.argv[2]


def train(model, loss_of):
    optimizer = torch.optim.AdamW(model.to(DEVICE).parameters())
    for _ in range(3):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()


def attention(dtype):
    def loss_of(model):
        with torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32):
            hidden = model(torch.randn(4, 12, 16, device=DEVICE))
            small = hidden[0, 0].softmax(0)
            large = (hidden @ hidden.mT).softmax(2)  # is large
            return F.dropout(large @ hidden).sum(2).topk(3).values.mean() + small[0]

    train(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), loss_of)


def convolution(dtype):
    def loss_of(model):
        with torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32):
            images = 255 * torch.rand(8, 3, 16, 16, device=DEVICE)
            return F.cross_entropy(model(images), torch.arange(8, device=DEVICE))

    stem = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)]
    train(nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten()), loss_of)


def layers():
    def loss_of(model):
        return model(torch.randn(8, 16, device=DEVICE)).square().mean()

    train(
        nn.Sequential(*(part for _ in range(40) for part in (nn.Linear(16, 16), nn.Tanh()))),
        loss_of,
    )


def wide():
    """Trains one weight of 64 MiB."""
    tokens = torch.arange(8, device=DEVICE)
    train(nn.Embedding(1 << 14, 1 << 10), lambda model: model(tokens).square().mean())


def compiled():
    @torch.compile
    def loss_of(model, x):
        hidden = model(x).t().tanh()
        return hidden.erf().sum(0)  # is lowered

    train(nn.Linear(4, 3), lambda model: loss_of(model, torch.randn(5, 4, device=DEVICE)).sum())


torch.manual_seed(0)
name, *dtype = sys.argv[1].split(":")
jobs = {job.__name__: job for job in (attention, convolution, layers, wide, compiled)}
jobs[name](*(getattr(torch, one) for one in dtype))
