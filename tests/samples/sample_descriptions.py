"""Datasets whose samples 13, 17 and 22 hold the labels 9, 7 and 9, where 5 is the bound.

With FIXED in the environment, all labels are valid.
"""

import os
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    get_worker_info,
)

SIZE, BOUND = 24, 5
BAD = {} if "FIXED" in os.environ else {13: 9, 17: 7, 22: 9}


def label_of(index):
    return BAD.get(index, index % BOUND)


class Reviews(Dataset):
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return {"id": f"r-{500 + index}", "text": self.text_of(index), "labels": label_of(index)}

    def text_of(self, index):
        return f"hunter2 wrote review {index}"


class Healthy(Reviews):
    def __getitem__(self, index):
        return super().__getitem__(index) | {"labels": 0}


def train(loader, select=lambda batch: batch["labels"]):
    weight = torch.zeros(BOUND, 2, device=DEVICE, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for batch in loader:
        F.embedding(select(batch).to(DEVICE), weight).sum().backward()
        optimizer.step()
        Path("trained").touch()


def identity(batch):
    return batch


@scenario
def texts():
    train(DataLoader(Reviews(), 4))


@scenario
def workers():
    train(DataLoader(Reviews(), 4, num_workers=2))


@scenario
def dropped_and_shuffled():
    order = [[0, 1, 2, 3], [4, 13, 5, 6]]
    train(DataLoader(Reviews(), batch_sampler=order))


@scenario
def subset():
    train(DataLoader(Subset(Subset(Reviews(), range(10, 20)), [0, 3, 1, 2, 7]), 4))


@scenario
def concatenated():
    train(DataLoader(ConcatDataset([Subset(Healthy(), range(8)), Reviews()]), 4))


@scenario
def second_loader():
    training = DataLoader(Healthy(), 4)
    validation = DataLoader(Reviews(), 4)
    train(training)
    train(validation)


@scenario
def loaders_of_one_line():
    for loader in [DataLoader(Subset(Reviews(), part), 4) for part in (range(12), range(12, 20))]:
        train(loader)


@scenario
def file():
    class Arrays(Reviews):
        def __getitem__(self, index):
            # This temporary file must not be listed as a file of the sample.
            with tempfile.NamedTemporaryFile() as decoded:
                Path(decoded.name).read_bytes()
            return {"labels": np.load(f"arrays/{index:03}.npy")}

    Path("arrays").mkdir(exist_ok=True)
    for index in range(SIZE):
        np.save(f"arrays/{index:03}.npy", label_of(index))
    train(DataLoader(Arrays(), 4, num_workers=1))


@scenario
def text_that_is_not_returned():
    class Encoded(Reviews):
        def __getitem__(self, index):
            sentence = self.text_of(index)
            return {"labels": label_of(index), "length": len(sentence)}

    train(DataLoader(Encoded(), 4))


@scenario
def unprintable():
    class Pasted(Reviews):
        def text_of(self, index):
            return "red \x1b[31m\x07\r\n\x9b\u202e\udc80 {} %s caf\xe9 " + "long " * 1000 + "END"

    train(DataLoader(Pasted(), 4))


@scenario
def shifted_in_the_loop():
    class FromZero(Reviews):
        def __getitem__(self, index):
            return {"labels": label_of(index) - 3}

    train(
        DataLoader(FromZero(), 4), lambda batch: (batch["labels"] + 3).view(len(batch["labels"]), 1)
    )


class ReviewIterable(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        for index in range(SIZE):
            if worker is None or index // 4 % worker.num_workers == worker.id:
                yield Reviews()[index]


@scenario
def iterable():
    train(DataLoader(ReviewIterable(), 4))


@scenario
def iterable_with_workers():
    train(DataLoader(ReviewIterable(), 4, num_workers=2))


@scenario
def iterable_that_changes():
    class Live(IterableDataset):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return iter(Reviews() if self.passes == 1 else Healthy())

    train(DataLoader(Live(), 4))


def documents():
    return [[1] * (1 + index % 3) + [label_of(index)] for index in range(SIZE)]


@scenario
def packed():
    def pack(rows):
        return torch.tensor([[token for row in rows for token in [*row, 0]]])

    train(DataLoader(documents(), 4, collate_fn=pack), identity)


@scenario
def packed_with_a_bad_separator():
    def pack(rows):
        return torch.tensor([[token for row in rows for token in [*row, 9]]])

    train(DataLoader(documents()[:12], 4, collate_fn=pack), identity)


@scenario
def too_long_only_together():
    def positions(rows):
        return torch.arange(sum(map(len, rows)))

    train(DataLoader([[1, 1]] * 2 + [[1, 1, 1]] * 2, 2, collate_fn=positions), identity)


@scenario
def batch_object():
    @dataclass(slots=True)
    class Batch:
        targets: torch.Tensor

    def collate(samples):
        return Batch(torch.tensor([sample["labels"] for sample in samples]))

    train(DataLoader(Reviews(), 4, collate_fn=collate), lambda batch: batch.targets)


@scenario
def named_tuple():
    class Sample(NamedTuple):
        weight: float
        targets: int

    samples = [Sample(1.0, label_of(index)) for index in range(SIZE)]
    train(DataLoader(samples, 4), lambda batch: batch.targets)


@scenario
def padded_to_the_longest():
    def collate(rows):
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)

    rows = [torch.ones(8 if index in BAD else 2 + index % 3) for index in range(SIZE)]
    loader = DataLoader(rows, 4, collate_fn=collate)
    train(loader, lambda batch: torch.arange(batch.long().size(1)))


@scenario
def made_by_the_loop():
    train(DataLoader(Healthy(), 4), lambda batch: torch.full((3,), 9))


@scenario
def random_label():
    class Noisy(Reviews):
        def __getitem__(self, index):
            return {"labels": 9 if index == 13 and next(draws) < 0.5 else 0}

    draws = iter([0.1, *(random.uniform(0.5, 1) for _ in range(100))])
    train(DataLoader(Noisy(), 4))


run_all()
