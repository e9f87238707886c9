"""Jobs in which `scan` has to find the right loader. Samples 13 and 22 hold the bad label 9."""

import os

import torch
import torch.nn.functional as F
from scenarios import run_all, scenario
from torch.utils.data import DataLoader, Dataset, Subset, dataloader
from torchdata.stateful_dataloader import StatefulDataLoader

FIXED = "FIXED" in os.environ  # The bad labels have been corrected since the recording.
# The job reads other data, or in another order, than when it was recorded.
CHANGED = "CHANGED" in os.environ


class Rows(Dataset):
    def __init__(self, name, is_bad=False):
        self.name, self.is_bad = name, is_bad

    def __len__(self):
        return 24

    def __getitem__(self, index):
        return f"{self.name} {index}", 9 if self.is_bad and not FIXED and index in (13, 22) else 0


def train(loader):
    weight = torch.zeros(5, 2, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for _, labels in loader:
        F.embedding(labels, weight).sum().backward()
        optimizer.step()
        print("has trained", flush=True)


@scenario
def validation():
    training = DataLoader(Rows("training"), 4)
    validating = DataLoader(Rows("validation", is_bad=True), 4)
    train(training)
    train(validating)


@scenario
def made_late():
    train(DataLoader(Rows("training"), 4))
    train(DataLoader(Rows("validation", is_bad=True), 4))


@scenario
def changed_after_it_was_made():
    rows = Rows("validation")
    validating = DataLoader(rows, 4)
    train(DataLoader(Rows("training"), 4))
    rows.is_bad = True
    train(validating)


@scenario
def shards():
    for shard in [2, 1, 0] if CHANGED else [0, 1, 2]:
        train(DataLoader(Rows(f"shard {shard}", is_bad=shard == 2), 4))


@scenario
def shards_of_which_the_first_fails():
    for shard in [1, 0] if CHANGED else [0, 1]:
        train(DataLoader(Rows(f"shard {shard}", is_bad=shard == 0), 4))


@scenario
def shards_in_one_loader():
    rows = Rows("")
    loader = DataLoader(rows, 4)
    for shard in range(3):
        rows.name, rows.is_bad = f"shard {shard}", shard == 2
        train(loader)


@scenario
def split_without_a_seed():
    indices = [0, 1, 2, 3] if CHANGED else [0, 1, 2, 13]
    train(DataLoader(Subset(Rows("all", is_bad=True), indices), 4))


@scenario
def random_labels():
    class Noisy(Rows):
        def __getitem__(self, index):
            return "text", 9 if index == 13 and next(draws) else 0

    draws = iter([not CHANGED, *[False] * 100])
    train(DataLoader(Noisy("noisy"), 4))


def pairs(samples):
    return [text for text, _ in samples], torch.tensor([label for _, label in samples])


@scenario
def stateful():
    train(StatefulDataLoader(Rows("all", is_bad=True), 4))


@scenario
def stateful_with_workers():
    train(StatefulDataLoader(Rows("all", is_bad=True), 4, num_workers=2, collate_fn=pairs))


@scenario
def stateful_resumed():
    first, second = (StatefulDataLoader(Rows("all", True), 4, num_workers=1) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    train(second)


@scenario
def unknown_iterator():
    class Backwards(dataloader._SingleProcessDataLoaderIter):
        def _next_data(self):
            return self._dataset_fetcher.fetch(self._next_index()[::-1])

    class Loader(DataLoader):
        def _get_iterator(self):
            return Backwards(self)

    train(Loader(Rows("all", is_bad=True), 4))


run_all()
