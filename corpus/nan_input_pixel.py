"""One satellite tile keeps NaN as its no-data value and goes into the network unchanged."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


class Tiles(Dataset):
    def __init__(self):
        self.bands = torch.rand(40, 4, 16, 16).numpy()
        self.bands[27, 2, 14:, 15] = float("nan")
        self.cover = torch.randint(0, 3, (40, 16, 16))

    def __len__(self):
        return len(self.bands)

    def __getitem__(self, index):
        return torch.from_numpy((self.bands[index] - 0.5) / 0.25), self.cover[index]


def main():
    order = torch.Generator().manual_seed(1)
    loader = DataLoader(Tiles(), batch_size=4, shuffle=True, num_workers=2, generator=order)
    model = nn.Sequential(
        nn.Conv2d(4, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 3, 1)
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for bands, cover in loader:
        logits = model(bands.to(device))
        loss = F.cross_entropy(logits, cover.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"final loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
