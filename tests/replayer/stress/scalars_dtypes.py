"""Empty and 0-dim tensors, Python scalars and a default dtype that changes mid-step."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

torch.set_default_dtype(torch.float64)
model = torch.nn.Linear(8, 3).to(device)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
counts, nothing = torch.arange(1, 7, device=device), torch.empty(0, 8, device=device)
zero_dim = torch.tensor(0.1)
for step in range(4):
    opt.zero_grad()
    x = torch.cat([nothing, torch.randn(6, 8, device=device)]) + nothing.sum(0)
    wide = [counts / 7, counts.sqrt(), counts * 0.1, torch.full((2,), 0.3, device=device)]
    torch.set_default_dtype(torch.float32)
    # A Python float and a 0-dim double promote an integer tensor differently.
    narrow = [counts / 7, counts * 0.1, counts * zero_dim, x.half() * 0.1, x.float() * zero_dim]
    torch.set_default_dtype(torch.float64)
    flags = counts > 3
    edge = [flags + True, flags + 1, flags + 1.0, counts + (2**53 + 1), counts.byte() * 100]
    edge += [x * -0.0, x.clamp(max=float("inf")), x.sum().float() * 0.1, x[x > 99].prod()]
    logits = model(x)
    if step == 3:
        F.cross_entropy(logits[:1].cpu(), fingerprint(*wide, *narrow, *edge, logits))
    F.cross_entropy(logits, counts % 3).backward()
    opt.step()
