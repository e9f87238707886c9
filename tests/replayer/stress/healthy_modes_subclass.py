"""A wrapper subclass, a dispatch mode and the profiler each see exactly the script's own ops."""

import collections
import hashlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class Boxed(torch.Tensor):
    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        seen.append(f"boxed {func}")
        args, kwargs = tree_map_only(Boxed, lambda t: t.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, Boxed, func(*args, **kwargs))


class Log(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        seen.append(f"mode {func} {[type(arg).__name__ for arg in args]}")
        return func(*args, **(kwargs or {}))


torch.manual_seed(0)
model, seen = torch.nn.Linear(8, 3), []
opt = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
for context in (Log(), profiler, Log()):
    with context:
        for _step in range(2):
            opt.zero_grad()
            x = (Boxed(torch.randn(6, 8)).tanh() * 2).inner
            model(x).square().mean().backward()
            opt.step()
counts = collections.Counter(e.name for e in profiler.events() if e.name.startswith("aten::"))
assert counts["aten::addmm"] == 2, counts
for name, part in (("weights", model.weight.tolist()), ("modes", seen), ("profile", counts)):
    print(name, hashlib.sha256(repr(part).encode()).hexdigest()[:16])
print("digest", hashlib.sha256(repr((model.weight.tolist(), seen, counts)).encode()).hexdigest())
