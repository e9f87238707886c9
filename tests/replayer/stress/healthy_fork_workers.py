"""Forked DataLoader workers run ops, survive a bad sample and see the parent's shared writes."""

import hashlib

import torch
import torch.nn.functional as F


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return len(features)

    def __getitem__(self, index):
        try:
            x = features[index] @ (mix if index % 7 else mix[:5])
        except RuntimeError:
            x = features[index]
        visits[index] += 1
        return x * strength + 0.1 * torch.randn(8), index % 3


torch.manual_seed(0)
features, mix = torch.randn(24, 8), torch.randn(8, 8)
strength, visits = torch.ones(()).share_memory_(), torch.zeros(24).share_memory_()
model = torch.nn.Linear(8, 3)
opt = torch.optim.Adam(model.parameters(), lr=0.01)
digest = hashlib.sha256()
for persistent in (False, True):
    loader = torch.utils.data.DataLoader(
        Noisy(),
        batch_size=4,
        shuffle=True,
        num_workers=2,
        persistent_workers=persistent,
        multiprocessing_context="fork",
    )
    for _epoch in range(3):
        strength.mul_(0.9)
        for x, labels in loader:
            opt.zero_grad()
            loss = F.cross_entropy(model(x.sub_(x.mean())), labels)
            loss.backward()
            opt.step()
            digest.update(repr((loss.item(), x.is_shared())).encode())
        digest.update(repr((visits + strength).tolist()).encode())
assert visits.eq(6).all()
digest.update(repr((model.weight.tolist(), torch.rand(3).tolist())).encode())
print("digest", digest.hexdigest())
