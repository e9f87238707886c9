"""Norm layers update running statistics, a write their op schemas do not declare."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

model = torch.nn.Sequential(
    torch.nn.Conv1d(2, 4, 3),
    torch.nn.BatchNorm1d(4),
    torch.nn.Tanh(),
    torch.nn.InstanceNorm1d(4, track_running_stats=True),
    torch.nn.Flatten(),
    torch.nn.Linear(16, 3),
    torch.nn.BatchNorm1d(3, momentum=None),
).to(device)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(4):
    opt.zero_grad()
    x = torch.randn(6, 2, 6, device=device)
    logits = model.train()(x) + model(x * 2 + 1)
    F.cross_entropy(logits, torch.arange(6, device=device) % 3).backward()
    evaluated = model.eval()(x)
    if step == 3:
        F.cross_entropy(logits[:1].cpu(), fingerprint(evaluated, *model.buffers()))
    opt.step()
