"""`torchrepro scan` lists every sample that has the same batch defect as a capture."""

import json
import os
import pty
import re
import signal
from pathlib import Path

import pytest
from product import CORPUS, DEVICES

HERE = Path(__file__).parent
SCENARIOS = "sample_descriptions.py"
JOB = """
import atexit, os, sys, time
import torch
from torch.utils.data import DataLoader

class Labels:
    def __len__(self):
        return 40

    def __getitem__(self, index):
        if index == 30 and os.environ.get("THEN") == "hang":
            print("hanging in", os.getpid(), file=sys.stderr, flush=True)
            time.sleep(600)
        if index == 30 and os.environ.get("THEN") == "raise":
            raise OSError("no such disk")
        return 9 if index in (2, 21, 39) else 0

atexit.register(lambda: open("checkpoint", "w").close())
print("starting")
for labels in DataLoader(Labels(), 3, drop_last=True, num_workers=1):
    torch.zeros(5)[labels]
"""


def scan(product, capture, name, device="cpu", exits=1):
    return product.scan(capture, "python", HERE / SCENARIOS, device, name, exits=exits)


@pytest.fixture
def failed_job(product):
    printed = product.record_code(JOB).stderr
    (product.folder / "checkpoint").unlink()
    return printed


@pytest.mark.parametrize(
    ("name", "samples", "scanned"),
    [
        *[
            (name, [13, 17, 22], 24)
            for name in [
                "workers",
                "dropped_and_shuffled",
                "shifted_in_the_loop",
                "iterable",
                "iterable_with_workers",
                "packed",
                "batch_object",
                "padded_to_the_longest",
            ]
        ],
        ("subset", [13, 17], 5),
        ("concatenated", [21, 25, 30], 32),
        ("second_loader", [13, 17, 22], 24),
        ("loaders_of_one_line", [13, 17], 8),
    ],
)
def test_every_sample_is_found(product, scenarios, name, samples, scanned):
    result = scan(product, scenarios()[name], name)
    assert (result["samples"], result["scanned"], result["complete"]) == (samples, scanned, True)


@pytest.mark.parametrize("name", ["texts", "workers", "iterable", "packed"])
def test_the_failed_process_finds_the_others(product, scenarios, name):
    total = None if name == "iterable" else 24
    others = {"count": 2, "samples": [17, 22], "checked": 24, "total": total, "complete": True}
    assert product.failure(scenarios()[name])["others"] == others
    text = product.run("torchrepro", "replay", scenarios()[name]).stdout
    assert "2 more of the loader's 24 samples have this defect" in text


@pytest.mark.parametrize("name", ["random_label", "made_by_the_loop", "iterable_with_workers"])
def test_other_samples_are_not_counted_without_evidence(product, scenarios, name):
    assert product.failure(scenarios()[name])["others"] is None


def test_count_in_a_large_dataset_says_how_many_samples_were_checked(product):
    printed = product.record_code(JOB.replace("return 40", "return 10**12")).stderr
    others = product.failure(product.capture())["others"]
    assert (others["total"], others["complete"]) == (10**12, False)
    assert others["samples"] == [index for index in (21, 39) if index < others["checked"]]
    assert f"with this defect in the first {others['checked']} samples of {10**12}" in printed


@pytest.mark.parametrize("device", DEVICES)
def test_counts_and_descriptions_without_the_model(product, scenarios, device):
    result = scan(product.use(device), scenarios(device)["file"], "file", device)
    assert result["counts"] == [{"value": "9", "samples": 2}, {"value": "7", "samples": 1}]
    files = [one["files"] for one in result["descriptions"]]
    assert files == [["arrays/013.npy"], ["arrays/017.npy"], ["arrays/022.npy"]]
    assert not (product.folder / "trained").exists()


def test_fixed_data_is_clean(product, scenarios):
    product.env["FIXED"] = "1"
    result = scan(product, scenarios()["texts"], "texts", exits=0)
    assert (result["samples"], result["scanned"]) == ([], 24)


@pytest.mark.parametrize("name", ["made_by_the_loop", "packed_with_a_bad_separator"])
def test_failure_that_no_sample_causes_starts_no_job(product, scenarios, name):
    result = product.scan(scenarios()[name], "touch", "started", exits=125)
    assert "no defect of single samples" in result["reason"]
    assert not (product.folder / "started").exists()


def test_a_capture_from_before_loaders_were_stored(product):
    result = product.scan(
        CORPUS / "captures" / "label_equals_class_count.v1.repro", "true", exits=125
    )
    assert result["samples"] == []


def test_a_command_that_never_iterates_the_loader(product, scenarios):
    result = scan(product, scenarios()["texts"], "made_by_the_loop", exits=125)
    assert (result["scanned"], result["complete"]) == (0, False)
    assert "the loader was not iterated: the command exited with 0" in result["reason"]


@pytest.mark.parametrize(("command", "says"), [([], "--"), (["--", "no-such"], "no-such")])
def test_bad_usage(product, scenarios, command, says):
    result = product.run("torchrepro", "scan", scenarios()["texts"], *command)
    assert (result.returncode, result.stdout) == (2, "")
    assert says in result.stderr


def test_the_printed_command_works_and_the_job_saves_nothing(product, failed_job):
    command = re.search(r"Find all +(torchrepro scan .*)", failed_job)[1]
    result = product.run("sh", "-c", command)
    assert result.returncode == 1
    assert result.stdout.startswith("torchrepro: 3 of 40 samples in Labels have this defect")
    assert "value 9: 3 samples" in result.stdout
    assert "starting" in result.stderr
    assert not (product.folder / "checkpoint").exists()


def test_a_sample_that_cannot_be_fetched_is_counted(product, failed_job):
    product.env["THEN"] = "raise"
    result = product.scan("out", "python", "job.py")
    assert (result["samples"], result["unchecked"]) == ([2, 21, 39], 1)


def test_ctrl_c_keeps_what_was_found_and_ends_the_workers(product, failed_job):
    product.env["THEN"] = "hang"
    controller, terminal = pty.openpty()
    command = ["torchrepro", "scan", "out", "--json", "--", "python", "job.py"]
    with product.start(*command, stderr=terminal, start_new_session=True) as process:
        os.close(terminal)
        shown = ""
        while "2 found" not in shown or not re.search(r"hanging in \d+\s", shown):
            shown += os.read(controller, 4096).decode()
        os.killpg(process.pid, signal.SIGINT)
        result = json.loads(process.communicate(timeout=60)[0])
    os.close(controller)
    assert re.search(r"\[#+-+\] scanning: +\d+%  \d+ of 40", shown)
    assert (process.returncode, result["samples"], result["complete"]) == (1, [2, 21], False)
    assert not Path("/proc", re.search(r"hanging in (\d+)", shown)[1]).exists()
