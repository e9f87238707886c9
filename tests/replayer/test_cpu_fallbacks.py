"""CPU forms against the ordinary modules, the meta kernels and the CUDA ops."""

import json
import re
from pathlib import Path

import pytest
import torch
from forms.cases import CASES, run
from product import BUILD, Product
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

HERE = Path(__file__).parent
FORMS = BUILD / "libfallbacks_as_kernels.so"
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
    torch.ops.load_library(FORMS)


@pytest.mark.parametrize("name", CASES)
def test_form_agrees_with_the_ordinary_module(name):
    torch.testing.assert_close(
        run(name, "cpu", True), run(name, "cpu", False), rtol=1e-4, atol=1e-4
    )


@pytest.fixture(scope="module")
def differences_from_cuda(tmp_path_factory):
    product = Product(tmp_path_factory.mktemp("forms"), "cuda")
    result = product.run("python", HERE / "fallbacks" / "against_cuda.py", FORMS)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_form_agrees_with_the_cuda_op(differences_from_cuda, name):
    assert differences_from_cuda[name] == ""


class AgainstMetaKernels(TorchDispatchMode):
    """Gives each result of a CUDA-only op the layout of its meta kernel's, as a replay does."""

    def __init__(self):
        super().__init__()
        self.compared = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        ours = op(*args, **(kwargs or {}))
        if "as_kernels.cpp" not in torch._C._dispatch_dump(op.name()):
            return ours
        try:
            on_meta = tree_map_only(torch.Tensor, meta_like, (args, kwargs or {}))
            theirs = op(*on_meta[0], **on_meta[1])
        except (NotImplementedError, TypeError):  # It has none, or one that ignores the overload.
            return ours
        self.compared.add(op.name())
        if isinstance(ours, torch.Tensor):
            return as_recorded(ours, theirs)
        return tuple(map(as_recorded, ours, theirs))


def meta_like(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def as_recorded(ours, theirs):
    # A form leaves out what only the real kernel can make, such as a reserve or a seed.
    if not isinstance(ours, torch.Tensor) or theirs is None or ours.numel() == 0:
        return ours
    kept = torch.ops.forms.as_recorded(ours, theirs)
    assert (kept.shape, kept.stride()) == (theirs.shape, theirs.stride())
    return kept


def test_shapes_and_strides_are_those_of_the_meta_kernels():
    mode = AgainstMetaKernels()
    for name in CASES:
        with mode:
            laid_out = run(name, "cpu", True)
        torch.testing.assert_close(laid_out, run(name, "cpu", False), rtol=1e-4, atol=1e-4)
    print(sorted(mode.compared))
    assert len(mode.compared) >= 12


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
