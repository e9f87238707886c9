"""Tests that need a real GPU: NCCL, Triton, real timing, and full-size models."""

from pathlib import Path

import pytest
from product import ON_REAL_GPU, line_of

HERE = Path(__file__).parent
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not ON_REAL_GPU, reason="needs a real GPU")]
SCENARIOS = "real_gpu.py"
PROGRAM = HERE / SCENARIOS


def summary(failure):
    return failure["op"], failure["value"], failure["step"], failure["samples"]


@pytest.mark.parametrize(
    "name",
    [
        "host_far_ahead",
        "resnet50_in_bfloat16",
        "expandable_segments",
        "ddp_on_nccl-rank0",
        "fsdp_on_nccl-rank0",
    ],
)
def test_bad_label(product, scenarios, name):
    failure = product.failure(scenarios("cuda")[name])
    assert summary(failure) == ("aten::nll_loss_forward", 7, 3, [13])
    assert (failure["line"], failure["values"]) == (line_of(PROGRAM, "# culprit"), "exact")


def test_bad_token(product, scenarios):
    failure = product.failure(scenarios("cuda")["gpt2_in_bfloat16"])
    assert summary(failure) == ("aten::embedding", 50257, 3, [13])


def test_nan_with_the_host_far_ahead(product, scenarios):
    failure = product.failure(scenarios("cuda")["nan_with_the_host_far_ahead"])
    assert (failure["step"], failure["samples"]) == (3, [13])


def test_index_that_triton_wrote(product, scenarios):
    failure = product.failure(scenarios("cuda")["index_from_triton"])
    assert (failure["op"], failure["value"], failure["values"]) == ("aten::index", 7, "exact")


def test_illegal_address_in_triton_blames_no_op(product, scenarios):
    capture = scenarios("cuda")["illegal_address_in_triton"]
    result = product.run("torchrepro", "replay", capture)
    assert result.returncode == 0, result.stdout  # Every recorded op passes on the CPU.
    assert "illegal memory access" in result.stdout
    assert "compute-sanitizer" in result.stdout
    assert product.json("compare", capture)["verdict"] == "not_reproduced"


def test_memory_is_shown_with_the_line_that_holds_it(product, scenarios):
    result = product.json("compare", scenarios("cuda")["kept_activations"])
    largest = result["memory"]["largest"][0]
    assert (result["verdict"], largest["line"]) == ("memory", line_of(PROGRAM, "# kept"))
