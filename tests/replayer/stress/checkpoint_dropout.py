"""Both kinds of activation checkpointing rewind the RNG to redo dropout during backward."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint
from torch.utils.checkpoint import checkpoint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


def block():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.3), torch.nn.Tanh())


model = torch.nn.ModuleList([block(), block(), block(), torch.nn.Linear(8, 3)]).to(device)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(4):
    opt.zero_grad()
    hidden = model[0](torch.randn(6, 8, device=device))
    hidden = checkpoint(model[1], hidden, use_reentrant=True)
    hidden = checkpoint(model[2], hidden, use_reentrant=False)
    logits = model[3](F.dropout(hidden, 0.2))
    F.cross_entropy(logits, torch.arange(6, device=device) % 3).backward()
    after = torch.rand(4, device=device)
    if step == 3:
        F.cross_entropy(logits[:1].cpu(), fingerprint(after, *(p.grad for p in model.parameters())))
    opt.step()
