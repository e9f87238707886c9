"""A custom autograd.Function works in place and has a noisy, non-analytic backward."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


class NoisyRound(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, levels):
        ctx.error = x - (x * levels).round() / levels
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.sub_(ctx.error))
        return x

    @staticmethod
    def backward(ctx, grad):
        (rounded,) = ctx.saved_tensors
        return grad * rounded.cos() + ctx.error * torch.rand_like(grad), None


body, head = torch.nn.Linear(8, 8).to(device), torch.nn.Linear(8, 3).to(device)
body.weight.register_hook(lambda grad: grad.clamp(-0.1, 0.1))
opt = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.05)
for step in range(4):
    opt.zero_grad()
    logits = head(NoisyRound.apply(body(torch.randn(6, 8, device=device)), 4))
    F.cross_entropy(logits, torch.arange(6, device=device) % 3).backward()
    if step == 3:
        F.cross_entropy(logits[:1].cpu(), fingerprint(logits, body.weight.grad, body.bias.grad))
    opt.step()
