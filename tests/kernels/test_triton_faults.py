"""A fault in a Triton kernel is explained down to the line inside the kernel."""

from pathlib import Path

import pytest
from product import Product, line_of

pytest.importorskip("triton")
pytestmark = pytest.mark.gpu
SCENARIOS = "triton_faults.py"
PROGRAM = Path(__file__).parent / SCENARIOS


@pytest.fixture
def failure_of(product, scenarios):
    return lambda name: product.failure(scenarios("cuda")[name])


@pytest.mark.parametrize(
    ("name", "evidence"),
    [
        ("in_a_helper", ["marks"]),
        ("computed_row", ["marks"]),
        ("fault_then_bad_label", ["marks"]),
        ("on_two_streams", ["marks", "interpreter"]),
        ("in_a_cuda_graph", ["marks"]),
        ("late_in_a_cuda_graph", ["interpreter"]),
    ],
)
def test_kernel_line_and_sample_are_named(failure_of, name, evidence):
    failure = failure_of(name)
    assert (failure["op"], failure["samples"], failure["position"]) == ("gather_rows", [13], [1])
    assert failure["line"] == line_of(PROGRAM, "# launches the gather")
    kernel = failure["kernel"]
    assert kernel["evidence"] in evidence
    assert (kernel["access"]["argument"], kernel["access"]["program"]) == ("table", [1, 0, 0])
    assert kernel["access"]["line"] == line_of(PROGRAM, "# gathers")
    assert {"argument": "rows", "least": "2", "most": str(1 << 40), "nans": 0} in kernel["values"]


def test_fault_in_a_backward_kernel(failure_of):
    failure = failure_of("in_backward")
    assert (failure["op"], failure["phase"], failure["step"]) == ("scatter_rows", "backward", 3)
    assert failure["line"] == line_of(PROGRAM, "# in backward")
    assert (failure["kernel"]["access"]["kind"], failure["samples"]) == ("update", [13])


def test_autotuned_kernel_with_a_bad_stride_blames_no_element(product, scenarios, failure_of):
    failure = failure_of("autotuned")
    assert (failure["op"], failure["argument"], failure["samples"]) == ("spread", None, None)
    access = failure["kernel"]["access"]
    assert (access["kind"], access["line"]) == ("write", line_of(PROGRAM, "# spreads"))
    shrunk = product.use("cuda").json(
        "minimize", scenarios("cuda")["autotuned"], "--trust", "-o", "min"
    )
    assert shrunk["script_confirmed"]
    assert "SCALE=2.0" in (product.folder / "min" / "repro.py").read_text()


def test_failed_assertion_is_followed_to_its_sample(failure_of):
    failure = failure_of("failed_assertion")
    assert (failure["op"], failure["value"], failure["samples"]) == ("check_rows", 10, [13])
    assert failure["kernel"]["access"]["line"] == line_of(PROGRAM, "# asserts")


@pytest.mark.parametrize("name", ["overwrites_its_rows", "graph_with_freed_placeholder"])
def test_sample_is_found_from_the_values_before_the_launch(failure_of, name):
    failure = failure_of(name)
    assert (failure["op"], failure["value"], failure["samples"]) == (
        "gather_and_shift",
        1 << 40,
        [13],
    )


def test_valid_row_is_not_blamed_for_a_wrong_stride(product, scenarios, failure_of):
    failure = failure_of("wrong_stride")
    assert (failure["kernel"]["access"]["argument"], failure["samples"]) == ("table", None)
    shrunk = product.use("cuda").json(
        "minimize", scenarios("cuda")["wrong_stride"], "--trust", "-o", "min"
    )
    assert shrunk["script_confirmed"]
    assert "NAME (a text)" in shrunk["real_values"]


def test_grid_that_is_too_large_is_named(failure_of):
    kernel = failure_of("grid_too_large")["kernel"]
    assert (kernel["evidence"], kernel["oversized_grid"]) == ("refused_launch", 70000)


def test_kernel_that_completed_is_not_blamed_for_a_later_fault(failure_of):
    failure = failure_of("harmless_overrun_then_bad_label")
    assert (failure["line"], failure["kernel"]) == (line_of(PROGRAM, "# has the bad label"), None)


def test_exit_code_says_whether_the_kernel_ran(product, scenarios):
    capture = scenarios("cuda")["in_a_helper"]
    assert not product.json("replay", capture, exits=1)["replayed"]
    assert not product.json("replay", capture, "--mode", "cpu", exits=125)["replayed"]
    assert product.json("replay", capture, "--mode", "cpu", "--trust", exits=1)["replayed"]
    assert "gather_rows read outside `table`" in product.json("compare", capture)["explanation"]


def test_script_is_not_called_confirmed_without_a_gpu(product, scenarios):
    without_gpu = Product(product.folder)
    without_gpu.unplug()
    result = without_gpu.run(
        "torchrepro", "minimize", "--trust", scenarios("cuda")["in_a_helper"], "-o", "min"
    )
    assert "NOT confirmed: there is no GPU here" in result.stdout
    assert "the source code of gather_rows and what it calls" in result.stdout
    script = (product.folder / "min" / "repro.py").read_text()
    assert "def row_at(" in script
    assert "scatter_rows" not in script
    assert "illegal memory access" in product.use("cuda").run("python", "min/repro.py").stderr
