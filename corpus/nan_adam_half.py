"""Adam's default eps rounds to 0 in a float16 model, so a zero gradient divides 0 by 0."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

items = torch.randint(0, 50, (128,))
ratings = 1 + 4 * torch.rand(128, 1)
loader = DataLoader(TensorDataset(items, ratings), batch_size=16, shuffle=True)
model = nn.Sequential(nn.Embedding(50, 4), nn.Linear(4, 1)).half().to(device)
model[0].requires_grad_(False)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for step, (item, rating) in enumerate(loader):
    if step == 4:  # warm-up of the head is over, so the embeddings train too
        model[0].requires_grad_(True)
    loss = F.mse_loss(model(item.to(device)).float(), rating.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final loss {loss.item():.4f}")
