"""bfloat16 autocast with cached weight casts and a nested full-precision region."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

body, head = torch.nn.Linear(16, 16).to(device), torch.nn.Linear(16, 3).to(device)
opt = torch.optim.AdamW([*body.parameters(), *head.parameters()], lr=0.01)
kind = torch.device(device).type
for step in range(4):
    opt.zero_grad()
    x = torch.randn(6, 16, device=device)
    with torch.autocast(kind, dtype=torch.bfloat16):
        hidden = body(F.gelu(body(x)))
        with torch.autocast(kind, enabled=False):
            exact = hidden.float() @ body.weight
        logits = head(F.layer_norm(exact + hidden, (16,)))
        loss = F.cross_entropy(logits, torch.arange(6, device=device) % 3)
    loss.backward()
    if step == 3:
        with torch.autocast(kind, dtype=torch.bfloat16):
            target = fingerprint(hidden, exact, logits, loss, body.weight.grad)
            F.cross_entropy(logits[:1].cpu(), target)
    opt.step()
