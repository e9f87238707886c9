"""Batches augmented in two workers arrive in shared memory and are changed in place."""

import sys

import torch
import torch.nn.functional as F
from fingerprint import fingerprint

device = sys.argv[1] if len(sys.argv) > 1 else "cpu"
torch.manual_seed(0)


class Noisy(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        x, label = super().__getitem__(index)
        return {"x": x + 0.1 * torch.randn(8), "label": label}


if __name__ == "__main__":
    dataset = Noisy(torch.randn(48, 8), torch.arange(48) % 3)
    loader = torch.utils.data.DataLoader(dataset, batch_size=6, shuffle=True, num_workers=2)
    model = torch.nn.Linear(8, 3).to(device)
    opt = torch.optim.SGD(model.parameters(), lr=0.05)
    previous = torch.zeros(6, 8, device=device)
    for step, batch in enumerate(loader):
        opt.zero_grad()
        x = batch["x"].to(device)
        x.sub_(x.mean(0)).mul_(1.5)
        logits = model(x + previous.mul_(0.25))
        if step == 3:
            F.cross_entropy(logits[:1].cpu(), fingerprint(x, previous, logits))
        F.cross_entropy(logits, batch["label"].to(device)).backward()
        opt.step()
        previous = x
