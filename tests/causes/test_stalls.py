"""A job that stands still in its training loop is explained while it lives, and no other is."""

import json
import os
import signal

import pytest

START = """import ctypes, os, sys, threading, time, torch
model = torch.nn.Linear(8, 2).to(sys.argv[1])
optimizer = torch.optim.SGD(model.parameters(), 0.1)

def train(inputs):
    model(inputs.to(sys.argv[1])).sum().backward()
    optimizer.step()
"""
IN_LOOP = """for step in range(5):
    train(torch.ones(4, 8))
    if step == 3:
        print("waits", flush=True)
        {wait}
"""
LINE_OF_WAIT = START.count("\n") + 5
IN_WORKER = """class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        time.sleep(600 if index == 21 else 0)
        return torch.ones(8)

for inputs in torch.utils.data.DataLoader(Rows(), 4, num_workers=2):
    train(inputs)
"""
ON_RANKS = """torch.distributed.init_process_group("gloo")
for step in range(5):
    train(torch.ones(4, 8))
    time.sleep(600 if step == 3 and os.environ["RANK"] == "1" else 0)
    torch.distributed.all_reduce(torch.ones(1))
"""


def start(product, code, *flags, launcher=("python",)):
    (product.folder / "job.py").write_text(START + code)
    command = [
        "torchrepro",
        "record",
        "-o",
        "out",
        *flags,
        "--",
        *launcher,
        "job.py",
        product.device,
    ]
    return product.start(*command, start_new_session=True)


def read_diagnosis(process):
    lines = []
    while not (lines and "Capture " in lines[-1]):
        lines.append(process.stderr.readline())
        assert lines[-1], "".join(lines)
    return "".join(lines)


def diagnose_and_kill(process):
    with process:
        try:
            printed = read_diagnosis(process)
            assert process.poll() is None
        finally:
            os.killpg(process.pid, signal.SIGTERM)
        process.communicate()
    return printed


@pytest.mark.parametrize(
    ("device", "wait"),
    [
        ("cuda", "threading.Event().wait()"),
        ("cpu", "ctypes.PyDLL(None).sleep(600)  # Holds the GIL."),
    ],
)
def test_line_of_the_main_thread_is_named_and_stored(product, device, wait):
    printed = diagnose_and_kill(
        start(product.use(device), IN_LOOP.format(wait=wait), "--stall", "2")
    )
    assert f"job.py:{LINE_OF_WAIT}  {wait}" in printed
    cause = json.loads(product.run("torchrepro", "replay", "--json", product.capture()).stdout)[
        "cause"
    ]
    assert [(one["is_main"], one["at"]["line"]) for one in cause["threads"]] == [
        (True, LINE_OF_WAIT)
    ]
    assert (cause["device_is_working"] is None) == (device == "cpu")


def test_sample_of_a_loader_worker_is_named(product):
    printed = diagnose_and_kill(start(product, IN_WORKER, "--stall", "2"))
    assert printed.count("Worker ") == 2
    assert printed.count("is fetching sample") == 1
    assert "is fetching sample 21" in printed


def test_every_rank_is_shown(product):
    launcher = ["torchrun", "--standalone", "--nproc-per-node", "2"]
    printed = diagnose_and_kill(start(product, ON_RANKS, "--stall", "3", launcher=launcher))
    assert "time.sleep(600" in printed
    assert "torch.distributed.all_reduce(" in printed
    assert printed.count("Main ") == 2


def test_job_that_ends_well_keeps_no_capture(product):
    with start(product, IN_LOOP.format(wait="input()"), "--stall", "1") as process:
        read_diagnosis(process)
        assert product.capture()
        _, rest = process.communicate("\n")
    assert (process.returncode, rest.strip()) == (0, "")
    assert not (product.folder / "out").exists()


def test_ctrl_c_in_a_stall_gives_the_lines(product):
    product.env["TORCHREPRO_DEBUG"] = "1"
    with start(product, IN_LOOP.format(wait="time.sleep(600)")) as process:
        while "inside its training loop" not in (line := process.stderr.readline()):
            assert line
        os.killpg(process.pid, signal.SIGINT)
        printed = process.communicate()[1]
    assert f"job.py:{LINE_OF_WAIT}  time.sleep(600)" in printed
    assert product.capture()


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        (
            "for _ in range(5):\n    train(torch.ones(4, 8))\n"
            "for _ in range(2):\n    time.sleep(2)\n",
            "1",
        ),
        ("for _ in range(2):\n    model(torch.ones(8))\n    time.sleep(2)\n", "1"),
        (IN_LOOP.format(wait="time.sleep(2)"), "0"),
    ],
    ids=["after_training", "server", "turned_off"],
)
def test_idle_job_stays_silent(product, code, limit):
    result = product.record_code(START + code, flags=["--stall", limit])
    assert (result.returncode, result.stderr, product.captures()) == (0, "", [])
