"""Bad labels and ids that look alike, and need different advice."""

import torch
import torch.nn.functional as F
from scenarios import run_all, scenario
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset


def classify(labels, classes, batch_size=32, change=lambda labels: labels):
    weight = torch.zeros(classes, requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    for (batch,) in DataLoader(TensorDataset(labels), batch_size):
        F.cross_entropy(weight.expand(len(batch), -1), change(batch)).backward()
        optimizer.step()


def look_up(ids, rows):
    for (batch,) in DataLoader(TensorDataset(ids), 4):
        F.embedding(batch, torch.zeros(rows, 2))


def cycle(classes, count=96, **changed):
    """Returns labels that cycle through the classes. `at_9=4` sets element 9 to 4."""
    values = torch.arange(count) % classes
    for place, value in changed.items():
        values[int(place.removeprefix("at_"))] = value
    return values


def case(name, run):
    scenario(run, name)


case("from_one", lambda: classify(cycle(4) + 1, 4))
case("stray_class", lambda: classify(cycle(4, at_9=4), 4))
# The batch that fails has no 0, but the one before it had.
case("zero_came_earlier", lambda: classify(torch.cat([cycle(4, 32), cycle(4, 32) + 1]), 4))
case("sorted_classes", lambda: classify(torch.tensor([3] * 16 + [4] * 16), 4))
case("more_classes", lambda: classify(cycle(7), 4))
case("far_label", lambda: classify(cycle(4, at_9=37), 4))
case("ignore_marker", lambda: classify(cycle(2, at_9=-1), 2))
case("signed_labels", lambda: classify(cycle(2) * 2 - 1, 2))
case("void_pixels", lambda: classify(cycle(2, at_9=255), 2))
case("mask_of_255", lambda: classify(cycle(2) * 255, 2))
case("shifted_by_the_loop", lambda: classify(cycle(4), 4, change=lambda labels: labels - 1))
case("nan_as_a_label", lambda: classify(torch.full((4,), torch.nan), 4, change=torch.Tensor.long))
case("added_token", lambda: look_up(cycle(7, at_9=50).view(-1, 4), 50))
case("foreign_vocabulary", lambda: look_up(cycle(7, at_9=30522).view(-1, 4), 50))
case("positions_from_the_batch", lambda: look_up(torch.arange(12).repeat(4, 1), 8))
case("one_position_at_a_time", lambda: F.embedding(torch.arange(8, 9), torch.zeros(8, 2)))
case("months", lambda: look_up((torch.arange(24).repeat(4, 1) % 12) + 1, 12))
case("months_of_windows", lambda: look_up(((torch.arange(12) + cycle(4, 4)[:, None]) % 12) + 1, 12))
case("constant_id", lambda: F.embedding(torch.full((4,), 8), torch.zeros(8, 2)))
case("int16_ids", lambda: look_up(cycle(7, at_9=36917).short().long().view(-1, 4), 40000))
case("int8_labels", lambda: classify(cycle(7, at_9=183).char().long(), 200))
case("int32_ids", lambda: torch.zeros(1).expand(3 << 30).gather(0, torch.tensor([-(1 << 31) + 5])))
case("marker_in_a_large_table", lambda: look_up(cycle(7, at_9=-100).view(-1, 4), 128256))
case("negative_id_in_a_small_table", lambda: look_up(cycle(7, at_9=-28619).view(-1, 4), 30000))
case(
    "negative_id_beside_wide_ones", lambda: look_up(cycle(7, at_9=-28619, at_8=39000)[None], 40000)
)
case("three_signed_labels", lambda: classify(cycle(3) - 1, 3))
case("five_signed_labels", lambda: classify(cycle(5) - 2, 5))
case("largest_integer_as_a_marker", lambda: classify(cycle(4, at_9=2**63 - 1), 4))
case("logits", lambda: F.binary_cross_entropy(torch.ones(2) * 3, torch.ones(2)))
case("rounded_probability", lambda: F.binary_cross_entropy(torch.ones(2) + 1e-6, torch.ones(2)))
case("singular_matrix", lambda: torch.linalg.inv(torch.ones(2, 2)))
case("matrix_of_nans", lambda: torch.linalg.eigh(torch.full((3, 3), torch.nan)))


@scenario
def padding_without_a_row():
    rows = [torch.full((size,), size) for size in (2, 3, 5, 6)]
    for batch in DataLoader(rows, 4, collate_fn=lambda rows: pad_sequence(rows, padding_value=8)):
        F.embedding(batch, torch.zeros(8, 2))


@scenario
def end_token_without_a_class():
    def collate(rows):
        return pad_sequence([F.pad(row, (0, 1), value=8) for row in rows], True, -100)

    rows = [torch.full((size,), size) for size in (2, 3, 5, 6)]
    for batch in DataLoader(rows, 4, collate_fn=collate):
        F.cross_entropy(torch.zeros(batch.numel(), 8), batch.flatten())


run_all()
