"""Uncertain edge pixels are labelled 2 and given zero weight, but BCE still rejects them."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


def balanced_edge_loss(probability, edges):
    share = (edges == 1).float().mean()
    weight = torch.where(edges == 1, 1 - share, share) * (edges != 2)
    return F.binary_cross_entropy(probability, edges, weight=weight)


edges = (torch.rand(36, 1, 16, 16) < 0.1).float()
edges[13, 0, 5:8, 10] = 2
dataset = TensorDataset(torch.rand(36, 3, 16, 16), edges)
loader = DataLoader(dataset, batch_size=3, shuffle=True, generator=torch.Generator().manual_seed(1))
model = nn.Sequential(
    nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 1, 3, padding=1), nn.Sigmoid()
).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for images, target in loader:
    loss = balanced_edge_loss(model(images.to(device)), target.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
