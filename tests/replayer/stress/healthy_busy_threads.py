"""Threads that train side by side, and switch the GIL as often as Python allows.

Taking a reference to a weight may take the GIL. A recorder that did so under its own lock would
deadlock as soon as another thread waited for that lock while holding the GIL.
"""

import faulthandler
import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils.data import DataLoader, TensorDataset


def train(seed):
    generator = torch.Generator().manual_seed(seed)
    weight = torch.randn(4, 8, generator=generator, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.01)
    data = TensorDataset(torch.randn(1000, 8, generator=generator), torch.arange(1000) % 4)
    for inputs, labels in DataLoader(data, 2, generator=generator):
        optimizer.zero_grad()
        with torch.no_grad():
            weight.mul_(0.999)
        torch.nn.functional.cross_entropy(inputs @ weight.t(), labels).backward()
        optimizer.step()
    return weight.detach().numpy().tobytes()


faulthandler.dump_traceback_later(120, exit=True)
sys.setswitchinterval(1e-6)
with ThreadPoolExecutor(4) as pool:
    print("digest", hashlib.sha256(b"".join(pool.map(train, range(4)))).hexdigest())
