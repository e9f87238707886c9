"""Batches with a 9, where 5 is the bound, from the dataset, the collator or the training loop."""

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, TensorDataset, default_collate


def train(loader, select=lambda batch: batch, after=lambda batch: None, epochs=1):
    weight = torch.zeros(5, 2, device=DEVICE, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for _ in range(epochs):
        for batch in loader:
            F.embedding(select(batch).to(DEVICE), weight).sum().backward()
            optimizer.step()
            after(batch)


def sentences(lengths=(), bad=False):
    """Returns rows that all start differently. The rows from index 12 on are cut to `lengths`."""
    rows = [torch.tensor([i % 5, i // 5, 1, 2, 3, 4]) for i in range(24)]
    for i, length in enumerate(lengths, 12):
        rows[i] = rows[i][:length]
    if bad:
        rows[13][2] = 9
    return rows


def labelled(bad=False):
    labels = torch.arange(24) % 5
    labels[13] = 9 if bad else 0
    return TensorDataset(torch.rand(24, 3), labels)


def collated(data, collate, batch_size=4, **options):
    return DataLoader(data, batch_size, collate_fn=collate, **options)


def padded_with(value, **options):
    return lambda rows: pad_sequence(rows, padding_value=value, **options)


def second(batch):
    return batch[1]


def with_labels(change):
    def collate(items):
        features, labels = default_collate(items)
        return features, change(labels)

    return collate


def case(name, run):
    scenario(run, name)


case("padding", lambda: train(collated(sentences([4, 5]), padded_with(9), num_workers=1)))
case(
    "left_padding", lambda: train(collated(sentences([4, 5]), padded_with(9, padding_side="left")))
)
case("one_short_sample", lambda: train(collated(sentences([6, 4]), padded_with(9))))
case("short_one_of_two", lambda: train(collated(sentences([6, 4]), padded_with(9), 2)))
case("bad_beside_padding", lambda: train(collated(sentences([4, 5], bad=True), padded_with(0))))
case(
    "padding_then_sorted",
    lambda: train(collated(sentences([4, 5]), padded_with(9)), lambda ids: ids.sort(0).values),
)
case("rolled", lambda: train(collated(labelled(True), with_labels(lambda y: y.roll(1))), second))
case("flipped", lambda: train(collated(labelled(True), with_labels(lambda y: y.flip(0))), second))
case(
    "overwritten",
    lambda: train(collated(labelled(), with_labels(lambda y: y.where(y != 4, 9))), second),
)


@scenario
def shifted_by_the_collator():
    features, labels = labelled(bad=True).tensors
    train(collated(TensorDataset(features, labels + 1), with_labels(lambda y: y - 1)), second)


def cut_and_masked(mask):
    def collate(rows):
        ids = torch.stack(rows)
        cut = ids[:, :5].clone()
        cut[1, 3] = mask
        return ids, cut

    return collate


case("mask_token", lambda: train(collated(sentences(), cut_and_masked(9)), second))
case("bad_in_a_cut_row", lambda: train(collated(sentences(bad=True), cut_and_masked(0)), second))


@scenario
def bad_in_a_shifted_row():
    features = torch.rand(24, 3)
    ids = torch.stack(sentences(bad=True)) + 1
    train(collated(TensorDataset(features, ids), with_labels(lambda ids: ids - 1)), second)


@scenario
def bad_in_the_corner_of_a_large_crop():
    masks = torch.randint(5, (24, 90, 90))
    masks[13, :20, :20] = 9
    crop = with_labels(lambda masks: masks[:, 5:85, 5:85].contiguous())
    train(collated(TensorDataset(torch.rand(24, 3), masks), crop), second)


def write_through_numpy(batch):
    batch[1].numpy()[2] = 9
    return batch[1]


def read_through_numpy(batch):
    batch[1].numpy().max()
    return batch[1]


def write_features_through_numpy(batch):
    batch[0].numpy()[:] = 0
    return batch[1]


case("numpy_edit", lambda: train(DataLoader(labelled(), 4), write_through_numpy))
case(
    "numpy_edit_from_a_worker",
    lambda: train(DataLoader(labelled(), 4, num_workers=1), write_through_numpy),
)
case("numpy_read", lambda: train(DataLoader(labelled(True), 4), read_through_numpy))
case(
    "numpy_edit_beside", lambda: train(DataLoader(labelled(True), 4), write_features_through_numpy)
)


class Views(Dataset):
    def __init__(self, rows):
        self.rows = torch.stack(rows)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


def corrupt(ids):
    ids.masked_fill_(ids == 4, 9)  # corrupts


case(
    "edited_last_epoch",
    lambda: train(DataLoader(Views(sentences()), None), after=corrupt, epochs=2),
)
case(
    "other_rows_edited", lambda: train(DataLoader(Views(sentences(bad=True)), None), after=corrupt)
)

run_all()
