"""The second data shard stores its labels as booleans, which cross entropy does not accept."""

import sys

import torch
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


def shard(size, label_dtype):
    images = torch.randn(size, 3, 12, 12)
    known = torch.rand(size, 2)
    return TensorDataset(images, known, (torch.rand(size) > 0.5).to(label_dtype))


dataset = ConcatDataset([shard(32, torch.long), shard(16, torch.bool)])
loader = DataLoader(dataset, batch_size=8)
backbone = nn.Sequential(
    nn.Conv2d(3, 8, 3),
    nn.BatchNorm2d(8),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(8, 4),
).to(device)
combine = nn.Linear(4 + 2, 2).to(device)
criterion = nn.CrossEntropyLoss()
optimizer = torch.optim.Adam([*backbone.parameters(), *combine.parameters()], lr=1e-3)
for images, known, target in loader:
    images, known, target = images.to(device), known.to(device), target.to(device)
    optimizer.zero_grad()
    scores = combine(torch.cat([backbone(images), known], dim=1))
    loss = criterion(scores, target)
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
