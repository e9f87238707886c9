"""The box head has 12 outputs, but one image has a few regions annotated as class 12."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
IMAGES, REGIONS, CLASSES = 16, 256, 12


class BoxHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(24, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU())
        self.classify = nn.Linear(32, CLASSES)
        self.regress = nn.Linear(32, 4)

    def forward(self, pooled):
        hidden = self.trunk(pooled)
        return self.classify(hidden), self.regress(hidden)


def detection_loss(logits, deltas, labels, boxes):
    class_loss = F.cross_entropy(logits, labels)
    positive = labels > 0
    box_loss = F.smooth_l1_loss(deltas[positive], boxes[positive], reduction="sum")
    return class_loss + box_loss / len(labels)


labels = torch.randint(1, CLASSES, (IMAGES, REGIONS)) * (torch.rand(IMAGES, REGIONS) < 0.05)
labels[11, [6, 20, 51, 66, 252]] = 12
dataset = TensorDataset(torch.randn(IMAGES, REGIONS, 24), labels, torch.randn(IMAGES, REGIONS, 4))
model = BoxHead().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
for batch in DataLoader(dataset, batch_size=2):
    pooled, label, boxes = (part.flatten(0, 1).to(device) for part in batch)
    loss = detection_loss(*model(pooled), label, boxes)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
