"""CPU forms against the ordinary modules, the meta kernels and, on a GPU, the real kernels."""

import re

import pytest
import torch
from forms.cases import CASES, attention_op
from product import TESTS

aten = torch.ops.aten

# Their results are unknown in a CPU replay, unless the recorder saved them.
WITHOUT_FORM = re.compile(
    r"miopen"  # ROCm
    r"|cslt|semi_structured|int4pack|mixed_dtypes|scaled_(grouped_)?mm|quantized|triton"  # Packed.
    r"|^_(flash|efficient|cudnn)_attention_(forward|backward)"  # For nested and variable lengths.
    r"|_fused_dropout|_fill_mem_eff_dropout_mask_|_philox_"  # Random.
    r"|[._]out$|^record_stream$"  # No trace needs these run.
)


def has_kernel(name, *keys):
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys)


@pytest.fixture(scope="module", autouse=True)
def forms_as_cpu_kernels():
    torch.ops.load_library(TESTS.parent / "build" / "libforms_as_kernels.so")


def values_and_gradients(function, inputs):
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    results = list(function(*leaves))
    weighted = [
        (result * torch.arange(result.numel()).cos().view(result.shape).to(result)).sum()
        for result in results
        if result.requires_grad
    ]
    gradients = (
        torch.autograd.grad(sum(weighted), leaves, materialize_grads=True) if weighted else []
    )
    return [tensor.detach().cpu() for tensor in [*results, *gradients]]


def run(name, device, by_op):
    torch.manual_seed(0)
    inputs, *functions = CASES[name](device)
    return values_and_gradients(functions[0 if by_op else 1], inputs)


@pytest.mark.parametrize("name", CASES)
def test_form_agrees_with_the_ordinary_module(name):
    torch.testing.assert_close(
        run(name, "cpu", True), run(name, "cpu", False), rtol=1e-4, atol=1e-4
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_form_agrees_with_the_real_kernel(name):
    torch.testing.assert_close(
        run(name, "cpu", True), run(name, "cuda", True), rtol=2e-2, atol=2e-2
    )


def attention_results(kind, device):
    q, k, v = (torch.ones(2, 4, length, 8, device=device) for length in (33, 7, 7))
    return attention_op(kind, q, k, v, None, False)[:2]


def rnn_results(mode, device):
    def ones(*sizes):
        return torch.ones(sizes, device=device)

    rows = 20 if mode == 2 else 15
    weights, cx = [ones(rows, 4), ones(rows, 5)], ones(1, 2, 5) if mode == 2 else None
    options = [mode, 5, 0, 1, True, 0.0, True, False, [], None]
    return aten._cudnn_rnn(ones(2, 3, 4), weights, 2, None, ones(1, 2, 5), cx, *options)[:3]


# The replayer lays each result out as it was recorded, so a form need only match the shapes.
@pytest.mark.parametrize(
    ("results", "variant"),
    [
        (attention_results, "flash"),
        (attention_results, "efficient"),
        (attention_results, "cudnn"),
        (rnn_results, 2),
        (rnn_results, 3),
    ],
)
def test_shapes_are_those_of_the_meta_kernel(results, variant):
    ours, theirs = (
        [result.shape for result in results(variant, device)] for device in ("cpu", "meta")
    )
    assert ours == theirs


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch lists no CUDA kernels")
def test_every_cuda_only_op_has_a_form_or_is_known_to_lack_one():
    composites = [
        f"Composite{kind}"
        for kind in ("ImplicitAutograd", "ExplicitAutograd", "ExplicitAutogradNonFunctional")
    ]
    lacking = [
        name.removeprefix("aten::")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::")
        and has_kernel(name, "CUDA")
        and not has_kernel(name, "CPU", *composites)
    ]
    assert "miopen_rnn" in lacking
    assert [name for name in lacking if not WITHOUT_FORM.search(name)] == []
