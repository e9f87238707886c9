"""A small training loop for the test programs. In `bad_step`, one label is 37, for 5 classes."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def train(steps=4, bad_step=None, device="cpu", after_forward=lambda step: None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 5)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(steps):
        inputs, labels = torch.randn(6, 8), torch.arange(6) % 5
        if step == bad_step:
            labels[4] = 37
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device))  # culprit
        after_forward(step)
        loss.backward()
        optimizer.step()
    return loss.item()


@torch.no_grad()
def evaluate():
    """Runs enough batches and bytes to reuse the journal's memory several times."""
    model = nn.Sequential(*[nn.Linear(256, 256) for _ in range(8)])
    for (inputs,) in DataLoader(TensorDataset(torch.randn(160, 256)), batch_size=8):
        model(inputs).abs().mean().item()
