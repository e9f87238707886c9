"""`compare` tells the program's mistakes, a full GPU and a wrong kernel apart."""

from pathlib import Path

import pytest
from product import Product, line_of

HERE = Path(__file__).parent
PROGRAM = HERE / "device_mistakes.py"
SMALL_AND_WRONG_GPU = {"SIMCUDA_MEGABYTES": "96", "SIMCUDA_WRONG": "argmax:200"}
WRONG_FLOATS = {"SIMCUDA_WRONG": "addmm:200"}


def on_cuda(folder, env):
    product = Product(folder, "cuda")
    product.env |= env
    return product


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    found = on_cuda(tmp_path_factory.mktemp("faults"), SMALL_AND_WRONG_GPU).record_scenarios(
        PROGRAM, ["--memory", "8M"]
    )
    floats = on_cuda(
        tmp_path_factory.mktemp("floats"), SMALL_AND_WRONG_GPU | WRONG_FLOATS
    ).record_scenarios(PROGRAM)
    return found | {"wrong_probability": floats["wrong_probability"]}


@pytest.fixture
def product(tmp_path):
    return on_cuda(tmp_path, SMALL_AND_WRONG_GPU)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("forgotten_mask", "on one device"),
        ("forgotten_module", "on one device"),
        ("forgotten_before_an_rnn", "on one device"),
        ("two_gpus", "on one device"),
        ("numpy_of_a_gpu_tensor", ".cpu()"),
        ("integer_product", "The CPU takes these arguments"),
        ("double_input", "`torchrepro replay` explains"),
    ],
)
def test_mistake_of_the_program(product, captures, name, advice):
    result = product.json("compare", captures[name])
    assert (result["verdict"], advice in result["next"]) == ("program", True)
    product.unplug()
    assert product.json("compare", captures[name])["verdict"] == "program"


def test_misplaced_tensor_is_named_with_its_line(product, captures):
    text = product.run("torchrepro", "replay", captures["forgotten_mask"]).stdout
    assert f"'other' is on cpu, from ones at {PROGRAM}:{line_of(PROGRAM, '# left on')}\n" in text


def test_op_is_found_although_python_renames_the_types_in_its_error(product, captures):
    text = product.run("torchrepro", "replay", captures["forgotten_module"]).stdout
    assert "'weight' is on cpu" in text
    result = product.json("minimize", captures["double_input"], "-o", "min")
    assert result["script_confirmed"]


def test_memory_is_shown_with_the_line_that_holds_it(product, captures):
    result = product.json("compare", captures["kept_activations"])
    largest = result["memory"]["largest"][0]
    assert (result["verdict"], largest["op"], largest["line"]) == (
        "memory",
        "aten::empty",
        line_of(PROGRAM, "# kept"),
    )
    assert largest["bytes"] == largest["tensors"] * (8 << 20) > 48 << 20
    assert (
        "  Largest   " in product.run("torchrepro", "compare", captures["kept_activations"]).stdout
    )


def test_running_out_and_recovering_is_not_the_verdict(product, captures):
    result = product.json("compare", captures["error_after_running_out"])
    assert (result["verdict"], result["memory"]) == ("program", None)


@pytest.mark.parametrize(
    ("name", "op", "marker", "error"),
    [
        ("wrong_argmax", "argmax", "# wrong argmax", 1000),
        ("wrong_value_passes_a_check_first", "argmax", "# wrong before a check", 1000),
        ("wrong_value_goes_through_the_host", "argmax", "# wrong before a copy", 1000),
        ("wrong_probability", "addmm", "torch.addmm(", 1),
    ],
)
def test_wrong_kernel_is_named(product, captures, name, op, marker, error):
    product.env |= WRONG_FLOATS if op == "addmm" else {}
    result = product.json("compare", captures[name])
    found = result["divergence"]
    assert (result["verdict"], found["op"], found["line"], found["repeated"]) == (
        "device",
        f"aten::{op}",
        line_of(PROGRAM, marker),
        True,
    )
    assert float(found["on_device"]) - float(found["on_cpu"]) == pytest.approx(error)


def test_kernel_is_not_blamed_until_a_gpu_repeats_its_wrong_value(product, captures):
    del product.env["SIMCUDA_WRONG"]
    for has_gpu in (True, False):
        result = product.json("compare", captures["wrong_argmax"])
        assert (result["verdict"], result["divergence"]["repeated"]) == ("not_reproduced", False)
        assert ("no GPU here" in result["explanation"]) != has_gpu
        product.unplug()
    assert "Do not change the data" in product.replay(captures["wrong_argmax"])["next"]
    product.json("minimize", captures["wrong_argmax"], "-o", "min")
    report = (product.folder / "min" / "report.md").read_text()
    assert "shows only the consequence" in report
    assert "a mistake in the program" not in report


@pytest.mark.parametrize(
    ("name", "sure"), [("right_argmax_of_too_many_columns", True), ("from_unsaved_weights", False)]
)
def test_bad_value_from_a_correct_kernel(product, captures, name, sure):
    result = product.json("compare", captures[name])
    assert (result["verdict"], result["divergence"]) == ("program", None)
    assert ("not ruled out" in result["explanation"]) != sure
