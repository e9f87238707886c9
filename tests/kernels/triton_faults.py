"""Triton kernels that fault on a device, and sound kernels beside other faults."""

import kernel_helpers
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from scenarios import DEVICE, run_all, scenario
from torch.utils.data import DataLoader, TensorDataset

FAR = 1 << 40
WIDTH = tl.constexpr(8)


@triton.jit
def row_at(table, row):
    return table + row * WIDTH + tl.arange(0, WIDTH)


@triton.jit
def gather_rows(table, rows, out):
    item = tl.program_id(0)
    tl.store(row_at(out, item), tl.load(row_at(table, tl.load(rows + item))))  # gathers


@triton.jit
def scatter_rows(table, rows, values):
    item = tl.program_id(0)
    tl.atomic_add(row_at(table, tl.load(rows + item)), tl.load(row_at(values, item)))  # scatters


@triton.autotune([triton.Config({"BLOCK": 8}), triton.Config({"BLOCK": 16})], key=["count"])
@triton.heuristics({"SCALE": lambda arguments: 2.0})
@triton.jit
def spread(values, out, count, stride, BLOCK: tl.constexpr, SCALE: tl.constexpr):
    items = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scaled = tl.load(values + items, mask=items < count) * SCALE
    tl.store(out + items.to(tl.int64) * stride, scaled, mask=items < count)  # spreads


@triton.jit
def check_rows(rows, limit):
    tl.device_assert(tl.load(rows + tl.program_id(0)) < limit, "too large")  # asserts


@triton.jit
def gather_and_shift(
    table, rows, unused, stride, SHIFT: tl.constexpr, NAME: tl.constexpr = "secret"
):
    row = tl.load(rows + tl.program_id(0))
    tl.load(kernel_helpers.row_with_stride(table, row, stride))
    tl.store(rows + tl.program_id(0), row + SHIFT)


def batches(bad_row=FAR):
    """Yields rows of a table of 10. Sample 13, in the fourth batch, has the bad row."""
    rows = torch.arange(24) % 10
    rows[13] = bad_row
    for (batch,) in DataLoader(TensorDataset(rows), 4):
        yield batch.to(DEVICE)


def gather(rows, dtype=torch.float32):
    table, out = (torch.ones(size, 8, dtype=dtype, device=DEVICE) for size in (10, len(rows)))
    gather_rows[(len(rows),)](table, rows, out)  # launches the gather
    return out


@scenario
def in_a_helper():
    for rows in batches():
        gather(rows, torch.float16).sum().item()


@scenario
def computed_row():
    for rows in batches(bad_row=1 << 20):
        gather(torch.where(rows > 9, rows * rows, rows)).sum().item()


class Lookup(torch.autograd.Function):
    @staticmethod
    def forward(context, table, rows):
        context.save_for_backward(rows)
        return table[rows.clamp(max=9)]

    @staticmethod
    def backward(context, upstream):
        gradient = upstream.new_zeros(10, 8)
        scatter_rows[(4,)](gradient, context.saved_tensors[0], upstream.contiguous())  # in backward
        return gradient, None


@scenario
def in_backward():
    table = torch.ones(10, 8, device=DEVICE, requires_grad=True)
    optimizer = torch.optim.SGD([table])
    for rows in batches():
        Lookup.apply(table, rows).sum().backward()
        optimizer.step()


@scenario
def autotuned():
    values, out = torch.ones(2, 32, device=DEVICE)
    for stride in (1, 1, FAR):
        spread[lambda meta: (triton.cdiv(32, meta["BLOCK"]),)](values, out, 32, stride)


@scenario
def failed_assertion():
    for rows in batches(bad_row=10):
        check_rows[(4,)](rows, 10, debug=True)
        rows.sum().item()


@scenario
def grid_too_large():
    check_rows[(1, 70000)](torch.zeros(1, device=DEVICE), 1)


@scenario
def on_two_streams():
    side, other = torch.cuda.Stream(), torch.ones(4, device=DEVICE)
    for rows in batches():
        out = gather(rows)
        with torch.cuda.stream(side):
            other.exp()
        out.sum().item()


def gather_in_a_graph(calls_before):
    static = torch.zeros(4, dtype=torch.long, device=DEVICE)
    gather(static)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls_before):
            gather(static * 0)
        out = gather(static + 0)
    for rows in batches():
        static.copy_(rows)
        graph.replay()
        out.sum().item()


scenario(lambda: gather_in_a_graph(0), "in_a_cuda_graph")
scenario(lambda: gather_in_a_graph(4), "late_in_a_cuda_graph")


@scenario
def overwrites_its_rows():
    table = torch.ones(10, 8, device=DEVICE)
    for rows in batches():
        gather_and_shift[(4,)](table, rows, table, 8, FAR)
        table.sum().item()


@scenario
def wrong_stride():
    table = torch.ones(10, 8, device=DEVICE)
    gather_and_shift[(4,)](table, next(batches()), table, FAR, 0)


@scenario
def graph_with_freed_placeholder():
    table, placeholder = torch.ones(10, 8, device=DEVICE), torch.ones(1, device=DEVICE)
    static = torch.zeros(4, dtype=torch.long, device=DEVICE)
    gather_and_shift[(4,)](table, static, placeholder, 8, 0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gather_and_shift[(4,)](table, static, placeholder, 8, 0)
    del placeholder
    for rows in batches():
        static.copy_(rows)
        graph.replay()
        table.sum().item()


@scenario
def harmless_overrun_then_bad_label():
    """Row 10 lies just past the table, in memory that the allocator owns."""
    for rows in batches(bad_row=10):
        gather(rows)
        F.cross_entropy(torch.ones(4, 10, device=DEVICE), rows).item()  # has the bad label


@scenario
def fault_then_bad_label():
    for rows in batches():
        gather(rows)
        F.cross_entropy(torch.ones(4, 10, device=DEVICE), rows).item()


run_all()
