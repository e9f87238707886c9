"""A block switched on after warm-up adds its skip connection in place onto a ReLU output."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


class VesselNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv3d(1, 4, 3, padding=1)
        self.refine = nn.Sequential(nn.Conv3d(4, 4, 3, padding=1), nn.BatchNorm3d(4))
        self.head = nn.Conv3d(4, 1, 1)

    def forward(self, volume, refine):
        features = self.stem(volume)
        if not refine:
            return self.head(features)
        refined = self.refine(features)
        refined = F.relu(refined)
        refined += features
        return self.head(refined)


dataset = TensorDataset(torch.randn(16, 1, 8, 8, 8), (torch.rand(16, 1, 8, 8, 8) < 0.2).float())
model = VesselNet().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for step, (volume, vessels) in enumerate(DataLoader(dataset, batch_size=2, shuffle=True)):
    logits = model(volume.to(device), refine=step >= 3)
    loss = F.binary_cross_entropy_with_logits(logits, vessels.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
