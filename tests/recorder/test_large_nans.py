"""A NaN in a model of any size is explained while the job pauses, and the job goes on unchanged."""

import json
import re
import socket
from pathlib import Path

import pytest
from product import DEVICES, DEVICES_WITH_GPU, GPU_OUTPUT, INDUCTOR_DEVICES, Product, line_of

PROGRAM = Path(__file__).parent / "large_nans.py"
RESCUE = ["--rescue", "always"]
VARIANTS = ["plain", "fused", "accumulated", "lora", "checkpointed", "reentrant", "compiled"]
VARIANTS += ["closure"]
FORWARD = [f"forward_{name}" for name in (*VARIANTS, "dropout", "beside_a_cleaned_nan")]
BACKWARD = [f"backward_{name}" for name in (*VARIANTS, "lightning", "recomputed_dropout")]
BACKWARD += ["backward_own_optimizer"]
SILENT = [
    "healthy",
    "scaler_skips_a_step",
    "cleans_its_gradients",
    "cleans_its_gradients_in_a_hook",
]
ALONE = ["alone_forward", "alone_backward", "alone_and_innocent", "alone_with_a_factor_of_zero"]
LASTING = {"scaler_skips_every_step": ("aten::sqrt", 3), "scaler_skips_no_step": ("aten::log", 10)}
ALL = [*FORWARD, *BACKWARD, *SILENT, *ALONE, *LASTING, "half_adamw", "skips_its_nans"]


@pytest.fixture(scope="module", params=DEVICES_WITH_GPU)
def recorded(request, tmp_path_factory):
    product = Product(tmp_path_factory.mktemp("nans"), request.param)
    captures = product.record_scenarios(PROGRAM, names=ALL)
    assert captures.exit_codes == dict.fromkeys(ALL, 0)
    product.unplug()
    return product, captures


def assert_is_explained(product, capture, phase, step=5):
    failure = product.failure(capture)
    marker = "# divides by an empty mask" if phase == "forward" else "# has no gradient at 0"
    assert (failure["phase"], failure["step"], failure["samples"]) == (phase, step, [21])
    assert failure["line"] == line_of(PROGRAM, marker)
    assert failure["op"] in ("aten::div", "aten::mul")
    assert capture.stat().st_size < 1 << 20
    text = product.run("torchrepro", "replay", capture).stdout
    assert "chat-21" in text
    assert "Unsaved" not in text


@pytest.mark.parametrize("scenario", FORWARD + BACKWARD)
def test_op_line_step_and_sample_are_named(recorded, scenario):
    product, captures = recorded
    phase, _, variant = scenario.partition("_")
    assert_is_explained(product, captures[scenario], phase, 1 if variant == "accumulated" else 5)


def test_sample_is_named_in_a_batch_of_one(recorded):
    product, captures = recorded
    assert_is_explained(product, captures["alone_forward"], "forward", step=21)
    assert_is_explained(product, captures["alone_backward"], "backward", step=21)
    assert product.failure(captures["alone_and_innocent"])["samples"] is None
    assert product.failure(captures["alone_with_a_factor_of_zero"])["samples"] is None


@pytest.mark.parametrize("scenario", LASTING)
def test_nan_that_lasts_under_a_loss_scaler(recorded, scenario):
    product, captures = recorded
    failure = product.failure(captures[scenario])
    assert (failure["op"], failure["step"], failure["samples"]) == (*LASTING[scenario], None)


def test_alarm_lists_every_batch_of_an_accumulated_gradient(recorded):
    product, captures = recorded
    assert product.replay(captures["backward_accumulated"])["alarm"]["samples"] == [*range(16, 32)]


def test_harmless_nans_leave_a_pause_for_the_one_that_corrupts_the_weights(product):
    product.record("python", PROGRAM, "cpu", "corrupted_after_harmless_nans", flags=RESCUE)
    (capture,) = product.folder.glob("out/*-step14.repro")
    assert product.failure(capture)["samples"] == [81]
    assert capture.with_suffix(".rescue").is_dir()


def test_exception_of_a_signal_handler_outlives_the_pause(product):
    captures = product.record_scenarios(PROGRAM, RESCUE, ["interrupted_in_the_pause"])
    assert captures.exit_codes == {"interrupted_in_the_pause": 3}


@pytest.mark.parametrize("device", INDUCTOR_DEVICES)
def test_nan_in_code_that_inductor_has_compiled(product, device):
    names = ["forward_inductor", "backward_inductor"]
    captures = product.use(device).record_scenarios(PROGRAM, names=names)
    for name in names:
        assert_is_explained(product, captures[name], name.partition("_")[0])


def record_ranks(product, kind, phase):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = ["--master-addr", "127.0.0.1", "--master-port", server.getsockname()[1]]
    launcher = ["python", "-m", "torch.distributed.run", "--nproc-per-node", 2, *address]
    program = PROGRAM.with_name("large_nans_on_ranks.py")
    result = product.record(*launcher, program, product.device, kind, phase)
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_rank_that_made_the_nan_is_named(product, device, phase):
    report = record_ranks(product.use(device), "ddp", phase)
    assert report.count("\ntorchrepro: ") == 1, report
    assert "torchrepro: step 2 failed on rank 1: " in report
    (capture,) = product.folder.glob("out/*rank1*.repro")
    assert_is_explained(product, capture, phase, step=2)


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_sharded_job_gets_what_is_certain(product, phase):
    report = record_ranks(product, "fsdp", phase)
    assert "one rank cannot run the step again" in report, report
    assert " in step 2, " in report
    assert report.count("  Rescued ") == 1
    (capture,) = product.folder.glob("out/*rank1*.repro")
    assert "dataset[21]" in product.run("torchrepro", "replay", capture).stdout


def test_module_is_named(recorded):
    product, captures = recorded
    assert "distance" in product.failure(captures["backward_plain"])["module"]


def test_nan_of_the_optimizer_is_explained(recorded):
    product, captures = recorded
    failure = product.failure(captures["half_adamw"])
    assert (failure["phase"], failure["step"], failure["samples"]) == ("optimizer", 0, None)
    text = product.run("torchrepro", "replay", captures["half_adamw"]).stdout
    assert re.search(r"\beps\b.*float16|float16.*\beps\b", text, re.DOTALL)


@pytest.mark.parametrize("scenario", SILENT)
def test_job_whose_weights_get_no_nan_leaves_no_capture(recorded, scenario):
    assert scenario not in recorded[1]


def test_jobs_go_on_bit_for_bit(recorded, tmp_path):
    product, _ = recorded
    names = ["forward_dropout", "backward_plain", "backward_closure", "skips_its_nans"]
    alone = Product(tmp_path, product.device)
    assert alone.run("python", PROGRAM, product.device, *names).returncode == 0
    for name in names:
        digest = f"{name}.digest"
        assert (product.folder / digest).read_text() == (tmp_path / digest).read_text(), name


@pytest.mark.parametrize("scenario", ["forward_plain", "backward_plain", "half_adamw"])
def test_capture_is_minimized_without_the_model(recorded, scenario):
    product, captures = recorded
    result = product.run("torchrepro", "minimize", captures[scenario], "-o", scenario)
    assert result.returncode == 0, result.stdout + result.stderr
    assert product.run("python", f"{scenario}/repro.py").returncode == 1


def test_nan_that_recurs_pauses_the_job_a_few_times(product):
    product.env["TORCHREPRO_DEBUG"] = "1"
    result = product.record("python", PROGRAM, "cpu", "skips_its_nans")
    assert 1 <= len(re.findall(r"process \d+ pauses", result.stderr)) <= 2


@pytest.mark.gpu
def test_job_that_fills_its_gpu(product):
    product.use("cuda")
    if not GPU_OUTPUT:
        product.env |= {
            "SIMCUDA_SHARED": str(product.folder),
            "SIMCUDA_DEVICES": "1",
            "SIMCUDA_MEGABYTES": "600",
        }
    captures = product.record_scenarios(PROGRAM, names=["forward_full_gpu"])
    assert captures.exit_codes == {"forward_full_gpu": 0}
    product.unplug()
    assert_is_explained(product, captures["forward_full_gpu"], "forward")


@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
def test_rescue_has_the_weights_from_before_the_nan(product, device):
    from safetensors.torch import load_file

    names = ["forward_plain", "backward_fused", "forward_closure", "backward_own_optimizer"]
    product.use(device).record_scenarios(PROGRAM, RESCUE, names)
    for name in names:
        (rescue,) = product.folder.glob(f"out/{name}-*.rescue")
        index = json.loads((rescue / "rescue.json").read_text())
        assert (index["finished_steps"], index["caveats"]) == (5, [])
        assert all(one.isfinite().all() for one in load_file(rescue / "model.safetensors").values())


@pytest.mark.parametrize("device", DEVICES_WITH_GPU)
def test_nan_flag_stops_the_job_and_copies_no_weights(product, device):
    names = ["forward_plain", "backward_plain"]
    captures = product.use(device).record_scenarios(PROGRAM, ["--nan"], names)
    assert captures.exit_codes == dict.fromkeys(names, 1)
    product.unplug()
    for name in names:
        assert_is_explained(product, captures[name], name.partition("_")[0])
