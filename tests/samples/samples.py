"""Sample 13 of each dataset holds the label or token 9, where 5 is the bound.

In a scenario whose name starts with `unknown`, the sample cannot be known.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

SIZE, BAD, BOUND = 24, 13, 5


def labels():
    values = torch.arange(SIZE) % BOUND
    values[BAD] = 9
    return values


def tokens(length=4):
    values = torch.randint(BOUND, (SIZE, length))
    values[BAD, 1] = 9
    return values


def sentences():
    # Each row starts with its index in base 5, so that no two rows start alike.
    rows = [torch.tensor([i % 5, i // 5, *[1] * (i % 3)]) for i in range(SIZE)]
    rows[BAD][1] = 9
    return rows


def train(loader, select=lambda batch: batch[0]):
    weight = torch.zeros(BOUND, 2, device=DEVICE, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for batch in loader:
        F.embedding(select(batch).to(DEVICE), weight).sum().backward()
        optimizer.step()


def shuffled(dataset, batch_size=4, **options):
    return DataLoader(dataset, batch_size, shuffle=True, **options)


def identity(batch):
    return batch


@scenario
def workers():
    train(shuffled(TensorDataset(labels()), num_workers=2))


@scenario
def workers_out_of_order():
    train(shuffled(TensorDataset(labels()), num_workers=2, in_order=False))


@scenario
def second_epoch_of_persistent_workers():
    loader = shuffled(TensorDataset(labels()), num_workers=2, persistent_workers=True)
    next(iter(loader))
    train(loader)


@scenario
def pinned():
    options = {"pin_memory": DEVICE != "cpu", "num_workers": 1, "collate_fn": pad_sequence}
    train(shuffled(sentences(), **options), identity)


@scenario
def nested_subsets():
    train(shuffled(Subset(Subset(TensorDataset(labels()), range(23, 3, -1)), np.arange(2, 18))))


@scenario
def dictionaries():
    rows = [{"text": "a", "inner": {"label": int(label)}} for label in labels()]
    train(shuffled(rows), lambda batch: batch["inner"]["label"])


@scenario
def square_and_transposed():
    train(shuffled(TensorDataset(tokens())), lambda batch: batch[0].t().contiguous().view(-1))


@scenario
def sliced_joined_and_flipped():
    def select(batch):
        ids = batch[0].to(DEVICE)
        return torch.cat([ids[:, 2:], F.pad(ids[:, :2], (1, 0))], 1).flip(0).int()

    train(shuffled(TensorDataset(tokens())), select)


@scenario
def reordered_and_masked():
    def select(batch):
        ids = batch[0].to(DEVICE)[torch.randperm(4, device=DEVICE)]
        return ids[ids > 0]

    train(shuffled(TensorDataset(tokens())), select)


@scenario
def shifted():
    train(shuffled(TensorDataset(labels() + 1)), lambda batch: batch[0].to(DEVICE) - 1)


@scenario
def fetched_and_moved_a_step_ahead():
    def ahead(loader):
        batches = (batch[0].to(DEVICE, copy=True) for batch in loader)
        current = next(batches)
        for following in batches:
            yield current
            current = following
        yield current

    train(ahead(DataLoader(TensorDataset(labels()), 4)), identity)


@scenario
def time_first_collate():
    train(shuffled(sentences(), collate_fn=pad_sequence), identity)


@scenario
def sorting_collate():
    def collate(rows):
        rows.sort(key=len, reverse=True)
        return pad_sequence(rows, batch_first=True)

    train(DataLoader(sentences(), 4, collate_fn=collate, num_workers=1), identity)


@scenario
def lists_into_an_object():
    @dataclass
    class Batch:
        ids: torch.Tensor

    rows = [{"ids": row.tolist()} for row in tokens()]
    loader = shuffled(
        rows, collate_fn=lambda rows: Batch(torch.tensor([row["ids"] for row in rows]))
    )
    train(loader, lambda batch: batch.ids)


@scenario
def numpy_samples():
    train(
        shuffled(list(tokens().numpy()), collate_fn=lambda rows: torch.from_numpy(np.stack(rows))),
        identity,
    )


@scenario
def list_of_samples():
    train(shuffled(sentences(), collate_fn=identity), torch.cat)


@scenario
def no_batching():
    train(DataLoader(sentences(), batch_size=None, shuffle=True), identity)


@scenario
def iterable():
    class Labels(IterableDataset):
        def __iter__(self):
            return iter(labels())

    train(DataLoader(Labels(), 4), identity)


@scenario
def packed():
    train(shuffled(sentences(), collate_fn=torch.cat), identity)


@scenario
def unknown_without_a_loader():
    train(labels().split(4), identity)


@scenario
def mixed_across_rows():
    train(shuffled(TensorDataset(labels())), lambda batch: batch[0].sort().values)


@scenario
def unknown_reordered_by_numpy():
    def select(batch):
        batch[0].sum()
        batch[0].numpy()[:] = batch[0].numpy()[::-1].copy()
        return batch[0]

    train(DataLoader(TensorDataset(labels()), 4), select)


run_all()
