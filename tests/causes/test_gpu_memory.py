"""Running out of memory is put down to a long sample or to fragmentation only with evidence."""

import json

import pytest

SMALL_GPU = """import torch
total = torch.cuda.get_device_properties(0).total_memory
torch.cuda.set_per_process_memory_fraction((100 << 20) / total)
"""
TEXTS = """from torch.nn.utils.rnn import pad_sequence
lengths = [900 if i in {long} else 20 + i % 5 for i in range(40)]
data = [{{"name": f"text-{{i}}", "ids": torch.ones(lengths[i], dtype=int)}} for i in range(40)]
model = torch.nn.Sequential(torch.nn.Embedding(2, 8), torch.nn.Linear(8, 8000)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
collate = lambda rows: {{"ids": pad_sequence([row["ids"] for row in rows], batch_first=True)}}
for batch in torch.utils.data.DataLoader(data, 4, collate_fn=collate):
    optimizer.zero_grad()
    model(batch["ids"].cuda()).mean().backward()
    optimizer.step()
"""
PIECES = """parts = [torch.empty(5 << 20, dtype=torch.uint8, device="cuda") for _ in range(20)]
del parts[::{every}]
torch.empty(30 << 20, dtype=torch.uint8, device="cuda")
"""

pytestmark = pytest.mark.gpu


def record(product, code):
    printed = product.use("cuda").record_code(SMALL_GPU + code).stderr
    return printed, json.loads(product.run("torchrepro", "replay", "--json", "out").stdout)["cause"]


def test_long_sample_is_described_and_scan_finds_the_others(product):
    printed, cause = record(product, TEXTS.format(long=(13, 34)))
    assert "step 3 ran out of GPU memory, on a batch with far longer samples" in printed
    assert "text-13" in printed
    assert (cause["long_batch"]["shape"], cause["long_batch"]["largest_before"]) == (
        [4, 900],
        [4, 24],
    )
    assert product.scan("out", "python", "job.py")["samples"] == [13, 34]


def test_batch_that_is_too_large_from_the_start_blames_no_sample(product):
    printed, cause = record(product, TEXTS.format(long=range(40)))
    assert "step 0 ran out of GPU memory: the step is too large" in printed
    assert cause["long_batch"] is None


@pytest.mark.parametrize(("every", "is_fragmented"), [(2, True), (20, False)])
def test_fragmentation_needs_enough_unused_memory(product, every, is_fragmented):
    printed, cause = record(product, PIECES.format(every=every))
    assert (cause["fragmentation"] is not None) == is_fragmented
    assert ("fragmented" in printed) == is_fragmented
