"""A pooled thread and a fresh thread draw random numbers and write to shared tensors."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


def augment():
    shared.mul_(0.5).add_(torch.randn_like(shared))
    return shared.tanh()


model, shared = torch.nn.Linear(8, 3).to(device), torch.randn(6, 8, device=device)
opt = torch.optim.SGD(model.parameters(), lr=0.05)
with ThreadPoolExecutor(1) as pool:
    for step in range(4):
        opt.zero_grad()
        before = shared + torch.rand_like(shared)
        augmented = pool.submit(augment).result()
        logits = model(before + augmented + shared * torch.rand_like(shared))
        loss = F.cross_entropy(logits, torch.arange(6, device=device) % 3)
        worker = threading.Thread(target=loss.backward)
        worker.start()
        worker.join()
        if step == 3:
            F.cross_entropy(logits[:1].cpu(), fingerprint(shared, logits, model.weight.grad))
        opt.step()
