"""Shape and dtype errors. Unless a scenario lists its odd samples, they are 13 and 22.

In a scenario whose name starts with `none`, no sample explains the error.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, IterableDataset

SIZE, ODD = 24, (13, 22)


def train(loader, model, loss=lambda model, batch: model(batch.to(DEVICE)).sum()):
    optimizer = torch.optim.SGD(model.to(DEVICE).parameters())
    for batch in loader:
        loss(model, batch).backward()
        optimizer.step()


def images(odd=ODD):
    return [torch.rand(1 if index in odd else 3, 8, 8) for index in range(SIZE)]


@scenario
def grey_image():
    train(DataLoader(images(), 4), nn.Conv2d(3, 2, 3))


@scenario
def grey_image_in_a_worker():
    train(DataLoader(images(), 4, num_workers=2), nn.Conv2d(3, 2, 3))


@scenario
def grey_image_alone():
    train(DataLoader(images(), 1), nn.Conv2d(3, 2, 3))


@scenario
def most_of_a_batch():
    train(DataLoader(images(odd=(12, 13, 14)), 4), nn.Conv2d(3, 2, 3))


@scenario
def most_of_the_first_batch():
    train(DataLoader(images(odd=(0, 1, 2)), 4), nn.Conv2d(3, 2, 3))


@scenario
def most_of_the_dataset():
    train(DataLoader(images(odd=range(5, SIZE)), 4), nn.Conv2d(3, 2, 3))


@scenario
def a_whole_batch():
    train(DataLoader(images(odd=(0, 1, 2, 3)), 4), nn.Conv2d(3, 2, 3))


@scenario
def most_of_an_iterable_datasets_batch():
    class Images(IterableDataset):
        def __iter__(self):
            return iter(images(odd=(0, 1, 2)))

    train(DataLoader(Images(), 4), nn.Conv2d(3, 2, 3))


@scenario
def short_clip():
    def trim(clips):
        return torch.stack([clip[:, : min(one.size(1) for one in clips)] for clip in clips])

    clips = [torch.rand(1, 7 if index in ODD else 40 + index) for index in range(SIZE)]
    model = nn.Sequential(nn.Conv1d(1, 2, 5, stride=2), nn.ReLU(), nn.Conv1d(2, 2, 5))
    train(DataLoader(clips, 4, collate_fn=trim), model)


@scenario
def float_label():
    def collate(samples):
        return torch.stack([x for x, _ in samples]), torch.tensor([y for _, y in samples])

    def loss(model, batch):
        return F.cross_entropy(model(batch[0].to(DEVICE)), batch[1].to(DEVICE))

    samples = [(torch.rand(3), 1.0 if index in ODD else 1) for index in range(SIZE)]
    train(DataLoader(samples, 4, collate_fn=collate), nn.Linear(3, 2), loss)


@scenario
def missing_label():
    samples = [{"x": torch.rand(3), "y": None if index in ODD else 1} for index in range(SIZE)]
    train(DataLoader(samples, 4), nn.Linear(3, 2), lambda model, b: model(b["x"].to(DEVICE)).sum())


@scenario
def broken_file():
    class Numbers(Dataset):
        def __len__(self):
            return SIZE

        def __getitem__(self, index):
            return torch.tensor([float(Path(f"numbers/{index}.txt").read_text())])

    Path("numbers").mkdir(exist_ok=True)
    for index in range(SIZE):
        Path(f"numbers/{index}.txt").write_text("n/a" if index in ODD else "1.5")
    train(DataLoader(Numbers(), 4, num_workers=1), nn.Linear(1, 2))


@scenario
def none_for_a_wrong_layer():
    def pad(rows):
        return pad_sequence(rows, batch_first=True)

    rows = [torch.rand(30 if index == 1 else 4, 6) for index in range(SIZE)]
    train(DataLoader(rows, 4, collate_fn=pad), nn.Linear(5, 2))


@scenario
def none_if_all_differ():
    train(DataLoader([torch.rand(3 + index) for index in range(SIZE)], 4), nn.Linear(3, 2))


@scenario
def none_of_two_equal_groups():
    train(DataLoader(images(odd=range(0, SIZE, 2)), 4), nn.Conv2d(3, 2, 3))


@scenario
def none_if_all_need_padding():
    rows = [torch.rand(3 if index < 9 else index) for index in range(SIZE)]
    train(DataLoader(rows, 4), nn.Linear(3, 2))


@scenario
def none_for_the_short_last_batch():
    def loss(model, batch):
        return (model(batch.to(DEVICE)) + torch.zeros(5, 2, device=DEVICE)).sum()

    train(DataLoader(torch.rand(SIZE, 3), 5), nn.Linear(3, 2), loss)


@scenario
def none_if_all_are_double():
    train(DataLoader(torch.rand(SIZE, 3).double(), 4), nn.Linear(3, 2))


run_all()
