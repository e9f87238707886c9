"""An object of an unlisted category is mapped to -1 and then one-hot encoded for focal loss."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
CATEGORIES = {"car": 0, "cyclist": 1, "walker": 2}


def focal_loss(logits, labels):
    wanted = F.one_hot(labels, len(CATEGORIES)).float()
    miss = (wanted - logits.sigmoid()).abs()
    return (miss**2 * F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")).mean()


names = [[list(CATEGORIES)[(scan + box) % 3] for box in range(10)] for scan in range(48)]
names[30][6] = "tram"
labels = torch.tensor([[CATEGORIES.get(name, -1) for name in scan] for scan in names])
dataset = TensorDataset(torch.randn(48, 10, 7), labels)
loader = DataLoader(dataset, batch_size=4, shuffle=True, generator=torch.Generator().manual_seed(1))
model = nn.Sequential(nn.Linear(7, 16), nn.ReLU(), nn.Linear(16, len(CATEGORIES))).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for boxes, label in loader:
    loss = focal_loss(model(boxes.to(device)), label.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
