"""Tensors change contents, storage and size through .data, set_ and resize_."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

model = torch.nn.Linear(8, 3).to(device)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
history, cursor = torch.randn(4, device=device), torch.empty(0, device=device)
first, pool = history[:4], torch.randn(64, device=device)
a, b, shard = (torch.randn(8, device=device) for _ in range(3))
for step in range(4):
    opt.zero_grad()
    old = model.weight * first.sum()
    model.weight.data.clamp_(-0.3, 0.3)
    model.bias.data = model.bias.data * 0.5 + a[:3]
    a.data, b.data = b.data, a.data
    size = len(history)
    history.resize_(size * 4)[size:].normal_()
    first.add_(1)
    cursor.set_(pool.untyped_storage(), step + 1, (4, 8), (9, 1)).mul_(0.9)
    saved = shard + a
    shard.untyped_storage().resize_(0)
    shard.untyped_storage().resize_(32)
    shard.copy_(saved)
    logits = model(cursor + shard - b)
    if step == 3:
        F.cross_entropy(logits[:1].cpu(), fingerprint(old, history, pool, a, b, logits))
    F.cross_entropy(logits, torch.arange(4, device=device) % 3).backward()
    opt.step()
