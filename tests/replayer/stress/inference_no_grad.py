"""A teacher runs under inference_mode and no_grad, updating tensors without versions."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)

student = torch.nn.Linear(8, 3).to(device)
teacher = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).to(device).eval()
opt = torch.optim.SGD(student.parameters(), lr=0.05)
with torch.inference_mode():
    center = torch.randn(8, device=device)
for step in range(4):
    opt.zero_grad()
    x = torch.randn(6, 4, 8, device=device)
    with torch.no_grad():
        teacher.linear1.weight[:3].lerp_(student.weight, 0.1)
        fast = teacher(x)
    with torch.inference_mode():
        soft = F.dropout(teacher(x - center), 0.2).mean(1)
        center.mul_(0.9).add_(soft.mean(0), alpha=0.1)
        soft.contiguous().reshape(-1)[::5].zero_()
    logits = student(soft.clone() + fast[:, 0])
    if step == 3:
        with torch.inference_mode():
            F.cross_entropy(logits[:1].cpu(), fingerprint(fast, soft, center, logits))
    F.cross_entropy(logits, torch.arange(6, device=device) % 3).backward()
    opt.step()
