"""Scaled dot-product attention with boolean, additive and causal masks on two backends."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint
from torch.nn.attention import SDPBackend, sdpa_kernel

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

project, head = torch.nn.Linear(16, 48).to(device), torch.nn.Linear(16, 3).to(device)
opt = torch.optim.AdamW([*project.parameters(), *head.parameters()], lr=0.01)
keep = (torch.arange(6) < torch.tensor([[4], [6]])).view(2, 1, 1, 6).to(device)
bias = torch.randn(6, 6, device=device) + torch.full((6, 6), -torch.inf, device=device).triu(2)
for step in range(4):
    opt.zero_grad()
    x = torch.randn(2, 6, 16, device=device)
    q, k, v = project(x).view(2, 6, 3, 2, 8).permute(2, 0, 3, 1, 4)
    padded = F.scaled_dot_product_attention(q, k, v, attn_mask=keep)
    causal = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3)
    dropped = F.scaled_dot_product_attention(q, k, v, attn_mask=bias, dropout_p=0.2)
    with sdpa_kernel(SDPBackend.MATH):
        by_math = F.scaled_dot_product_attention(q, k, v, attn_mask=bias)
    logits = head((padded + causal + dropped + by_math).mean(2).flatten(1))
    F.cross_entropy(logits, torch.arange(2, device=device)).backward()
    if step == 3:
        target = fingerprint(padded, causal, dropped, by_math, project.weight.grad)
        F.cross_entropy(logits[:1].cpu(), target)
    opt.step()
