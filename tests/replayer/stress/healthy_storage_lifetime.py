"""Dropped tensors are freed at once, addresses stay put and peak memory is flat over 300 steps."""

import gc
import hashlib
import weakref

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef


def peak_mib():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


torch.manual_seed(0)
model = torch.nn.Linear(1024, 3)
opt = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
address, digest = model.weight.data_ptr(), hashlib.sha256()
gc.disable()
for step in range(300):
    array = np.full((256, 1024), step / 300, dtype=np.float32)
    x = torch.from_numpy(array) + torch.rand(256, 1024)
    hidden = x.tanh()
    loss = model(hidden).square().mean() / 100
    loss.backward()
    digest.update(repr((loss.item(), model.weight._version, hidden._version)).encode())
    objects = {"array": weakref.ref(array), "x": weakref.ref(x), "hidden": weakref.ref(hidden)}
    storages = {"x": StorageWeakRef(x.untyped_storage())}
    storages["hidden"] = StorageWeakRef(hidden.untyped_storage())
    del array, x, hidden, loss
    alive = [name for name, ref in objects.items() if ref() is not None]
    alive += [f"{name} storage" for name, ref in storages.items() if not ref.expired()]
    assert not alive, f"step {step}: still alive: {alive}"
    opt.step()
    grad = weakref.ref(model.weight.grad)
    opt.zero_grad()
    assert grad() is None, f"step {step}: the gradient outlived zero_grad"
    assert model.weight.data_ptr() == address, f"step {step}: the weight moved"
    if step == 50:
        warm = peak_mib()
assert peak_mib() - warm < 32, f"peak memory grew by {peak_mib() - warm:.0f} MiB"
print("digest", digest.hexdigest())
