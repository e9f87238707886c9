"""Foreach and fused optimizers mutate tensor lists; their results are read after the step."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

model = torch.nn.Sequential(*(torch.nn.Linear(8, n) for n in (8, 8, 8, 3))).to(device)
params = list(model.parameters())
average = [p.detach().clone() for p in params]
optimizers = [
    torch.optim.Adam(params[0:2], lr=0.01, foreach=True),
    torch.optim.AdamW(params[2:4], lr=0.01, amsgrad=True, fused=True),
    torch.optim.SGD(params[4:6], lr=0.01, momentum=0.9, fused=True),
    torch.optim.RMSprop(params[6:8], lr=0.01, momentum=0.5, foreach=True),
]
for step in range(4):
    model.zero_grad(set_to_none=False)
    logits = model(torch.randn(6, 8, device=device))
    F.cross_entropy(logits, torch.arange(6, device=device) % 3).backward()
    torch.nn.utils.clip_grad_norm_(params, 0.1, foreach=True)
    for opt in optimizers:
        opt.step()
    with torch.no_grad():
        torch._foreach_lerp_(average, params, 0.1)
    if step == 3:
        state = [t.to(device) for o in optimizers for s in o.state.values() for t in s.values()]
        F.cross_entropy(logits[:1].cpu(), fingerprint(*params, *average, *state))
