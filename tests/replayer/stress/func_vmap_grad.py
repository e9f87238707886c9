"""Per-sample gradients from vmap and grad, with per-sample dropout and a forward-mode jvp."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint
from torch.func import functional_call, grad, jvp, vmap

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


def sample_loss(params, x, label):
    return F.cross_entropy(functional_call(model, params, (x[None],)), label[None])


model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 3))
opt = torch.optim.SGD(model.to(device).parameters(), lr=0.05)
per_sample = vmap(grad(sample_loss), in_dims=(None, 0, 0), randomness="different")
for step in range(4):
    x, labels = torch.randn(6, 8, device=device), torch.arange(6, device=device) % 3
    params = {name: p.detach() for name, p in model.named_parameters()}
    grads = per_sample(params, x, labels)
    logits, tangent = jvp(
        lambda v, params=params: functional_call(model, params, (v,)) * v[:, :3], (x,), (-x,)
    )
    for name, p in model.named_parameters():
        p.grad = grads[name].clamp(-0.5, 0.5).mean(0)
    if step == 3:
        F.cross_entropy(logits[:1].cpu(), fingerprint(tangent, *grads.values()))
    opt.step()
