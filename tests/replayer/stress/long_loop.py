"""Over 20,000 ops with no optimizer, backward or DataLoader to mark where a step ends."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

state, mix = torch.randn(4, 8, device=device), torch.randn(8, 8, device=device)
early = state.cos()
total = torch.zeros(4, 8, dtype=torch.long, device=device)
recent = total[2:]
for tick in range(3000):
    state = torch.tanh(state @ mix + torch.rand_like(state))
    total.add_(state.view(torch.int32))  # An integer sum is exact, so every tick affects it.
    recent.bitwise_xor_(tick)
F.nll_loss(state[:1, :3].log_softmax(1).cpu(), fingerprint(early, state, total))
