"""A valid int32 slot times the row length passes 2**31, so a gather reads before its pool."""

import sys

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = sys.argv[-1] if len(sys.argv) > 1 else "cuda"
torch.manual_seed(0)
SLOTS, STATE, BLOCK = 16640, 131072, 4096


@triton.jit
def fetch_state_kernel(pool, slots, out, STATE: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    slot = tl.load(slots + row)
    tl.store(out + row * STATE + columns, tl.load(pool + (slot * STATE + columns)))


class SessionModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(32, 64), nn.GELU())
        self.recall = nn.Linear(64, 64)
        self.head = nn.Linear(64, 5)

    def forward(self, events, slots, pool):
        hidden = self.encode(events)
        state = pool.new_empty(len(slots), STATE)
        fetch_state_kernel[(len(slots), STATE // BLOCK)](  # culprit
            pool, slots, state, STATE, BLOCK
        )
        memory = self.recall(state.view(len(slots), -1, 64).mean(1))
        return self.head(torch.relu(hidden + memory))


def main():
    events, labels = torch.randn(32, 32), torch.randint(0, 5, (32,))
    slots = torch.randint(0, 16000, (32,), dtype=torch.int32)
    slots[21] = 16400
    model = SessionModel().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    pool = torch.zeros(SLOTS, STATE, device=device)
    for step, (event, slot, label) in enumerate(
        DataLoader(TensorDataset(events, slots, labels), batch_size=4)
    ):
        event, slot, label = event.to(device), slot.to(device), label.to(device)
        loss = F.cross_entropy(model(event, slot, pool), label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.4f}", flush=True)


if __name__ == "__main__":
    main()
