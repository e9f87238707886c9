"""Click logs were hashed into a larger id range than the embedding tables were built for."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
ROWS = 200


class ClickModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(6, 8)
        self.history = nn.EmbeddingBag(ROWS, 8, mode="sum", sparse=True)
        self.top = nn.Linear(16, 1)

    def forward(self, dense, items, offsets):
        pooled = self.history(items, offsets)
        return self.top(torch.cat([self.dense(dense).relu(), pooled], dim=1)).squeeze(1)


def collate(rows):
    dense, bags, clicks = zip(*rows)
    offsets = torch.tensor([0] + [len(bag) for bag in bags[:-1]]).cumsum(0)
    return torch.stack(dense), torch.cat(bags), offsets, torch.tensor(clicks)


def main():
    log = [(torch.randn(6), torch.randint(0, ROWS, (1 + i % 4,)), i % 2 * 1.0) for i in range(128)]
    log[75][1][1] = 1377
    # Python 3.14's default, forkserver, cannot pass so many tensors to a worker.
    loader = DataLoader(log, 16, collate_fn=collate, num_workers=2, multiprocessing_context="fork")
    model = ClickModel().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in loader:
        dense, items, offsets, clicks = (part.to(device) for part in batch)
        loss = F.binary_cross_entropy_with_logits(model(dense, items, offsets), clicks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"final loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
