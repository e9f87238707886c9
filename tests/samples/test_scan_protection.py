"""A job that `torchrepro scan` has started changes no file, and leaves nothing behind."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from product import Product

HERE = Path(__file__).parent
SCENARIOS = "sample_descriptions.py"
CHANGES = HERE / "file_changes.py"
LARGE = 200 << 30  # The size of a sparse file that is too large to copy into a temporary folder.


def state_of(folder):
    def of_one(path):
        status = path.lstat()
        content = path.read_bytes() if path.is_file() and status.st_size < LARGE else None
        return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, content

    return {path: of_one(path) for path in [folder, *folder.rglob("*")]}


@pytest.fixture
def job(tmp_path, scenarios):
    """Yields a Product whose `scan_command` starts a scan, and then checks that TMPDIR is empty."""
    for name in "job", "tmp":
        (tmp_path / name).mkdir()
    product = Product(tmp_path / "job")
    product.env["TMPDIR"] = str(tmp_path / "tmp")
    product.scan_command = ["torchrepro", "scan", scenarios()["texts"], "--json", "--"]
    yield product
    assert list((tmp_path / "tmp").iterdir()) == []


def scan_unchanged(job, *command):
    """Scans a command that must change no file. Returns the scan's reason and the job's output."""
    before = state_of(job.folder)
    result = job.run(*job.scan_command, *command)
    assert state_of(job.folder) == before
    assert result.returncode == 125, result.stderr
    return json.loads(result.stdout)["reason"], result.stderr


def make_large_file(job):
    with open(job.folder / "large", "wb") as file:
        file.write(b"old")
        file.truncate(LARGE)


def test_the_job_sees_its_changes_and_the_files_keep_none(job, tmp_path):
    (tmp_path / "baseline").mkdir()
    baseline = Product(tmp_path / "baseline")
    for product in job, baseline:
        assert product.run("python", CHANGES, "prepare").returncode == 0
    expected = baseline.run("python", CHANGES)
    assert expected.returncode == 0, expected.stderr
    reason, seen = scan_unchanged(job, "python", CHANGES)
    assert seen.splitlines() == expected.stdout.splitlines()
    assert "the command exited with 0" in reason


def test_a_descriptor_that_the_job_inherits(job):
    (job.folder / "log").write_text("old\n")
    job.scan_command = ["sh", "-c", 'exec "$@" 3>>log', "sh", *job.scan_command]
    assert scan_unchanged(job, "sh", "-c", "echo new >&3; cat log")[1] == "old\nnew\n"


def test_shared_memory_is_removed_and_io_uring_is_denied(job):
    name = Path(f"/dev/shm/test-{os.getpid()}")
    code = (
        f"import ctypes; open('{name}', 'w'); print(ctypes.CDLL(None).syscall(425, 1, bytes(120)))"
    )
    assert scan_unchanged(job, "python", "-c", code)[1] == "-1\n"
    assert not name.exists()


def test_a_large_file_is_replaced_renamed_and_mapped_without_a_copy(job):
    make_large_file(job)
    code = """
import mmap, os
with open("large", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
    memory[0] = ord("c")
    print(memory[:3])
os.rename("large", "earlier")
os.utime("earlier")
open("earlier", "w").close()
print(os.path.getsize("earlier"))
"""
    assert scan_unchanged(job, "python", "-c", code)[1] == "b'cld'\n0\n"


def test_a_write_that_cannot_be_diverted_stops_the_job(job):
    make_large_file(job)
    code = "open('large', 'r+b', buffering=0).write(b'new'); print('continued')"
    reason, printed = scan_unchanged(job, "python", "-c", code)
    assert f"it was about to write into {job.folder / 'large'}, which is too large" in reason
    assert printed == ""


def test_a_job_that_cannot_be_supervised_does_not_run(job):
    # A process has one tracer at most, and the outer scan traces all that the inner one starts.
    _, printed = scan_unchanged(job, *job.scan_command, "echo", "has run")
    assert "so will not run it" in printed
    assert "has run" not in printed


def test_a_process_that_a_daemon_has_started_does_not_run(job):
    script = "env -0 >&2"
    variables = dict(
        one.split("=", 1) for one in scan_unchanged(job, "sh", "-c", script)[1].split("\0") if one
    )
    job.env |= variables
    result = job.run("python", "-c", "import torch; open('checkpoint', 'w')")
    assert "started by a daemon" in result.stderr
    assert not (job.folder / "checkpoint").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_scan_that_is_ended(job, tmp_path, number):
    script = "echo new > new; setsid sleep 600 > /dev/null 2>&1 & echo $!; sleep 600"
    with job.start(*job.scan_command, "sh", "-c", script, start_new_session=True) as process:
        daemon = Path("/proc", process.stderr.readline().strip())
        assert daemon.exists()
        os.killpg(process.pid, number)
        process.communicate(timeout=120)
    assert process.returncode == (-number if number == signal.SIGKILL else 125)
    deadline = time.monotonic() + 120
    while any((tmp_path / "tmp").iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not daemon.exists()
    assert list(job.folder.iterdir()) == []
