"""Custom ops defined in Python: one made of tensor ops, one mutating its input via numpy."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


@torch.library.custom_op("stress::jitter", mutates_args=())
def jitter(x: torch.Tensor, amount: float) -> torch.Tensor:
    return x + amount * torch.rand_like(x)


@torch.library.custom_op("stress::blend_", mutates_args=("state",))
def blend_(state: torch.Tensor, x: torch.Tensor) -> None:
    state.numpy()[:] = 0.5 * state.numpy() + x.numpy().cumsum(1)


jitter.register_autograd(lambda ctx, grad: (grad * 1.25, None))
model, state = torch.nn.Linear(8, 3).to(device), torch.randn(6, 3)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(4):
    opt.zero_grad()
    logits = jitter(model(torch.randn(6, 8, device=device)), 0.1)
    shifted = logits + state.to(device)
    blend_(state, logits.detach().cpu())
    F.cross_entropy(shifted, torch.randint(3, (6,), device=device)).backward()
    if step == 3:
        F.cross_entropy(logits[:1].cpu(), fingerprint(shifted, state.to(device), model.weight.grad))
    opt.step()
