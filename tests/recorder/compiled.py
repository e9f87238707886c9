"""Jobs whose kernels bypass the dispatcher, under Inductor or Triton's interpreter.

Usage: compiled.py JOB DEVICE
"""

import json
import os
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters, get_compilation_metrics
from torch.utils.data import DataLoader, TensorDataset

DEVICE = sys.argv[2]


def train(tokens, labels, compiles_step=False):
    model = torch.compile(nn.Sequential(nn.Embedding(5, 3), nn.Tanh()).to(DEVICE))
    optimizer = torch.optim.SGD(model.parameters())
    step = torch.compile(optimizer.step) if compiles_step else optimizer.step
    for x, y in DataLoader(TensorDataset(tokens, labels), 4):
        optimizer.zero_grad()
        scores = model(x.to(DEVICE))  # calls the compiled model
        loss = F.cross_entropy(scores, y.to(DEVICE))  # loss
        loss.backward()
        step()
    summary = {
        "graphs": counters["stats"]["unique_graphs"],
        "breaks": sum(counters["graph_break"].values()),
        "compilations": len({one.compile_id for one in get_compilation_metrics()}),
        "loss": loss.item().hex(),
        "keys": list(model.state_dict()),
    }
    print(json.dumps(summary))
    print("cache misses:", counters["inductor"]["fxgraph_cache_miss"], file=sys.stderr)


def numbers(bad=None):
    values = torch.arange(24) % 3
    values[13] = bad or 1
    return values


def overwritten():
    index = torch.arange(4) % 2
    index.sum()
    torch.compile(lambda x: x.add_(1))(index)
    torch.zeros(8)[index + 6]


def by_triton():
    os.environ["TRITON_INTERPRET"] = "1"
    import triton
    import triton.language as tl

    @triton.jit
    def put(pointer):
        tl.store(pointer, 2)

    index = torch.arange(4) % 2
    index.sum()
    put[(1,)](index)
    torch.zeros(8)[index + 6]


def nan():
    layer = nn.Linear(2, 2).to(DEVICE)

    @torch.compile
    def loss_of(points, sizes):
        hidden = F.dropout(layer(points), 0.5)
        scale = sizes.log()  # makes the NaN
        return (hidden * scale).sum()

    sizes = torch.ones(24, 1)
    sizes[13] = -1
    optimizer = torch.optim.SGD(layer.parameters())
    step = torch.compile(optimizer.step, backend="eager")
    for batch in DataLoader(TensorDataset(torch.rand(24, 2), sizes), 4):
        optimizer.zero_grad()
        loss_of(*(tensor.to(DEVICE) for tensor in batch)).backward()
        step()


def kernel_reads_too_far():
    pool = nn.FractionalMaxPool2d(-1, output_size=(3, 3))
    torch.compile(lambda images: pool(images.sin()))(torch.rand(2, 1, 10, 10, device=DEVICE))


def failing_compiler(failing):
    """Breaks Inductor in this process only, as if the job had another version of it."""

    def lower(*args):
        raise NotImplementedError("no kernel for this")

    from torch._inductor import config, lowering

    config.force_disable_caches = True
    lowering.lowerings[failing] = lower
    torch.compile(lambda x: x.sin().erf())(torch.rand(3, device=DEVICE))


torch.manual_seed(0)
{
    "healthy": lambda: train(numbers(), numbers(), compiles_step=True),
    "bad_token": lambda: train(numbers(9), numbers()),
    "bad_label": lambda: train(numbers(), numbers(9)),
    "overwritten": overwritten,
    "by_triton": by_triton,
    "nan": nan,
    "kernel_reads_too_far": kernel_reads_too_far,
    "failing_compiler": lambda: failing_compiler(torch.ops.aten.erf.default),
}[sys.argv[1]]()
