"""When a rescue is written, and what a full disk, a kill or Ctrl-C leaves behind."""

import os
import signal
import stat

import pytest

# The model has 4 MB of weights, and the rescue 13 MB.
JOB = """
import torch
model = torch.nn.Linear(1024, 1024)
optimizer = torch.optim.AdamW(model.parameters())
for step in range(3):
    model(torch.rand(1024)).sum().backward()
    optimizer.step()
raise KeyError("a typo")
"""
# Disturbs `record` when it writes the first file of a rescue. DISK says how.
FAULTY_DISK = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is(const char* fault) {
  return !strcmp(program_invocation_short_name, "torchrepro") && strstr(getenv("DISK"), fault);
}

ssize_t write(int file, const void* bytes, size_t size) {
  if (size > 4096 && memmem(bytes, 4096, "__metadata__", 12)) {
    if (is("full")) return errno = ENOSPC, -1;
    if (is("kill")) syscall(SYS_write, file, bytes, size / 2);
    if (is("kill")) kill(getpid(), SIGKILL);
    if (is("interrupt")) kill(getpid(), SIGINT), sleep(1);
  }
  return syscall(SYS_write, file, bytes, size);
}

int open(const char* path, int flags, ...) {
  if ((flags & O_TMPFILE) == O_TMPFILE && is("nfs")) return errno = EOPNOTSUPP, -1;
  return syscall(SYS_openat, AT_FDCWD, path, flags, 0600);
}

int statvfs(const char* path, struct statvfs* found) {
  int result = ((int (*)(const char*, struct statvfs*))dlsym(RTLD_NEXT, "statvfs"))(path, found);
  if (is("small")) found->f_bavail = 70000000 / found->f_frsize;
  return result;
}
"""
ALWAYS = ["--rescue", "always"]


def names_in(product):
    return sorted(path.name for path in (product.folder / "out").iterdir())


def with_disk(product, fault):
    (product.folder / "disk.c").write_text(FAULTY_DISK)
    built = product.run("gcc", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "disk.c", "-o", "disk.so")
    assert built.returncode == 0, built.stderr
    product.env |= {"LD_PRELOAD": str(product.folder / "disk.so"), "DISK": fault}
    return product


def test_short_job_is_rescued_only_on_request(product):
    default = product.record_code(JOB)
    assert "  Rescued   nothing: the job had trained for under 5 minutes." in default.stderr
    assert "Rescued" not in product.record_code(JOB, ["--rescue", "never"]).stderr
    assert names_in(product) == ["job-step2-2.repro", "job-step2.repro"]
    misspelt = product.record_code(JOB, ["--rescue", "yes"])
    assert (misspelt.returncode, "auto, always or never" in misspelt.stderr) == (2, True)


def test_rescue_is_private_follows_the_traceback_and_replaces_none(product):
    first = product.record_code(JOB, ALWAYS)
    assert first.returncode == 1
    assert first.stderr.index("KeyError") < first.stderr.index("torchrepro:")
    assert first.stderr.endswith(
        "  Rescued   out/job-step2.rescue (13 MB): the weights and the optimizer after 3 finished "
        'steps\n  Resume    step = torchrepro.restore("out/job-step2.rescue", model, optimizer)\n'
    )
    rescue = product.folder / "out" / "job-step2.rescue"
    assert {stat.S_IMODE(path.stat().st_mode) & 0o77 for path in [rescue, *rescue.iterdir()]} == {0}
    weights = (rescue / "model.safetensors").read_bytes()
    product.capture().unlink()
    product.record_code(JOB, ALWAYS)
    assert names_in(product) == ["job-step2-2.rescue", "job-step2.repro", "job-step2.rescue"]
    assert (rescue / "model.safetensors").read_bytes() == weights


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("full", "cannot write to out: No space left on device"),
        ("full nfs", "cannot write to out: No space left on device"),
        ("interrupt", "it was stopped by Ctrl-C"),
    ],
)
def test_failed_write_leaves_only_the_capture(product, fault, reason):
    result = with_disk(product, fault).record_code(JOB, ALWAYS)
    assert f"  Rescued   nothing: {reason}" in result.stderr
    assert names_in(product) == ["job-step2.repro"]


@pytest.mark.parametrize("fault", ["kill", "kill nfs"])
def test_kill_leaves_no_half_written_rescue(product, fault):
    assert with_disk(product, fault).record_code(JOB, ALWAYS).returncode == -signal.SIGKILL
    assert [name for name in names_in(product) if name[0] != "."] == ["job-step2.repro"]
    if "nfs" in fault:  # The files have names there, so the next rescue must remove them.
        assert len(names_in(product)) == 2
        product.env["DISK"] = "nfs"
        product.record_code(JOB, ALWAYS)
        assert names_in(product) == ["job-step2-2.repro", "job-step2-2.rescue", "job-step2.repro"]
        assert len(os.listdir(product.folder / "out" / "job-step2-2.rescue")) == 4


def test_nearly_full_disk_gets_the_weights_alone(product):
    result = with_disk(product, "small").record_code(JOB, ALWAYS)
    assert "  Caveat    The optimizer is left out: the disk has no room for it." in result.stderr
    assert not list(product.folder.glob("out/*/optimizer.safetensors"))
    assert list(product.folder.glob("out/*/model.safetensors"))
