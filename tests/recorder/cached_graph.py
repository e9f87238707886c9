"""The second of two equal lines fails in compiled code. A test edits a copy between its runs."""

import torch
from torch._dynamo.utils import counters


@torch.compile
def follow(table, index):
    index = table[index]
    index = table[index]
    return index + 1


try:
    follow(torch.tensor([1, 7, 0]), torch.tensor([0, 1]))  # calls
finally:
    print("cache hits:", counters["inductor"]["fxgraph_cache_hit"])
