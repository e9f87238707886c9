"""A failure is captured even if the job then hangs, and stopping a healthy job leaves nothing."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RECORD = ["torchrepro", "record", "-o", "out", "--"]
# These waits, in seconds, exceed the times after which `record` treats a pause as a hang: a pause
# after an error, and a pause of all ranks.
AFTER_ERROR, STALL = 5, 13


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class HungJob:
    def __init__(self, product, record):
        self.product, self.record = product, record

    def send(self, number):
        os.killpg(self.record.pid, number)

    def report(self):
        return (self.product.folder / "stderr.txt").read_text().partition("torchrepro: ")[2]

    def stop_with(self, number):
        self.send(number)
        self.record.wait(240)
        return self.report()


@contextlib.contextmanager
def started(product, *command):
    """Records a command until it prints "ready". On exit, kills `record` and the job together.

    A cluster's scheduler ends a job in the same way.
    """
    options = {
        "start_new_session": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with (
        open(product.folder / "stderr.txt", "w") as errors,
        product.start(*RECORD, *command, stderr=errors, **options) as record,
    ):
        try:
            assert "ready\n" in record.stdout
            yield HungJob(product, record)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(record.pid, signal.SIGKILL)


def hung(product, seconds, *names):
    return started(product, "python", HERE / "hangs.py", product.device, seconds, *names)


def test_ctrl_c_keeps_the_errors_behind_a_hang_and_nothing_else(product):
    failed = {"hangs_in_finally", "hangs_in_finally_and_handler", "handler_exits_with_zero"}
    failed |= {"bad_shape_and_hanging_handler"}
    healthy = {
        "healthy",
        "healthy_with_hanging_handler",
        "survived_a_bad_label",
        "survived_a_bad_shape",
    }
    with hung(product, AFTER_ERROR, *failed, *healthy) as job:
        job.send(signal.SIGINT)
        wait_until(lambda: job.report().count("  Capture ") >= len(failed))
    assert job.report().count("label 37 is out of range") == 3
    captures = product.captures_by_name()
    assert captures.keys() == failed
    assert product.failure(captures["bad_shape_and_hanging_handler"])["op"] == "aten::mm"


def test_captures_outlast_a_record_that_is_killed_after_sigterm(product):
    names = {"hangs_in_finally_and_handler", "healthy_with_hanging_handler"}
    with hung(product, 0, *names) as job:
        job.send(signal.SIGTERM)
        wait_until(
            lambda: "  Capture " in job.report() and names <= product.captures_by_name().keys()
        )
    assert "label 37 is out of range" in job.report()
    assert "healthy" not in job.report()
    captures = product.captures_by_name()
    assert product.failure(captures["hangs_in_finally_and_handler"])["value"] == 37
    healthy = product.replay(captures["healthy_with_hanging_handler"], outcome="passed")
    assert healthy["reported"].startswith("SIGTERM, with no op for ")


def test_error_behind_a_hang_outlasts_a_sigkill_with_no_warning(product):
    with hung(product, 0, "hangs_in_finally", "healthy") as job:
        wait_until(product.captures)
    assert job.report() == ""
    assert product.failure(product.capture())["value"] == 37


def test_job_that_saves_slowly_on_sigterm_leaves_nothing(product):
    with hung(product, 0, "saves_on_sigterm") as job:
        job.send(signal.SIGTERM)
        wait_until(product.captures)
        (product.folder / "saved").touch()
        assert job.record.wait(240) == 0
    assert job.report() == ""
    assert not (product.folder / "out").exists()


def test_ctrl_c_finds_a_device_that_died_unnoticed(product):
    with hung(product.use("cuda"), AFTER_ERROR, "device_died_unnoticed", "healthy") as job:
        assert "label 37 is out of range" in job.stop_with(signal.SIGINT)
    assert product.captures_by_name().keys() == {"device_died_unnoticed"}


@pytest.mark.parametrize("ending", ["sys.exit(1)", "failed = True"])
def test_ctrl_c_in_an_exit_handler_keeps_the_error(product, ending):
    (product.folder / "job.py").write_text(f"""
import atexit, sys, time, torch
atexit.register(lambda: (time.sleep({AFTER_ERROR}), print("ready", flush=True), time.sleep(600)))
try:
    torch.zeros(3)[torch.tensor([7])]
except IndexError:
    {ending}
sys.exit(1)
""")
    with started(product, "python", "job.py") as job:
        assert "index 7 is out of range" in job.stop_with(signal.SIGINT)
    assert product.failure(product.capture())["value"] == 7


@pytest.mark.parametrize(
    ("other", "seconds", "cause"),
    [
        ("rank1_in_barrier", AFTER_ERROR, "rank 1: barrier at "),
        ("rank1_pauses", STALL, "rank 1 did not join a collective"),
        ("rank1_is_killed", AFTER_ERROR, "This process ended first"),
    ],
)
def test_ctrl_c_of_ranks_that_hang(product, other, seconds, cause):
    with hung(product, seconds, "rank0_reduces", other) as job:
        report = job.stop_with(signal.SIGINT)
    assert cause in report
    # With the barrier, neither rank has made its call before, so neither rank is blamed.
    assert other == "rank1_in_barrier" or " on rank 1" in report.partition("\n")[0]
    assert len(product.captures()) == 2


def test_ctrl_c_of_ranks_that_all_stall_gives_their_lines_and_blames_none(product):
    with hung(product, STALL, "rank0_pauses", "rank1_pauses") as job:
        report = job.stop_with(signal.SIGINT)
    assert report.count("time.sleep(600)") == 2
    assert "  Cause " not in report


def test_ctrl_c_of_ranks_that_only_pause_leaves_nothing(product):
    with hung(product, 1.5, "rank0_reduces", "rank1_pauses") as job:
        assert job.stop_with(signal.SIGINT) == ""
    assert not (product.folder / "out").exists()


def test_failed_rank_is_explained_while_its_peer_hangs_in_its_handler(product):
    with hung(product, AFTER_ERROR, "rank0_waits_behind_handler", "rank1_fails") as job:
        job.send(signal.SIGTERM)
        wait_until(lambda: "  Capture " in job.report())
    assert job.report().startswith("step 3 failed on rank 1: index 37 is out of range")
    assert product.failure("out")["rank"] == 1


def test_error_is_kept_if_a_script_kills_its_hanging_process_and_continues(product):
    (product.folder / "job.py").write_text(f"""
import os, sys, time
from training import train
try:
    train(bad_step=int(sys.argv[1]))
finally:
    time.sleep({AFTER_ERROR})
    os.kill(os.getpid(), 9)
""")
    result = product.record("sh", "-c", "python job.py 2 & python job.py 99; wait")
    assert result.returncode == 0
    assert product.failure(product.capture())["value"] == 37
