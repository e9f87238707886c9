"""The job catches several errors, such as a bad target and a partial write, before it fails."""

import contextlib

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

torch.manual_seed(0)

model, table = torch.nn.Linear(8, 3), torch.randn(6, 8)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(4):
    opt.zero_grad()
    x = torch.randn(6, 8)
    with contextlib.suppress(RuntimeError):
        x = x @ torch.randn(5, 5)
    with contextlib.suppress(IndexError):
        F.cross_entropy(model(x), torch.full((6,), 77))
    with contextlib.suppress(IndexError, RuntimeError):
        # Rows 0 and 2 are written before the kernel meets the bad index.
        table.index_add_(0, torch.tensor([0, 2, 99]), x[:3])
    with contextlib.suppress(IndexError, RuntimeError):
        table[5].scatter_(0, torch.tensor([1, 3, 99]), x[3])
    try:
        factor = torch.linalg.cholesky(-torch.eye(8))
    except torch.linalg.LinAlgError:
        factor = torch.rand(8, 8)
    logits = model((x + table) @ factor)
    if step == 3:
        F.cross_entropy(logits[:1], fingerprint(table, logits))
    F.cross_entropy(logits, torch.arange(6) % 3).backward()
    opt.step()
