"""A healthy model split over two devices. SIMCUDA_BROKEN can make only the second one fail."""

import torch
from torch import nn

torch.manual_seed(0)
first, second = "cuda:0", "cuda:1"
front, back = nn.Conv3d(1, 2, 3).to(first), nn.Conv3d(2, 2, 3).to(second)
lstm = nn.LSTM(8, 1024, batch_first=True).to(first)  # 16 MiB of weights
optimizer = torch.optim.SGD([*front.parameters(), *back.parameters(), *lstm.parameters()], lr=0.1)
# This call ends the window that made the weights, so that a replay cannot compute them.
optimizer.step()
for step in range(3):
    features = back(front(torch.randn(2, 1, 6, 6, 6).to(first)).relu().to(second))
    loss = lstm(features.flatten(2).to(first))[0].square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.6f}")
