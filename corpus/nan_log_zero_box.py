"""One ground-truth box has zero width, and the box encoding takes the logarithm of it."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
ANCHOR = 16.0


def encode(boxes):
    centre = (boxes[:, :2] + boxes[:, 2:]) / 2
    size = boxes[:, 2:] - boxes[:, :2]
    log_size = torch.log(size / ANCHOR)
    return torch.cat([centre / ANCHOR - 1, log_size], dim=1)


corners = 12 * torch.rand(64, 2)
boxes = torch.cat([corners, corners + 4 + 16 * torch.rand(64, 2)], dim=1)
boxes[29, 2] = boxes[29, 0]
dataset = TensorDataset(torch.rand(64, 3, 32, 32), boxes)
loader = DataLoader(dataset, batch_size=8, shuffle=True, generator=torch.Generator().manual_seed(1))
model = nn.Sequential(
    nn.Conv2d(3, 8, 4, stride=4), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 8 * 8, 4)
).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
for _epoch in range(2):
    for images, box in loader:
        loss = F.mse_loss(model(images.to(device)), encode(box.to(device)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"final loss {loss.item():.4f}")
