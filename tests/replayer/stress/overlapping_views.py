"""Overlapping views, made before the loop, are written in place and read through each other."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

model = torch.nn.Linear(8, 3).to(device)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
base = torch.randn(48, device=device)
left, right, grid = base[4:28], base[16:40], base.view(6, 8)
as_ints = base[20:24].view(torch.int32)
twin = torch.empty(0, device=device).set_(base.untyped_storage(), 10, (12,), (2,))
del base
for step in range(4):
    opt.zero_grad()
    left.mul_(0.9)
    before = right.clone()
    right.add_(torch.randn(24, device=device))
    grid.t()[2].sub_(0.25)
    grid.diagonal().neg_()
    as_ints.bitwise_xor_(1)
    twin.tanh_()
    logits = model(grid)
    logits[:, 1:].mul_(0.5)
    if step == 3:
        F.cross_entropy(logits[:1].cpu(), fingerprint(before, left, right, twin, logits))
    F.cross_entropy(logits, torch.arange(6, device=device) % 3).backward()
    opt.step()
