"""Tied weights accumulate gradients over four micro-batches. One pair shares only a storage."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

embed = torch.nn.Embedding(12, 8).to(device)
decode = torch.nn.Linear(8, 12, bias=False).to(device)
decode.weight = embed.weight
head = torch.nn.Parameter(embed.weight.detach()[2:5])
opt = torch.optim.SGD([embed.weight, head], lr=0.01, momentum=0.9, foreach=False)
for step in range(4):
    opt.zero_grad(set_to_none=False)
    with torch.no_grad():
        head.mul_(0.99)
    partial = []
    for _micro in range(4):
        tokens = torch.randperm(12, device=device)[:5]
        hidden = embed(tokens).tanh()
        logits = F.linear(hidden, head)
        loss = F.cross_entropy(decode(hidden), tokens) + F.cross_entropy(logits, tokens % 3)
        (loss / 4).backward()
        partial.append(embed.weight.grad.clone())
    if step == 3:
        F.cross_entropy(logits[:1].cpu(), fingerprint(*partial, head.grad, decode.weight))
    opt.step()
