"""Failures whose weights, labels or datasets do not fit in the journal under a small --memory."""

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch.utils.data import DataLoader, TensorDataset


@scenario
def large_weights():
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(10))).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters())
    labels = torch.tensor([0, 1, 2, 3, 4, 1024])
    for inputs, label in DataLoader(TensorDataset(torch.rand(6, 1024), labels), 2):
        F.cross_entropy(model(inputs.to(DEVICE)), label.to(DEVICE)).backward()
        optimizer.step()


@scenario
def large_computed_labels():
    labels = torch.randint(3, (4, 512, 512), device=DEVICE)
    labels[2, 7, 9] = 255
    F.cross_entropy(torch.rand(4, 3, 512, 512, device=DEVICE), labels)


@scenario
def view_of_a_large_dataset():
    tokens = torch.empty(16, 1 << 24, dtype=torch.long)  # 2 GiB, of which few pages are touched.
    batch = tokens[:, 1_000_000:1_000_035]
    batch.fill_(1)[5, 6] = 9
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    for _ in range(2):
        optimizer.step()
        for _ in range(20):
            torch.ones(1)
    F.embedding(batch.to(DEVICE), torch.zeros(4, 2, device=DEVICE))


run_all()
