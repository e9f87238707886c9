"""One bad value for each row of pytorch/ops/checks.cpp.

The program writes the diagnosis that each case expects to expected.json, for test_checks.py.
"""

import json

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario

EXPECTED = {}


def t(*values):
    return torch.tensor(values, device=DEVICE)


def z(*sizes):
    return torch.zeros(sizes, device=DEVICE)


def edges(*sizes):
    return torch.sparse_coo_tensor([[0, 3], [1, 7]], [1.0, 1.0], sizes, check_invariants=False)


def case(name, op, value, limit, position, call):
    EXPECTED[name] = {"op": f"aten::{op}", "value": value, "limit": limit, "position": position}
    scenario(call, name)


aten = torch.ops.aten
case("nll", "nll_loss_forward", 3, 3, [2], lambda: F.nll_loss(z(3, 3), t(-100, 2, 3)))
case("nll_unbatched", "nll_loss_forward", -1, 3, [], lambda: F.nll_loss(z(3), t(-1)[0]))
case("nll_bytes", "nll_loss_forward", 200, 3, [0], lambda: F.nll_loss(z(1, 3), t(200).byte()))
case(
    "nll_2d",
    "nll_loss2d_forward",
    255,
    3,
    [0, 1, 0],
    lambda: F.nll_loss(z(1, 3, 2, 1), t([[0], [255]])),
)
case(
    "nll_backward",
    "nll_loss_backward",
    4,
    3,
    [0],
    lambda: aten.nll_loss_backward(z(), z(1, 3), t(4), None, 2, -100, z()),
)
case("margin", "multi_margin_loss", 4, 3, [1], lambda: F.multi_margin_loss(z(2, 3), t(0, 4)))
case("embedding", "embedding", -1, 4, [0, 1], lambda: F.embedding(t([3, -1]), z(4, 2)))
case("renorm", "embedding_renorm_", 6, 4, [0], lambda: F.embedding(t(6), z(4, 2), max_norm=1))
case(
    "bag",
    "_embedding_bag_forward_only",
    7,
    4,
    [1],
    lambda: F.embedding_bag(t(0, 7), z(4, 2), t(0), mode="max"),
)
case("select", "index_select", 5, 3, [1], lambda: z(9, 3).index_select(-1, t(0, 5)))
case("gather", "gather", 3, 3, [1, 0], lambda: z(2, 3).gather(1, t([2], [3])))
case("scatter", "scatter_", -1, 3, [0], lambda: z(3).scatter_(0, t(-1), 1.0))
case("scatter_add", "scatter_add", 3, 3, [0], lambda: z(3).scatter_add(0, t(3), z(1)))
case(
    "scatter_reduce",
    "scatter_reduce",
    3,
    3,
    [0],
    lambda: z(3).scatter_reduce(0, t(3), z(1), "amax"),
)
case("index_add", "index_add_", 4, 3, [0], lambda: z(3).index_add_(0, t(4), z(1)))
case("index_reduce", "index_reduce", 4, 3, [0], lambda: z(3).index_reduce(0, t(4), z(1), "prod"))
case("index_copy", "index_copy", 4, 3, [0], lambda: z(3).index_copy(0, t(4), z(1)))
case("index_fill", "index_fill_", -4, 3, [1], lambda: z(3).index_fill_(0, t(-3, -4), 1))
case("take", "take", 6, 6, [1], lambda: z(2, 3).take(t(-6, 6)))
case("put", "put_", 6, 6, [0], lambda: z(2, 3).put_(t(6), z(1)))
case("index", "index", 4, 4, [1], lambda: z(2, 3, 4)[t(-2, 1), :, t(3, 4)])
case("index_put", "index_put_", -5, 4, [0], lambda: z(2, 4).__setitem__((slice(None), t(-5)), 1))
case("unpool", "max_unpool2d", 4, 4, [0, 0, 0], lambda: F.max_unpool2d(z(1, 1, 1), t([[4]]), 2))
case(
    "bce_input",
    "binary_cross_entropy",
    1.5,
    None,
    [1],
    lambda: F.binary_cross_entropy(t(1.0, 1.5), z(2)),
)
case(
    "bce_target",
    "binary_cross_entropy",
    -1.0,
    None,
    [0],
    lambda: F.binary_cross_entropy(z(1), t(-1.0)),
)
case(
    "bce_nan",
    "binary_cross_entropy",
    None,
    None,
    [0],
    lambda: F.binary_cross_entropy(t(torch.nan), z(1)),
)
case("bernoulli", "bernoulli", 2.0, None, [1], lambda: torch.bernoulli(t(0.5, 2.0)))
case("bernoulli_p", "bernoulli_", 2.0, None, [0], lambda: z(1).bernoulli_(t(2.0)))
case("multinomial", "multinomial", -0.5, None, [1], lambda: torch.multinomial(t(1.0, -0.5), 1))
case(
    "multinomial_zeros",
    "multinomial",
    0.0,
    None,
    [1, 0],
    lambda: torch.multinomial(t([1.0, 0], [0, 0]), 1),
)
case("repeats", "repeat_interleave", -2, None, [1], lambda: z(2).repeat_interleave(t(3, -2)))
case(
    "lengths",
    "segment_reduce",
    -1,
    None,
    [0],
    lambda: torch.segment_reduce(z(2), "sum", lengths=t(-1, 3)),
)
case("poisson", "poisson", -1.0, None, [0], lambda: torch.poisson(t(-1.0)))
case("normal", "normal", -0.25, None, [1], lambda: torch.normal(z(2), t(1.0, -0.25)))
case("assertion", "_assert_async", 0, None, [0], lambda: torch._assert_async(t(0)))
case(
    "multilabel",
    "multilabel_margin_loss_forward",
    3,
    3,
    [0, 1],
    lambda: F.multilabel_margin_loss(z(1, 3), t([0, 3, -1])),
)
case(
    "unpool_3d",
    "max_unpool3d",
    8,
    8,
    [0, 0, 0, 0],
    lambda: F.max_unpool3d(z(1, 1, 1, 1), t([[[8]]]), 2),
)
case(
    "masked_scatter",
    "masked_scatter_",
    1,
    1,
    [2],
    lambda: z(3).masked_scatter_(t(True, False, True), z(1)),
)
case(
    "broadcast_mask",
    "masked_scatter_",
    1,
    7,
    [2, 0],
    lambda: z(3, 4).masked_scatter_(t([True], [False], [True]), z(7)),
)
# This broadcast mask selects exactly as many elements as the source has, so only the index after it
# is bad.
case(
    "full_broadcast_mask",
    "index",
    3,
    3,
    [0],
    lambda: z(3, 4).masked_scatter_(t([True], [False], [True]), z(8))[t(3)],
)
case(
    "repeat_total",
    "repeat_interleave",
    2,
    4,
    [1],
    lambda: z(2).repeat_interleave(t(1, 2), output_size=4),
)
case(
    "csr_rows",
    "_validate_compressed_sparse_indices",
    1,
    2,
    [2],
    lambda: aten._validate_compressed_sparse_indices(True, t(0, 2, 1), t(0, 1), 2, 4, 2),
)
case(
    "csr_columns",
    "_validate_compressed_sparse_indices",
    4,
    4,
    [1],
    lambda: aten._validate_compressed_sparse_indices(True, t(0, 1, 2), t(0, 4), 2, 4, 2),
)
# The sparse cases stay on the CPU: cuSPARSE checks no coordinate, and simcuda has no sparse
# tensors.
dense = torch.zeros
case("sparse_mm", "_sparse_addmm", 7, 4, [1, 1], lambda: torch.sparse.mm(edges(4, 4), dense(4, 2)))
case("sparse_matmul", "mm", 7, 5, [1, 1], lambda: edges(9, 5) @ dense(5, 2))
case("sparse_rows", "addmm", 3, 2, [0, 1], lambda: dense(2, 2).addmm(edges(2, 9), dense(9, 2)))
case("sparse_on_the_right", "mm", 7, 4, [1, 1], lambda: dense(2, 4) @ edges(4, 4))
case("sparse_mv", "mv", 7, 4, [1, 1], lambda: edges(4, 4) @ dense(4))
case(
    "singular",
    "_linalg_check_errors",
    1,
    None,
    [1],
    lambda: torch.linalg.cholesky(t([[1.0]], [[0.0]])),
)
case("bincount", "bincount", -4, None, [1], lambda: t(1, -4).bincount())
case(
    "packing",
    "_pack_padded_sequence",
    0,
    None,
    [1],
    lambda: torch.nn.utils.rnn.pack_padded_sequence(z(2, 2), [2, 0]),
)
# one_hot checks its input only on the CPU. On CUDA, the scatter_ inside it fails.
case(
    "one_hot",
    "one_hot" if DEVICE == "cpu" else "scatter_",
    3,
    3,
    [1] if DEVICE == "cpu" else [1, 0],
    lambda: F.one_hot(t(0, 3), 3),
)

with open("expected.json", "w") as file:
    json.dump(EXPECTED, file)
run_all()
