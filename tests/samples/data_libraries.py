"""Datasets of torchvision, Hugging Face and PyTorch Geometric, with bad samples 13 and 22.

The image folders have only one bad sample, which is 13.
"""

from pathlib import Path

import datasets
import torch
import torch.nn.functional as F
import torch_geometric
from PIL import Image
from scenarios import DEVICE, run_all, scenario
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder

SIZE, BAD = 24, (13, 22)


def train(loader, model, loss):
    optimizer = torch.optim.SGD(model.to(DEVICE).parameters())
    for batch in loader:
        loss(model, batch).backward()
        optimizer.step()


def classify(loader, inputs=0, labels=1):
    def loss(model, batch):
        return F.cross_entropy(model(batch[inputs].to(DEVICE).flatten(1)), batch[labels].to(DEVICE))

    train(loader, nn.Linear(12, 2), loss)


def image_folder(root, counts):
    for name, count in counts.items():
        Path(root, name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            Image.new("RGB", (2, 2)).save(f"{root}/{name}/{number:02}.png")
    return ImageFolder(root, transforms.ToTensor())


@scenario
def images():
    classify(DataLoader(image_folder("one", {"ash": 6, "elm": 7, "tmp": 1}), 4, num_workers=1))


@scenario
def images_joined():
    valid = image_folder("two", {"ash": 3, "elm": 3})
    stray = image_folder("three", {"ash": 6, "elm": 7, "tmp": 1})
    classify(DataLoader(ConcatDataset([valid, Subset(stray, [0, 13, 1])]), 4))


def reviews():
    rows = [
        {"text": f"review {index}", "x": [0.5] * 12, "label": 2 if index in BAD else index % 2}
        for index in range(SIZE)
    ]
    names = datasets.ClassLabel(names=["bad", "good", "unrated"])
    table = datasets.Dataset.from_list(rows)
    return datasets.Dataset.from_list(
        rows, features=datasets.Features(table.features | {"label": names})
    )


@scenario
def table():
    classify(DataLoader(reviews().with_format("torch", columns=["x", "label"]), 4), "x", "label")


@scenario
def streamed_table():
    classify(DataLoader(reviews().to_iterable_dataset().with_format("torch"), 4), "x", "label")


def rings(shift):
    for index in range(SIZE):
        nodes = 4 + index % 3
        edges = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
        edges += shift if index in BAD else 0
        yield torch_geometric.data.Data(torch.rand(nodes, 3), edges, name=f"ring {index}")


def propagate(graphs):
    def loss(model, batch):
        batch = batch.to(DEVICE)
        return model(batch.x, batch.edge_index).sum()

    loader = torch_geometric.loader.DataLoader(list(graphs), 4)
    train(loader, torch_geometric.nn.GCNConv(3, 2), loss)


@scenario
def graphs():
    propagate(rings(shift=100))


run_all()
