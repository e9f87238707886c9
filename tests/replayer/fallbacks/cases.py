"""For each CUDA-only op: a call that uses the op, and the same computation by ordinary modules.

A case takes a device and returns (inputs, by_op, by_module). Both functions take the inputs and
return tensors. Autograd calls the backward ops, as it does in a job.
"""

import itertools

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import PackedSequence

aten = torch.ops.aten
CASES = {}


def case(*variants):
    def register(function):
        for variant in variants or [()]:
            name = "-".join([function.__name__, *map(str, variant)])
            CASES[name] = lambda device, variant=variant: function(device, *variant)
        return function

    return register


def run(name, device, by_op):
    """Returns the results of a case and the gradients of its inputs, as CPU tensors."""
    torch.manual_seed(0)
    inputs, *functions = CASES[name](device)
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    results = list(functions[0 if by_op else 1](*leaves))
    weighted = [
        (result * torch.arange(result.numel()).cos().view(result.shape).to(result)).sum()
        for result in results
        if result.requires_grad
    ]
    gradients = (
        torch.autograd.grad(sum(weighted), leaves, materialize_grads=True) if weighted else []
    )
    return [tensor.detach().cpu() for tensor in [*results, *gradients]]


def randn(device, *shapes):
    return [torch.randn(shape).to(device) for shape in shapes]


@case(
    *itertools.product(
        ["RNN_RELU", "RNN_TANH", "LSTM", "GRU"], ["default", "packed", "batch_first", "unbiased"]
    ),
    ("LSTM", "projected"),
)
def rnn(device, mode, kind):
    options = {
        "bias": kind != "unbiased",
        "batch_first": kind == "batch_first",
        "bidirectional": True,
    }
    projected = 3 if kind == "projected" else 0
    module = {
        "LSTM": lambda: torch.nn.LSTM(4, 5, 2, proj_size=projected, **options),
        "GRU": lambda: torch.nn.GRU(4, 5, 2, **options),
    }.get(mode, lambda: torch.nn.RNN(4, 5, 2, nonlinearity=mode[4:].lower(), **options))()
    names, weights = zip(*module.named_parameters())
    batch_sizes = [3, 2, 1] if kind == "packed" else []
    inputs = randn(device, (6, 4) if batch_sizes else (3, 3, 4), (4, 3, projected or 5), (4, 3, 5))

    def by_op(x, hx, cx, *weights):
        results = aten._cudnn_rnn(
            x,
            weights,
            len(weights) // 4,
            None,
            hx,
            cx if mode == "LSTM" else None,
            ["RNN_RELU", "RNN_TANH", "LSTM", "GRU"].index(mode),
            5,
            projected,
            2,
            options["batch_first"],
            0.0,
            True,
            True,
            batch_sizes,
            None,
        )
        return results[: 3 if mode == "LSTM" else 2]

    def by_module(x, hx, cx, *weights):
        x = PackedSequence(x, torch.tensor(batch_sizes)) if batch_sizes else x
        state = (hx, cx) if mode == "LSTM" else hx
        output, state = torch.func.functional_call(module, dict(zip(names, weights)), (x, state))
        return output.data if batch_sizes else output, *(state if mode == "LSTM" else [state])

    return [*inputs, *(weight.detach().to(device) for weight in weights)], by_op, by_module


@case(("gru", 3), ("lstm", 4))
def cell(device, kind, gates):
    def by_op(x, h, c, w_ih, w_hh, b_ih, b_hh):
        op = getattr(aten, f"_thnn_fused_{kind}_cell")
        return op(x @ w_ih.t(), h @ w_hh.t(), h if kind == "gru" else c, b_ih, b_hh)[:-1]

    def by_module(x, h, c, *weights):
        return (
            [torch.gru_cell(x, h, *weights)]
            if kind == "gru"
            else torch.lstm_cell(x, (h, c), *weights)
        )

    rows = gates * 5
    return randn(device, (2, 4), (2, 5), (2, 5), (rows, 4), (rows, 5), rows, rows), by_op, by_module


def with_running_stats(normalise):
    def call(x, weight, bias):
        mean, variance = x.new_full([3], 0.5), x.new_full([3], 2.0)
        return normalise(x, weight, bias, mean, variance), mean, variance

    return call


def ordinary_batch_norm(training):
    return with_running_stats(
        lambda x, w, b, *running: F.batch_norm(x, *running, w, b, training, 0.2, 1e-3)
    )


@case((True,), (False,))
def batch_norm(device, training):
    by_op = with_running_stats(
        lambda *tensors: aten.cudnn_batch_norm(*tensors, training, 0.2, 1e-3)[0]
    )
    return randn(device, (4, 3, 2, 5), 3, 3), by_op, ordinary_batch_norm(training)


class OverTwoRanks(torch.autograd.Function):
    """Calls the ops of SyncBatchNorm, with two parts of one batch in place of two ranks."""

    @staticmethod
    def forward(ctx, x, weight, bias, running_mean, running_var):
        parts = x.split([3, 2])
        means, invstds = map(
            torch.stack, zip(*(aten.batch_norm_stats(part, 1e-3) for part in parts))
        )
        counts = x.new_tensor([part.numel() // 3 for part in parts])
        stats = aten.batch_norm_gather_stats_with_counts(
            x, means, invstds, running_mean, running_var, 0.2, 1e-3, counts
        )
        ctx.save_for_backward(x, *stats, weight, counts.int())
        return aten.batch_norm_elemt(x, weight, bias, *stats, 1e-3)

    @staticmethod
    def backward(ctx, grad):
        *saved, counts = ctx.saved_tensors
        *sums, grad_weight, grad_bias = aten.batch_norm_backward_reduce(
            grad, *saved, True, True, True
        )
        return (
            aten.batch_norm_backward_elemt(grad, *saved, *sums, counts),
            grad_weight,
            grad_bias,
            None,
            None,
        )


@case()
def sync_batch_norm(device):
    return (
        randn(device, (5, 3, 4), 3, 3),
        with_running_stats(OverTwoRanks.apply),
        ordinary_batch_norm(True),
    )


@case()
def rms_norm(device):
    def by_module(x, weight):
        return [x * (x.square().mean((-2, -1), keepdim=True) + 1e-3).rsqrt() * weight]

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            output, rstd = aten._fused_rms_norm(x, [3, 4], weight, 1e-3)
            ctx.save_for_backward(x, rstd, weight)
            return output

        @staticmethod
        def backward(ctx, grad):
            x, rstd, weight = ctx.saved_tensors
            return aten._fused_rms_norm_backward(grad, x, [3, 4], rstd, weight, [True, True])

    return randn(device, (2, 3, 4), (3, 4)), lambda *inputs: [Fused.apply(*inputs)], by_module


def attention_op(kind, q, k, v, bias, causal):
    op = getattr(aten, f"_scaled_dot_product_{kind}_attention")
    return op(q, k, v, *([] if kind == "flash" else [bias, True]), is_causal=causal)


@case(
    ("flash", "default"),
    ("flash", "causal"),
    ("flash", "grouped"),
    ("efficient", "causal"),
    ("efficient", "bias"),
    ("cudnn", "causal"),
    ("cudnn", "default"),
)
def attention(device, kind, variant):
    def by_op(*inputs):
        # The real kernels take only half precision.
        q, k, v, bias = (tensor.half() if tensor.is_cuda else tensor for tensor in inputs)
        return [
            attention_op(kind, q, k, v, bias if variant == "bias" else None, variant == "causal")[
                0
            ].float()
        ]

    def by_module(q, k, v, bias):
        with sdpa_kernel(SDPBackend.MATH):
            mask = bias if variant == "bias" else None
            return [
                F.scaled_dot_product_attention(
                    q, k, v, mask, is_causal=variant == "causal", enable_gqa=True
                )
            ]

    shared = (2, 2 if variant == "grouped" else 4, 16, 8)
    return randn(device, (2, 4, 16, 8), shared, shared, (2, 4, 16, 16)), by_op, by_module


@case()
def ctc_loss(device):
    targets, lengths = torch.tensor([1, 2, 3, 1, 1], dtype=torch.int32), ([6, 6], [3, 2])
    return (
        randn(device, (6, 2, 4)),
        lambda x: aten._cudnn_ctc_loss(x.log_softmax(2), targets, *lengths, 0, True, False)[:1],
        lambda x: [F.ctc_loss(x.log_softmax(2), targets.long(), *lengths, reduction="none")],
    )


@case()
def grid_sampling(device):
    def by_op(x, theta):
        return [aten.cudnn_grid_sampler(x, aten.cudnn_affine_grid_generator(theta, 2, 3, 4, 5))]

    def by_module(x, theta):
        return [F.grid_sample(x, F.affine_grid(theta, x.shape, True), align_corners=True)]

    return randn(device, (2, 3, 4, 5), (2, 2, 3)), by_op, by_module


def forward_only(name, shapes, by_op, by_module):
    def build(device):
        with_no_grad = (
            torch.no_grad()(lambda *inputs, f=f: [f(*inputs)]) for f in (by_op, by_module)
        )
        return randn(device, *shapes), *with_no_grad

    CASES[name] = build


def in_halves(function):
    return lambda *inputs: function(*(tensor.half() for tensor in inputs))


def in_rounded_floats(function):
    return lambda *inputs: function(*(tensor.half().float() for tensor in inputs))


for name, shapes in [
    ("mm", [(2, 3), (3, 4)]),
    ("bmm", [(2, 2, 3), (2, 3, 4)]),
    ("addmm", [(2, 4), (2, 3), (3, 4)]),
    ("baddbmm", [(2, 2, 4), (2, 2, 3), (2, 3, 4)]),
]:
    op = getattr(aten, name)
    forward_only(
        name,
        shapes,
        in_halves(lambda *inputs, op=op: op.dtype(*inputs, torch.float32)),
        in_rounded_floats(op),
    )

IMAGES, ONES, TWOS = (2, 4, 6, 6), [1, 1], [2, 2]
forward_only(
    "convolution",
    [IMAGES, (6, 2, 3, 3)],
    lambda x, w: aten.cudnn_convolution(x, w, ONES, TWOS, ONES, 2, False, False, False),
    lambda x, w: F.conv2d(x, w, None, 2, 1, 1, 2),
)
forward_only(
    "transposed",
    [IMAGES, (4, 2, 3, 3)],
    lambda x, w: aten.cudnn_convolution_transpose(
        x, w, ONES, ONES, TWOS, ONES, 1, False, False, False
    ),
    lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1),
)
forward_only(
    "add_relu",
    [IMAGES, (4, 4, 3, 3), IMAGES, 4],
    lambda x, w, z, b: aten.cudnn_convolution_add_relu(x, w, z, 0.5, b, ONES, ONES, ONES, 1),
    lambda x, w, z, b: (F.conv2d(x, w, b, 1, 1) + z / 2).relu(),
)
forward_only(
    "depthwise",
    [IMAGES, (8, 1, 3, 3)],
    lambda x, w: aten._conv_depthwise2d(x, w, [3, 3], None, ONES, ONES, ONES),
    lambda x, w: F.conv2d(x, w, None, 1, 1, 1, 4),
)
forward_only(
    "masked_scale",
    [5],
    lambda x: aten._masked_scale(x, (x > 0).byte(), 2.0),
    lambda x: 2 * x.relu(),
)
forward_only(
    "log_sigmoid",
    [5, 5],
    lambda g, x: aten.log_sigmoid_backward(g, x, x.new_empty(0)),
    lambda g, x: g / (1 + x.exp()),
)
