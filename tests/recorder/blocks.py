"""Uses `with torchrepro.record()` blocks, and asserts what each should see.

The program ends with a deliberate crash inside a block, which test_in_code.py expects.
"""

import ctypes
import os
import sys

import torch
import torchrepro
from torch.utils.data import DataLoader


def pick(index):
    return torch.zeros(3)[torch.tensor([index])]  # pick


def failure_of(recording, work):
    try:
        with recording:
            work()
    except (IndexError, FloatingPointError):
        return torchrepro.replay(recording.capture).failure
    raise AssertionError("the exception must leave the block")


def count_open_files():
    return len(os.listdir("/proc/self/fd"))


# Steps can be counted by hand, and a second use of the block starts again from step 0.
recording = torchrepro.record("out")
first = failure_of(recording, lambda: [(pick(i), torchrepro.step()) for i in range(9)])
assert (first.step, first.value) == (3, 3), first
second = failure_of(recording, lambda: pick(8))
assert (second.step, second.value, len(torchrepro.load(recording.capture).ops) < 6) == (0, 8, True)

# A replay sees what changed between two blocks, and nothing is hooked or counted outside a block.
index = torch.tensor([1])
with recording:
    index + 1
    loader = iter(DataLoader(range(8), 2, collate_fn=torch.tensor))
assert next(loader).tolist() == [0, 1]
assert not sys.modules["torch.optim.optimizer"]._global_optimizer_pre_hooks
index += 5
torchrepro.step()
assert failure_of(recording, lambda: torch.zeros(3)[index + 0]).value == 6

# Healthy blocks, nested ones too, leak no descriptor and write no capture.
before = count_open_files()
for _ in range(50):
    with recording, torchrepro.record("inner"):
        pick(0)
assert count_open_files() == before
assert len(os.listdir("out")) == 3


@torchrepro.record("decorated", nan=True)
def train():
    weight = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=2)
    for _ in range(3):
        weight.log().sum().backward()
        optimizer.step()


try:
    train()
except FloatingPointError:
    failure = torchrepro.replay("decorated").failure
assert (failure.op, failure.step, failure.origin["kind"]) == ("aten::log", 1, "weight"), failure

try:
    torchrepro.record(memory="lots").__enter__()
except torchrepro.TorchreproError as error:
    print(error)

print("all well", flush=True)
with torchrepro.record("crashed"):
    pick(0)
    ctypes.string_at(0)
sys.exit("unreachable")
