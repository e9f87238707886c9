"""Truncation leaves one chat with no answer tokens, so its mean loss divides 0 by 0."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

WORDS, LENGTH, WIDTH = 200, 12, 2048
model = nn.Sequential(
    nn.Embedding(WORDS, WIDTH),
    *(layer for _ in range(2) for layer in (nn.Linear(WIDTH, WIDTH), nn.GELU())),
    nn.Linear(WIDTH, WORDS),
).to(device)

prompt_lengths = torch.randint(2, 8, (32, 1))
prompt_lengths[22] = 15
in_answer = (torch.arange(LENGTH) >= prompt_lengths).float()
loader = DataLoader(TensorDataset(torch.randint(WORDS, (32, LENGTH + 1)), in_answer), batch_size=4)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
for tokens, mask in loader:
    tokens, mask = tokens.to(device), mask.to(device)
    scores = model(tokens[:, :-1]).transpose(1, 2)
    losses = F.cross_entropy(scores, tokens[:, 1:], reduction="none")
    per_chat = (losses * mask).sum(1) / mask.sum(1)
    optimizer.zero_grad()
    per_chat.mean().backward()
    optimizer.step()
print(f"final loss {per_chat.mean().item():.4f}")
