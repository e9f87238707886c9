"""A compiled function mutates an input and is retraced with fake tensors in the last step."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


@torch.compile(backend="aot_eager", fullgraph=True, dynamic=False)
def forward(x, weight, running):
    logits = F.dropout(x, 0.25).tanh() @ weight
    running.mul_(0.9).add_(logits.detach().mean(0))
    return logits - running


weight = torch.nn.Parameter(torch.randn(8, 3, device=device))
running = torch.zeros(3, device=device)
opt = torch.optim.SGD([weight], lr=0.05)
for step in range(4):
    opt.zero_grad()
    size = 5 if step == 3 else 6
    logits = forward(torch.randn(size, 8, device=device), weight, running)
    F.cross_entropy(logits, torch.arange(size, device=device) % 3).backward()
    if step == 3:
        F.cross_entropy(logits[:1].cpu(), fingerprint(logits, running, weight.grad))
    opt.step()
