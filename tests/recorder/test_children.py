"""In a job with many processes, the process that caused the failure is captured and reported."""

from pathlib import Path

import pytest
from product import DEVICES

HERE = Path(__file__).parent


def report_of(product, name):
    result = product.record("python", HERE / "children_fail.py", name, product.device)
    assert result.returncode == 1
    return result.stderr.partition("\ntorchrepro: ")[2]


@pytest.mark.parametrize("device", DEVICES)
def test_error_of_an_executors_worker(product, device):
    assert "label 37 is out of range" in report_of(product.use(device), "executor")
    assert product.failure(product.capture())["step"] == 6


@pytest.mark.parametrize(
    "name", ["pool", "helpers_are_stopped", "os_fork", "copy_of_multiprocessing"]
)
def test_only_the_process_that_failed_gets_a_capture(product, name):
    assert "label 37 is out of range" in report_of(product, name)
    assert product.failure(product.capture())["value"] == 37


def test_workers_error_that_was_handled_is_not_blamed(product):
    assert "37" not in report_of(product, "worker_error_is_handled").partition("Capture")[0]
    assert product.replay("out", outcome="passed")["reported"] == "KeyError: 'loss'"


def test_helpers_that_fail_too_share_one_line(product):
    report = report_of(product, "helpers_fail_after_the_trainer")
    assert report.startswith("20 other captures in out show no cause")
    assert report.count("torchrepro: ") == 1
    assert product.failure("out")["value"] == 37


@pytest.mark.parametrize("name", ["killed_worker", "killed_among_helpers"])
def test_trainer_that_was_killed_comes_first(product, name):
    assert "killed or ended abruptly" in report_of(product, name)
    assert len(product.captures()) <= 2
    assert "aten::nll_loss_forward" in [op["op"] for op in product.json("inspect", "out")["ops"]]
