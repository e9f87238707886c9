"""An LSTM with dropout runs on packed and padded sequences, carrying state across steps."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

lstm = torch.nn.LSTM(4, 6, num_layers=2, dropout=0.25, bidirectional=True).to(device)
head = torch.nn.Linear(12, 3).to(device)
opt = torch.optim.Adam([*lstm.parameters(), *head.parameters()], lr=0.01)
state = None
for step in range(4):
    opt.zero_grad()
    x, lengths = torch.randn(7, 5, 4, device=device), torch.randint(1, 8, (5,))
    packed, state = lstm(pack_padded_sequence(x, lengths, enforce_sorted=False), state)
    padded, _ = pad_packed_sequence(packed, total_length=7)
    dense, _ = lstm(x)  # On CPU this takes the oneDNN kernel, which has an opaque workspace.
    logits = head(padded.sum(0) + dense[-1])
    F.cross_entropy(logits, torch.arange(5, device=device) % 3).backward()
    state = tuple(s.detach() for s in state)
    if step == 3:
        grads = [p.grad for p in lstm.parameters()]
        F.cross_entropy(logits[:1].cpu(), fingerprint(padded, dense, *state, *grads))
    opt.step()
