"""A device fault gets one capture at once, however the job handles its error."""

import pytest

SERVER = """
import sys, torch
table = torch.nn.Embedding(100, 4).cuda()
def serve(requests):
    for request in requests:
        try:
            table(torch.tensor(request, device="cuda")).sum().item()
        except RuntimeError:
            pass
"""
FAULT = "serve([[1, 2], [3, 117]] + [[4]] * 30)\n"
HEADLINE = "id 117 is out of range"


def test_fault_is_reported_once_while_the_server_still_runs(product):
    # The timer ends the job if the test fails, so that the test does not hang.
    wait = "import signal; signal.alarm(120); sys.stdin.readline()\n"
    (product.folder / "job.py").write_text(SERVER + FAULT + wait + FAULT)
    command = ["torchrepro", "record", "-o", "out", "--", "python", "job.py"]
    with product.use("cuda").start(*command) as record:
        assert any(HEADLINE in line for line in record.stderr)
        assert product.failure(product.capture())["value"] == 117
        print(file=record.stdin, flush=True)
        rest = record.stderr.read()
    assert record.returncode == 0
    assert "its device is dead" in rest
    assert "torchrepro: " not in rest
    assert len(product.captures()) == 1


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("", 0),
        ("import time; time.sleep(3); table(torch.tensor([1]).cuda())", 1),
        ("import os; os._exit(0)", 0),
    ],
)
def test_one_capture_however_the_job_ends(product, ending, code):
    result = product.use("cuda").record_code(SERVER + FAULT + ending)
    assert (result.returncode, result.stderr.count(HEADLINE)) == (code, 1)
    assert product.failure(product.capture())["value"] == 117


def test_fault_that_no_op_has_reported(product):
    code = """
try:
    table(torch.tensor([117], device="cuda"))
    torch.cuda.synchronize()
except RuntimeError:
    pass
"""
    assert product.use("cuda").record_code(SERVER + code).returncode == 0
    assert product.failure(product.capture())["value"] == 117


def test_later_failure_on_the_cpu_gets_its_own_capture(product):
    code = "torch.zeros(5)[torch.tensor([37])]"
    product.use("cuda").record_code(SERVER + FAULT + code)
    assert sorted(product.failure(capture)["value"] for capture in product.captures()) == [37, 117]


def test_later_non_op_error_is_not_blamed_on_the_device_fault(product):
    result = product.use("cuda").record_code(SERVER + FAULT + "torch.ones(2) + 1; {}['key']")
    assert result.stderr.count(HEADLINE) == 1
    assert len(product.captures()) == 2


def test_errors_that_the_device_survives_leave_nothing(product):
    code = """
too_large = lambda: torch.ones(1 << 40, device="cuda")
no_such_device = lambda: torch.ones(1, device="cuda:99")
for attempt in [too_large, no_such_device]:
    try:
        attempt()
    except RuntimeError as error:
        print("caught")
serve([[1.5], [1]])
"""
    result = product.use("cuda").record_code(SERVER + code)
    assert (result.returncode, result.stdout) == (0, "caught\ncaught\n")
    assert "torchrepro" not in result.stderr
    assert product.captures() == []


def test_block_reports_a_caught_fault_and_the_next_block_does_not(product):
    code = f"""
import torchrepro
for _ in range(2):
    with torchrepro.record("out") as recording:
        {FAULT}
    print(recording.capture is not None)
"""
    (product.folder / "job.py").write_text(SERVER + code)
    result = product.use("cuda").run("python", "job.py")
    assert (result.stdout.split(), result.stderr.count(HEADLINE)) == (["True", "False"], 1)
    assert product.failure(product.capture())["value"] == 117


@pytest.mark.parametrize(
    ("error", "advised"),
    [("an illegal memory access was encountered", True), ("unspecified launch failure", False)],
)
def test_illegal_address_that_no_op_explains(product, error, advised):
    code = f"serve([[1]])\nraise RuntimeError('CUDA error: {error}')"
    result = product.use("cuda").record_code(SERVER + code)
    command = "compute-sanitizer --tool memcheck --target-processes all python job.py cuda"
    assert (command in result.stderr) == advised


# An H100 reports some device-side asserts as "unspecified launch failure".
@pytest.mark.parametrize(
    "error", ["an illegal memory access was encountered", "unspecified launch failure"]
)
def test_other_device_error_that_an_op_explains(product, error):
    code = f"raise RuntimeError('CUDA error: {error}')"
    result = product.use("cuda").record_code(SERVER + FAULT + code)
    assert HEADLINE in result.stderr
    assert "compute-sanitizer" not in result.stderr
