"""The default generator is drawn from, reseeded, forked and rewound within one step."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Dropout(0.4), torch.nn.Linear(16, 3))
opt = torch.optim.SGD(model.to(device).parameters(), lr=0.01)
for step in range(4):
    opt.zero_grad()
    cached = torch.randn(3, device=device)  # On CPU this uses the normal left from the last step.
    logits = model(torch.randn(6, 8, device=device))
    torch.manual_seed(100 + step)
    reseeded = F.dropout(torch.rand(20, device=device), 0.5)
    torch.manual_seed(100 + step)
    repeated = torch.rand(20, device=device)
    with torch.random.fork_rng(devices=[]):
        forked = torch.randperm(9).to(device)
    state = torch.get_rng_state()
    torch.rand(5)
    torch.set_rng_state(state)
    rewound = torch.randn(5).to(device)
    if step == 3:
        target = fingerprint(cached, logits, reseeded, repeated, forked, rewound)
        F.cross_entropy(logits[:1].cpu(), target)
    F.cross_entropy(logits, torch.randint(3, (6,), device=device)).backward()
    opt.step()
