"""`record` shows the progress of long work on a terminal, and shows nothing for short work."""

import contextlib
import os
import pty
import re
import signal

import pytest

JOB = """import os, sys, time, torch
width, layers, rows, delay = {width}, {layers}, {rows}, {delay}
model = torch.nn.ModuleList(torch.nn.Linear(width, width) for _ in range(layers))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
print(os.getpid(), flush=True)
for step in range(2):
    values = torch.ones(rows, width)
    for layer in model:
        values = layer(values)
        time.sleep(delay if step == 1 else 0)
    loss = (values.abs() * (-1 if step == {nan_step} else 1)).sqrt().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""
SMALL = {"width": 8, "layers": 12, "rows": 2, "delay": 0, "nan_step": None}
LARGE = SMALL | {"width": 2048}
# The forward pass alone takes seconds.
SLOW_NAN = LARGE | {"rows": 1536, "nan_step": 0}


def record_on_terminal(product, sizes, *flags, on_output=lambda shown, pid: None):
    (product.folder / "job.py").write_text(JOB.format(**sizes))
    controller, terminal = pty.openpty()
    command = ["torchrepro", "record", "-o", "out", *flags, "--", "python", "job.py"]
    shown = ""
    with product.start(*command, stderr=terminal) as process:
        os.close(terminal)
        pid = int(process.stdout.readline())
        # Reading fails once the last process has closed the terminal.
        with contextlib.suppress(OSError):
            while chunk := os.read(controller, 4096):
                shown += chunk.decode(errors="replace")
                on_output(shown, pid)
    os.close(controller)
    return shown


def test_saving_a_large_step_shows_the_time_left(product):
    shown = record_on_terminal(product, LARGE | {"delay": 0.25}, "--at-step", "1")
    assert re.search(r"\[#+-+\] saving the step: [\d.]+ MB of [\d.]+ MB, \d+ s left", shown)
    assert "\x1b[K\r\ntorchrepro: step 1 is saved" in shown


@pytest.mark.parametrize(
    ("sizes", "flags"),
    [(SMALL | {"delay": 0.25}, ["--at-step", "1"]), (SMALL | {"nan_step": 1}, [])],
)
def test_small_job_shows_no_bar(product, sizes, flags):
    shown = record_on_terminal(product, sizes, *flags)
    assert product.capture()
    assert "saving the step" not in shown
    assert "writing the capture" not in shown


def test_job_that_is_killed_in_its_pause_is_not_said_to_continue(product):
    killed = []

    def kill_in_pause(shown, pid):
        if "s left" in shown and not killed:
            os.kill(pid, signal.SIGTERM)
            killed.append(pid)

    shown = record_on_terminal(product, SLOW_NAN, on_output=kill_in_pause)
    assert re.search(r"\] looking for the first NaN \(cpu\): op \d+ of \d+, \d+ s left", shown)
    assert "a signal during the pause" in shown
    assert "The job continued" not in shown
