"""A stray folder in the training directory becomes a fourth class for a three-class model."""

import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


def write_images(root):
    for name, count in [("beech", 10), ("maple", 10), ("oak", 11), ("unsorted", 1)]:
        (root / name).mkdir(parents=True, exist_ok=True)
        for i in range(count):
            transforms.ToPILImage()(torch.rand(3, 32, 32)).save(root / name / f"{i:02}.png")


def train(root):
    dataset = datasets.ImageFolder(root, transforms.ToTensor())
    order = torch.Generator().manual_seed(2)
    loader = DataLoader(dataset, batch_size=4, shuffle=True, num_workers=2, generator=order)
    model = models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=3).to(device)
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    running = 0.0
    for images, labels in loader:
        images, labels = images.to(device), labels.to(device)
        optimizer.zero_grad()
        outputs = model(images)
        loss = criterion(outputs, labels)
        running += loss.item() * len(images)  # waits for the device
        loss.backward()
        optimizer.step()
    print(f"final loss {running / len(dataset):.4f}")


if __name__ == "__main__":
    write_images(Path("train"))
    train(Path("train"))
