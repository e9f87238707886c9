"""One run names the kernel behind each of the faults in programs/, which follow public reports."""

from pathlib import Path

import pytest
from product import line_of

pytest.importorskip("triton")
pytestmark = pytest.mark.gpu
PROGRAMS = Path(__file__).parent / "programs"


def record(product, name):
    """Returns the program's path, and what `record` printed."""
    program = PROGRAMS / f"{name}.py"
    return program, product.use("cuda").record("python", program, "cuda").stderr


def test_label_that_leads_a_triton_kernel_outside_is_followed_to_its_sample(product):
    program, printed = record(product, "triton_fused_loss_label")
    assert "step 4 failed: target_logit_kernel read outside `weight`" in printed
    assert "leads to row 4294967196 of 1000" in printed
    assert "That is -100 as a uint32." in printed
    assert "compute-sanitizer" not in printed
    result = product.replay(product.capture())
    failure = result["failure"]
    assert not result["replayed"]
    assert (failure["op"], failure["samples"]) == ("target_logit_kernel", [18])
    assert (failure["argument"], failure["value"]) == ("labels", 4294967196)
    assert failure["line"] == line_of(program, "# culprit")
    access = failure["kernel"]["access"]
    assert access["line"] == line_of(program, "target = tl.load(")
    assert (access["kind"], access["argument"], access["overflow"]) == ("read", "weight", None)

    shrunk = product.json("minimize", product.capture(), "--trust")
    script = (product.folder / shrunk["folder"] / "repro.py").read_text()
    assert shrunk["script_confirmed"] and shrunk["holds_source"]
    assert shrunk["real_values"] == ["labels (1 value)"]
    assert "target_logit_kernel[(1, 1, 1)]" in script
    assert "target_gradient_kernel" not in script
    imported = {line.split()[1] for line in script.splitlines() if line.startswith("import ")}
    assert imported == {"torch", "triton", "triton.language"}


def test_offset_that_overflows_32_bits_is_recognised(product):
    _, printed = record(product, "triton_slot_overflow")
    assert "16400 * 131072 does not fit into a 32-bit integer" in printed
    assert ".to(tl.int64)" in printed
    failure = product.failure(product.capture())
    assert (failure["op"], failure["step"], failure["samples"]) == ("fetch_state_kernel", 5, [21])
    assert failure["kernel"]["access"]["bytes_outside"] < -(8 * 10**9)
    assert product.capture().stat().st_size < 20 << 20
    # The job's global BLOCK has only its name in common with the kernel's parameter.
    assert "BLOCK = " not in product.run("torchrepro", "minimize", "--trust", "out").stdout


def test_nan_is_traced_to_the_triton_kernel_that_made_it(product):
    program, _ = record(product, "triton_softcap_nan")
    failure = product.failure(product.capture())
    assert (failure["op"], failure["step"]) == ("capped_attention_kernel", 5)
    assert (failure["line"], failure["samples"]) == (line_of(program, "# culprit"), [22])


def test_stock_op_that_exceeds_the_grid_is_named_with_the_size(product):
    program, printed = record(product, "stock_attention_grid")
    assert "69632 entries in dimension 0" in printed
    assert "To find the op" not in printed
    failure = product.failure(product.capture())
    assert (failure["line"], failure["step"]) == (line_of(program, "# culprit"), 4)
    assert failure["kernel"]["oversized_grid"] == 69632


def test_graph_that_uses_freed_memory_is_reported_with_both_lines(product):
    program, printed = record(product, "graph_freed_workspace")
    assert "a CUDA graph used memory that the job had freed" in printed
    failure = product.failure(product.capture())
    assert (failure["line"], failure["inside"]) == (line_of(program, "# culprit"), "cuda_graph")
    assert failure["kernel"]["freed"]["line"] == line_of(program, "# cause")


def test_custom_op_is_named_with_the_nan_in_its_input(product):
    program, printed = record(product, "custom_op_nan_router")
    assert "gates[5, 0] = nan" in printed
    failure = product.failure(product.capture())
    assert (failure["op"], failure["module"]) == ("tiny_moe::combine", "model")
    assert (failure["line"], failure["samples"]) == (line_of(program, "# culprit"), [37])
    assert failure["non_finite"]["line"] == line_of(program, "# cause")

    # With the op's definition in front, the written call faults too.
    shrunk = product.json("minimize", product.capture())
    assert not shrunk["script_confirmed"] and not shrunk["holds_source"]
    script = (product.folder / shrunk["folder"] / "repro.py").read_text()
    assert "torch.ops.tiny_moe.combine(answers=answers, gates=gates)" in script
    code = f"import sys; sys.path.insert(0, {str(PROGRAMS)!r}); import {program.stem}\n{script}"
    assert "illegal memory access" in product.run("python", "-c", code).stderr


def test_unseen_kernel_is_placed_inside_its_autograd_function(product):
    program, printed = record(product, "ctypes_misaligned_view")
    assert "torchrepro: step 6 ended" in printed
    assert "Argument 1 is aligned to only 4 bytes" in printed
    result = product.replay(product.capture(), outcome="passed")
    function = result["stopped"]["function"]
    assert (function["name"], function["line"]) == (
        "Swish.forward",
        line_of(program, "Swish.apply("),
    )
