"""One mask marks object borders with 255, and the loss was not given ignore_index=255."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)
CLASSES = 21


class Scenes(Dataset):
    def __init__(self, size=48):
        self.images = torch.rand(size, 3, 24, 24)
        self.masks = torch.randint(0, CLASSES, (size, 24, 24), dtype=torch.uint8)
        self.masks[17, 9, 4:15] = 255

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.images[index], self.masks[index].long()


def main():
    order = torch.Generator().manual_seed(1)
    loader = DataLoader(Scenes(), batch_size=4, shuffle=True, num_workers=2, generator=order)
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.ConvTranspose2d(8, CLASSES, 2, stride=2),
    ).to(device)
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for images, masks in loader:
        logits = model(images.to(device))
        loss = criterion(logits, masks.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"final loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
