"""`verify` names an op that returns wrong values, and is silent about rounding."""

import sys
from pathlib import Path

import pytest
from product import (
    CORPUS,
    DEVICES_WITH_GPU,
    GPU_OUTPUT,
    INDUCTOR_DEVICES,
    TESTS,
    Product,
    line_of,
)

HERE = Path(__file__).parent
SCENARIOS = "stock_kernels.py"
PROGRAM = HERE / "wrong_values.py"
# This code makes Inductor compute a sine in place of erf. A test runs it in each new Python.
WRONG_LOWERING = """
import torch._inductor.lowering as lowering, torch
lowering.lowerings[torch.ops.aten.erf.default] = lowering.lowerings[torch.ops.aten.sin.default]
torch._inductor.config.fx_graph_cache = torch._functorch.config.enable_autograd_cache = False
"""


def record(product, job):
    product.record("python", PROGRAM, job, product.device, flags=["--at-step", "1"])
    return product.capture()


@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("job", ["attention", "convolution"])
def test_healthy_step_passes(product, device, job, dtype):
    capture = record(product.use(device), f"{job}:{dtype}")
    result = product.json("verify", capture, "--mode", "cpu" if device == "cpu" else "gpu")
    assert (result["outcome"], result["failure"]) == ("passed", None)
    assert result["ops_checked"] > 4 * result["ops_skipped"]
    # Every job has one random op, which draws the batch. Only attention adds dropout.
    assert (result["skipped"]["random"] > 1) == (job == "attention")


@pytest.mark.skipif(bool(GPU_OUTPUT), reason="only simcuda can plant a wrong kernel")
def test_wrong_kernel_is_named_and_shrunk(product):
    capture = record(product.use("cuda"), "attention:float32")
    product.env["SIMCUDA_WRONG"] = "softmax:100"
    failure = product.json("verify", capture, "--mode", "gpu", exits=1)["failure"]
    assert (failure["op"], failure["line"]) == ("aten::_softmax", line_of(PROGRAM, "# is large"))
    assert failure["inputs"] == [
        {"argument": "input", "dtype": "float32", "shape": [4, 12, 12], "strides": [144, 12, 1]}
    ]
    assert failure["error"] == pytest.approx(1, abs=1e-5)
    assert failure["allowed"] < 1e-3
    text = product.run("torchrepro", "verify", capture, "--mode", "gpu").stdout
    assert text.startswith("torchrepro: step 1: _softmax returns wrong values on cuda\n")
    # The CPU finds nothing wrong, but cannot rebuild the dropout inside the GPU's attention.
    assert product.json("verify", capture, exits=125)["failure"] is None

    result = product.json("minimize", capture, "--mode", "gpu", "-o", "min")
    assert (result["ops"], result["wrong_values"], result["script_confirmed"]) == (1, True, True)
    assert 100 <= result["elements"] < 150
    report = (product.folder / "min" / "report.md").read_text()
    assert "Describe the bug" in report
    assert "GPU models and configuration: simcuda" in report
    product.json("verify", "min/min.repro", "--mode", "gpu", exits=1)

    del product.env["SIMCUDA_WRONG"]
    assert product.run("python", "min/repro.py").returncode == 0
    product.json("verify", "min/min.repro", "--mode", "gpu")
    product.json("minimize", capture, "--mode", "gpu", exits=1)


@pytest.mark.skipif(bool(GPU_OUTPUT), reason="only simcuda can plant a wrong kernel")
def test_repeats_are_checked_on_the_device_and_first_calls_on_the_cpu(product):
    capture = record(product.use("cuda"), "layers")
    result = product.json("verify", capture, "--mode", "gpu")
    assert result["ops_checked"] > result["ops_checked_on_device"] > 0.7 * result["ops_checked"]
    text = product.run("torchrepro", "verify", capture, "--mode", "gpu").stdout
    assert f"{result['ops_checked_on_device']} repeats of the same calls on cuda" in text
    assert product.json("verify", capture)["ops_checked_on_device"] == 0
    # The planted bug affects float64 too, so the device's own reference agrees with the bug.
    product.env["SIMCUDA_WRONG"] = "tanh:100"
    failure = product.json("verify", capture, "--mode", "gpu", exits=1)["failure"]
    assert (failure["op"], failure["module"].rpartition(".")[2]) == ("aten::tanh", "1")


def test_large_tensor_is_verified_in_little_more_memory_than_the_job_needs(product):
    # The job holds the weight, its gradient, two moments and two temporaries: 384 MiB.
    product.env["OMP_NUM_THREADS"] = "1"
    assert product.json("verify", record(product, "wide"), "--memory", "600M")["ops_skipped"] == 0


@pytest.mark.parametrize("device", INDUCTOR_DEVICES)
def test_compiled_graph_is_judged_and_narrowed(product, device):
    capture = record(product.use(device), "compiled")
    result = product.json("verify", capture, "--compiled")
    assert (result["ops_checked"] > 5, result["ops_skipped"]) == (True, 0)

    product.compile_without_vectors()
    (product.folder / "site").mkdir()
    (product.folder / "site" / "sitecustomize.py").write_text(
        "import sys\nif sys.argv[0] == '-c':" + WRONG_LOWERING.replace("\n", "\n ")
    )
    product.env["PYTHONPATH"] = str(product.folder / "site")
    failure = product.json("verify", capture, "--compiled", exits=1)["failure"]
    assert (failure["compiled_ops"], failure["line"]) == (
        ["aten::erf"],
        line_of(PROGRAM, "# is lowered"),
    )

    result = product.json("minimize", capture, "--compiled", "-o", "min")
    assert (result["ops"], result["elements"], result["script_confirmed"]) == (1, 1, True)
    del product.env["PYTHONPATH"]
    assert "torch.compile(" in (product.folder / "min" / "repro.py").read_text()
    assert product.run("python", "min/repro.py").returncode == 0


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "name",
    ["distances", "resizes", "sampling", "scalars", "extreme_sizes", "cancellations", "long_sums"],
)
def test_stock_kernels_pass(product, scenarios, name, dtype):
    result = product.json("verify", scenarios()[f"{name}_{dtype}"])
    assert result["ops_checked"] > 2 * (result["ops_skipped"] - result["skipped"]["random"])


@pytest.mark.skipif(bool(GPU_OUTPUT), reason="only simcuda can plant a wrong kernel")
@pytest.mark.parametrize(
    ("name", "kernel", "op"),
    [
        ("distances", "mm", "_euclidean_dist"),
        ("resizes", "upsample_nearest2d", "upsample_nearest2d"),
        ("resizes", "upsample_bilinear2d", "upsample_bilinear2d"),
        ("scalars", "pow", "pow"),
    ],
)
def test_wrong_value_from_an_inexact_stock_kernel_is_still_found(
    product, scenarios, name, kernel, op
):
    capture = scenarios("cuda")[f"{name}_float32"]
    product.use("cuda").env["SIMCUDA_WRONG"] = f"{kernel}:100"
    assert (
        product.json("verify", capture, "--mode", "gpu", exits=1)["failure"]["op"] == f"aten::{op}"
    )


def test_step_that_was_seen_only_in_part_is_not_cleared(tmp_path):
    product = Product(tmp_path)
    captures = product.record_scenarios(HERE / "partial_steps.py")
    for name, extent in {"whole": "", "fails_halfway": ", up to the job's failure"}.items():
        text = product.run("torchrepro", "verify", captures[name]).stdout
        assert text.startswith(f"torchrepro: no wrong values on cpu{extent}\n")
    for name, reason in {
        "optimizer_alone": "no backward pass",
        "mostly_custom_ops": "could be judged",
        "weights_not_saved": "are not known",
    }.items():
        result = product.run("torchrepro", "verify", captures[name])
        assert (result.returncode, reason in result.stdout) == (125, True), result.stdout
        assert "no wrong values" not in result.stdout
        assert ("--at-step" in result.stdout) == (name == "weights_not_saved")


def test_step_that_filled_the_journal_is_not_cleared(product):
    code = "import torch\nx = torch.ones(2)\nfor _ in range(200_000): x.neg_()\n"
    product.record_code(code + "torch.optim.SGD([x]).step()", ["--at-step", "0", "--memory", "1M"])
    assert "journal was full" in product.json("verify", "out", exits=125)["reason"]


def test_nothing_to_check_is_inconclusive(product):
    capture = CORPUS / "captures" / "label_equals_class_count.v1.repro"
    assert "no compiled code" in product.json("verify", capture, "--compiled", exits=125)["reason"]
    product.unplug()
    assert "needs a GPU" in product.json("verify", capture, "--mode", "gpu", exits=125)["reason"]


def test_rates_on_a_part_of_the_jobs_and_of_opinfo(product):
    jobs = ["--jobs", "tiny", "label_equals_class_count", "--opinfo", "0.04"]
    result = product.run(sys.executable, TESTS / "conformance" / "verify_rates.py", *jobs)
    assert result.returncode == 0, result.stdout + result.stderr
