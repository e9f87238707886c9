"""The CPU fallbacks agree with the ordinary modules, the meta kernels and the CUDA ops."""

import json
import re
from pathlib import Path

import pytest
import torch
from fallbacks.cases import CASES, run
from product import BUILD, Product
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

HERE = Path(__file__).parent
FALLBACK_LIBRARY = BUILD / "libfallbacks_as_kernels.so"
# These CUDA-only ops have no CPU fallback. Their results are unknown in a CPU replay, unless the
# recorder saved them.
WITHOUT_FALLBACK = re.compile(
    r"miopen"  # ROCm
    # These ops take packed or quantized data.
    r"|cslt|semi_structured|int4pack|mixed_dtypes|scaled_(grouped_)?mm|quantized|triton"
    r"|^_(flash|efficient|cudnn)_attention_(forward|backward)"  # Nested or ragged inputs.
    r"|_fused_dropout|_fill_mem_eff_dropout_mask_|_philox_"  # Random.
    r"|[._]out$|^record_stream$"  # A replay never needs to run these ops.
)
# The shape test must reach at least these ops. A newer torch may have meta kernels for more.
WITH_META_KERNEL = {
    *(
        f"{op}{suffix}"
        for op in [
            "_fused_rms_norm",
            "_scaled_dot_product_cudnn_attention",
            "_scaled_dot_product_efficient_attention",
            "_scaled_dot_product_flash_attention",
            "cudnn_batch_norm",
        ]
        for suffix in ["", "_backward"]
    ),
    "_cudnn_rnn",
    "_masked_scale",
    "_thnn_fused_lstm_cell",
    "_thnn_fused_lstm_cell_backward_impl",
    "bmm.dtype",
    "log_sigmoid_backward",
    "mm.dtype",
}


def has_kernel(name, *keys):
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys)


@pytest.fixture(scope="module", autouse=True)
def fallbacks_as_cpu_kernels():
    torch.ops.load_library(FALLBACK_LIBRARY)


@pytest.mark.parametrize("name", CASES)
def test_fallback_agrees_with_the_ordinary_module(name):
    torch.testing.assert_close(
        run(name, "cpu", True), run(name, "cpu", False), rtol=1e-4, atol=1e-4
    )


@pytest.fixture(scope="module")
def differences_from_cuda(tmp_path_factory):
    product = Product(tmp_path_factory.mktemp("fallbacks"), "cuda")
    result = product.run("python", HERE / "fallbacks" / "against_cuda.py", FALLBACK_LIBRARY)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_fallback_agrees_with_cuda(differences_from_cuda, name):
    """See fallbacks/against_cuda.py for what this shows on simcuda, and what needs a real GPU."""
    assert differences_from_cuda[name] == ""


class AgainstMetaKernels(TorchDispatchMode):
    """Checks the shape of each fallback's results against the op's meta kernel.

    A fallback may return any strides. As a replay does, this mode then stores each result in the
    recorded layout, for which the meta kernel's layout stands here.
    """

    def __init__(self):
        super().__init__()
        self.compared_ops = set()
        self.results_with_other_strides = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **(kwargs or {}))
        if "as_kernels.cpp" not in torch._C._dispatch_dump(op.name()):
            return results
        meta_args, meta_kwargs = tree_map_only(torch.Tensor, meta_like, (args, kwargs or {}))
        try:
            expected = op(*meta_args, **meta_kwargs)
        except (NotImplementedError, TypeError):  # No meta kernel exists for this overload.
            return results
        self.compared_ops.add(op.name().removeprefix("aten::"))
        if isinstance(results, torch.Tensor):
            return self.in_recorded_layout(results, expected)
        return tuple(map(self.in_recorded_layout, results, expected))

    def in_recorded_layout(self, result, expected):
        # A fallback leaves out what only the real kernel can make, such as a reserve or a seed.
        if not isinstance(result, torch.Tensor) or expected is None or result.numel() == 0:
            return result
        assert result.shape == expected.shape
        self.results_with_other_strides += result.stride() != expected.stride()
        stored = torch.ops.fallbacks.as_recorded(result, expected)
        torch.testing.assert_close(stored, result.to(expected.dtype), rtol=0, atol=0)
        return stored


def meta_like(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def test_results_have_the_shapes_of_the_meta_kernels_and_keep_their_values_in_that_layout():
    mode = AgainstMetaKernels()
    for name in CASES:
        with mode:
            laid_out = run(name, "cpu", True)
        torch.testing.assert_close(laid_out, run(name, "cpu", False), rtol=1e-4, atol=1e-4)
    assert mode.compared_ops >= WITH_META_KERNEL
    assert mode.results_with_other_strides > 0


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch lists no CUDA kernels")
def test_every_cuda_only_op_has_a_fallback_or_is_known_to_lack_one():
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
    assert [name for name in lacking if not WITHOUT_FALLBACK.search(name)] == []
