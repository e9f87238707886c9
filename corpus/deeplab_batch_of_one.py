"""Without drop_last the final batch has one image, too few for BatchNorm after global pooling."""

import sys

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

photos = torch.rand(7, 3, 32, 32)
cracks = (torch.rand(7, 1, 32, 32) < 0.1).float()
loader = DataLoader(TensorDataset(photos, cracks), batch_size=2, shuffle=True)
model = deeplabv3_mobilenet_v3_large(weights=None, weights_backbone=None, num_classes=1)
model.backbone.requires_grad_(False)
model.to(device).train()
optimizer = torch.optim.SGD(model.classifier.parameters(), lr=1e-3)
for epoch in range(2):
    for photo, crack in loader:
        logits = model(photo.to(device))["out"]
        loss = F.binary_cross_entropy_with_logits(logits, crack.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch} loss {loss.item():.4f}")
