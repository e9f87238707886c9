"""Memory shared with numpy, in both directions, is changed from numpy between two ops."""

import numpy as np
import torch
import torch.nn.functional as F
from fingerprint import fingerprint

torch.manual_seed(0)

model = torch.nn.Linear(8, 3)
opt = torch.optim.SGD(model.parameters(), lr=0.01)
rng = np.random.default_rng(0)
array = rng.standard_normal((4, 8), dtype=np.float32)
borrowed, owned = torch.from_numpy(array), torch.randn(4, 8)
exported = owned.numpy()
for step in range(4):
    opt.zero_grad()
    first = borrowed * owned
    array[1:3] = rng.standard_normal((2, 8), dtype=np.float32)
    exported[2, 5] += 0.5
    second = borrowed + owned
    owned.mul_(0.9)
    exported[0] += exported[3]  # Sees the write above only while the memory is still shared.
    fresh = second.tanh()
    fresh.numpy()[:, 0] = step
    logits = model(first + fresh + owned)
    array *= 0.5
    if step == 3:
        F.cross_entropy(logits[:1], fingerprint(first, second, fresh, borrowed, logits))
    F.cross_entropy(logits, torch.arange(4) % 3).backward()
    opt.step()
