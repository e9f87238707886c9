"""After a device fault, the collector reads what it needs from the dead GPU, at any model size."""

import signal
from pathlib import Path

import pytest
import torch
import torchrepro
from product import GPU_OUTPUT, Product, line_of

pytestmark = pytest.mark.gpu
on_simulator_only = pytest.mark.skipif(bool(GPU_OUTPUT), reason="needs a setting of simcuda")

PROGRAM = Path(__file__).parent / "large_model.py"
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
ENDINGS = {"computed_index": 1, "caught": 0, "exits": 3, "pinned": -signal.SIGABRT}
UNREADABLE = "The GPU's memory could not be read: "


def record(folder, *scenarios, **variables):
    product = Product(folder, "cuda")
    product.env |= variables
    captures = product.record_scenarios(PROGRAM, names=scenarios)
    product.unplug()
    return product, captures


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    others = ["through_dropout", "bad_label", "huge_table", "overwritten_input"]
    return record(tmp_path_factory.mktemp("large"), *ENDINGS, *others)


def failing_inputs(product, capture):
    failure = product.failure(capture)
    ops = torchrepro.load(capture).ops
    op = next(op for op in ops[::-1] if (op.name, op.line) == (failure["op"], failure["line"]))
    return op.inputs()


def assert_has_true_inputs(product, capture, scenario):
    inputs = failing_inputs(product, capture)
    for name, true in torch.load(product.folder / f"{scenario}.pt").items():
        assert torch.equal(inputs[name], true), name


def assert_is_explained(product, capture, scenario):
    failure = product.failure(capture)
    assert (failure["value"], failure["step"], failure["samples"]) == (8, 5, [21])
    assert failure["line"] == line_of(PROGRAM, "# looks the expert up")
    text = product.run("torchrepro", "replay", capture).stdout
    assert "argmax" in text
    assert "chat-21" in text
    assert "Unsaved" not in text
    assert capture.stat().st_size < 1 << 20
    assert_has_true_inputs(product, capture, scenario)


def assert_is_unread(product, capture, reason):
    failure = product.failure(capture)
    assert (failure["value"], failure["step"], failure["samples"]) == (8, 5, None)
    assert UNREADABLE + reason in product.run("torchrepro", "replay", capture).stdout


@pytest.mark.parametrize("scenario", ENDINGS)
def test_computed_index_is_traced_to_its_sample_however_the_job_ends(recorded, scenario):
    product, captures = recorded
    assert captures.exit_codes[scenario] == ENDINGS[scenario]
    assert_is_explained(product, captures[scenario], scenario)


def test_sample_is_found_through_dropout(recorded):
    product, captures = recorded
    assert_is_explained(product, captures["through_dropout"], "through_dropout")


def test_loss_gets_the_exact_scores(recorded):
    product, captures = recorded
    assert product.failure(captures["bad_label"])["samples"] == [21]
    assert_has_true_inputs(product, captures["bad_label"], "bad_label")


def test_only_the_touched_rows_of_a_huge_table_are_kept(recorded):
    product, captures = recorded
    saved = product.json("inspect", captures["huge_table"])["saved_bytes"]
    assert 3 * 4096 <= saved < 4 * 4096


def test_input_that_another_stream_may_have_changed_is_not_read(recorded):
    product, captures = recorded
    assert failing_inputs(product, captures["overwritten_input"])["self"].is_meta


def test_no_temporary_file_is_left(recorded):
    product, captures = recorded
    assert set((product.folder / "out").iterdir()) == set(captures.values())


def test_expandable_segments(tmp_path):
    product, captures = record(tmp_path, "computed_index", **EXPANDABLE)
    assert_is_explained(product, captures["computed_index"], "computed_index")


@on_simulator_only
@pytest.mark.parametrize("aborting_thread", ["1", "2"], ids=["same thread", "watchdog"])
def test_job_that_aborts_at_the_fault(tmp_path, aborting_thread):
    scenarios = ["computed_index", "with_faulthandler"]
    product, captures = record(tmp_path, *scenarios, SIMCUDA_ABORT=aborting_thread)
    for scenario in scenarios:
        assert captures.exit_codes[scenario] == -signal.SIGABRT
        assert_is_explained(product, captures[scenario], scenario)


@on_simulator_only
def test_model_that_is_freed_after_the_watchdogs_abort_is_still_read(tmp_path):
    product = Product(tmp_path, "cuda")
    product.env["SIMCUDA_ABORT"] = "2"
    code = f"""
import contextlib, gc, os, runpy, subprocess, time
job = runpy.run_path({str(PROGRAM)!r})
def delay_collector():
    subprocess.Popen(["sh", "-c", "kill -STOP $0; sleep 3; kill -CONT $0", str(os.getppid())])
    time.sleep(0.3)
with contextlib.suppress(RuntimeError):
    job["train"](job["batches"](**job["ROUTED_BADLY"]), before_fault=delay_collector)
gc.collect()
time.sleep(60)
"""
    assert product.record_code(code).returncode == 128 + signal.SIGABRT
    assert product.failure(product.capture())["samples"] == [21]


def test_killed_job_gives_the_reason(tmp_path):
    product, captures = record(tmp_path, "killed")
    assert_is_unread(product, captures["killed"], "the process had already ended")
    assert "nothing: the process had ended before" in (tmp_path / "stderr.txt").read_text()


def test_job_whose_excepthook_exits(tmp_path):
    product = Product(tmp_path, "cuda")
    code = f"""
import os, runpy, sys
sys.excepthook = lambda *_: os._exit(7)
runpy.run_path({str(PROGRAM)!r})["computed_index"]()
"""
    assert product.record_code(code).returncode == 7
    assert product.failure(product.capture())["samples"] == [21]


def with_full_gpu(folder, gpus, **variables):
    (folder / "gpus").mkdir()
    shared = {"SIMCUDA_SHARED": str(folder / "gpus"), "CUDA_VISIBLE_DEVICES": gpus}
    product, captures = record(folder, "full_gpu", **shared, **variables)
    return product, captures["full_gpu"]


@on_simulator_only
def test_full_gpu_is_read_through_another_gpu(tmp_path):
    assert_is_explained(*with_full_gpu(tmp_path, "0,1"), "full_gpu")


def test_full_gpu_with_expandable_segments_is_read_after_the_job_has_ended(tmp_path):
    product, capture = with_full_gpu(tmp_path, "0", **EXPANDABLE)
    assert product.failure(capture)["samples"] == [21]
    assert_has_true_inputs(product, capture, "full_gpu")


def test_full_gpu_that_cannot_be_read_gives_the_reason(tmp_path):
    assert_is_unread(*with_full_gpu(tmp_path, "0"), "the GPU is too full")


@on_simulator_only
def test_driver_that_shares_no_memory_gives_the_reason(tmp_path):
    product, captures = record(tmp_path, "computed_index", SIMCUDA_NO_IPC="1")
    assert_is_unread(product, captures["computed_index"], "the driver does not let")
