"""One pair holds the same item twice, and the square root of distance 0 has no gradient."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


def contrastive_loss(left, right, same, margin=1.0):
    squared = (left - right).square().sum(1)
    distance = squared.sqrt()
    apart = (margin - distance).clamp(min=0).square()
    return (same * squared + (1 - same) * apart).mean()


first, second = torch.randn(96, 12), torch.randn(96, 12)
same = torch.randint(0, 2, (96,)).float()
second[58], same[58] = first[58], 1.0
dataset = TensorDataset(first, second, same)
loader = DataLoader(dataset, batch_size=8, shuffle=True, generator=torch.Generator().manual_seed(1))
model = nn.Sequential(nn.Linear(12, 24), nn.PReLU(), nn.Linear(24, 4)).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for _epoch in range(2):
    for batch in loader:
        a, b, label = (part.to(device) for part in batch)
        loss = contrastive_loss(model(a), model(b), label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"final loss {loss.item():.4f}")
