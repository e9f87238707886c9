"""A capture survives each way in which a job dies, and no problem of the recorder ends a job."""

import re
import signal
from pathlib import Path

import pytest
from product import DEVICES

HERE = Path(__file__).parent
FAR_BEHIND = {"SIMCUDA_LAG": "10000000", "SIMCUDA_NO_IMPLICIT_WAITS": "1"}
TRAINING = """
import ctypes, os, resource, signal, sys, time, torch
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
device = sys.argv[1]
weight = torch.zeros(4, 3, device=device, requires_grad=True)
optimizer = torch.optim.SGD([weight])
def step(label=0):
    # With no new gradients to check, the recorder does not wait, so the host can run far ahead.
    loss = torch.nn.functional.cross_entropy(weight, labels + label)
    weight.grad = loss.detach().expand(4, 3) * 0
    optimizer.step()
labels = torch.zeros(4, dtype=torch.long, device=device)
step(); step()
"""


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("SIGABRT", "os.abort()"),
        ("SIGSEGV", "ctypes.string_at(0)"),
        ("SIGTERM", "os.kill(os.getpid(), signal.SIGTERM)"),
        ("SIGKILL", "os.kill(os.getpid(), signal.SIGKILL)"),
    ],
)
def test_death_by_signal(product, name, ending):
    result = product.record_code(TRAINING + ending)
    assert result.returncode == 128 + signal.Signals[name]
    assert ("Memory    host: " in result.stderr) == (name == "SIGKILL")
    output = product.replay(product.capture(), outcome="passed")
    assert output["reported"] == name
    assert output["ops_replayed"] > 5


@pytest.mark.parametrize("device", DEVICES)
def test_crashed_job_names_its_gpu(product, device):
    product.use(device).record_code(TRAINING + "ctypes.string_at(0)")
    result = product.json("doctor", product.capture())
    known = {"gpu", "gpu_capability", "cuda_driver"}
    assert known & result["facts"].keys() == (known if device == "cuda" else set())
    (note,) = result["findings"]
    assert ("The set-up was not checked" in note["text"]) == (device == "cuda")


def test_crash_under_a_shell_that_continues(product):
    (product.folder / "job.py").write_text(TRAINING + "ctypes.string_at(0)")
    assert product.record("sh", "-c", "python job.py cpu; true").returncode == 0
    assert product.replay(product.capture(), outcome="passed")["reported"] == "SIGSEGV"


@pytest.mark.parametrize("variables", [FAR_BEHIND, {"SIMCUDA_ABORT": "1"}])
def test_fault_that_surfaces_many_steps_late(product, variables):
    product.use("cuda").env.update(variables)
    product.record_code(TRAINING + "step(3)\nfor _ in range(200): step()\nweight.sum().item()")
    failure = product.failure(product.capture())
    assert (failure["step"], failure["value"]) == (2, 3)


def test_full_journal_keeps_the_oldest_steps_and_warns_once(product):
    product.use("cuda").env |= FAR_BEHIND
    code = TRAINING + "step(3)\nfor _ in range(1000): step()\nweight.sum().item()"
    result = product.record_code(code, flags=["--memory", "1M"])
    assert result.stderr.count("torchrepro: warning: the journal is full") == 1
    assert "Dropped" in result.stderr
    assert product.failure(product.capture())["step"] == 2


def test_recording_resumes_once_the_device_catches_up(product):
    product.use("cuda").env |= FAR_BEHIND
    code = "for _ in range(1000): step()\nweight.sum().item()\nstep()\nstep(3)\nweight.sum().item()"
    result = product.record_code(TRAINING + code, flags=["--memory", "1M"])
    assert "the journal is full" in result.stderr
    failure = product.failure(product.capture())
    assert (failure["step"], failure["value"]) == (1003, 3)


def test_out_of_memory_keeps_the_figures(product):
    result = product.record_code(TRAINING + "torch.ones(1 << 46)")
    assert "Memory    host: " in result.stderr
    assert "can't allocate memory" in product.replay(product.capture())["reported"]


@pytest.mark.parametrize(
    ("ending", "code"),
    [("sys.exit(0)", 0), ("os._exit(0)", 0), ("raise KeyboardInterrupt", -signal.SIGINT)],
)
def test_ordinary_endings_leave_nothing(product, ending, code):
    result = product.record_code(TRAINING + ending)
    assert result.returncode == code
    assert "torchrepro:" not in result.stderr
    assert not (product.folder / "out").exists()


@pytest.mark.parametrize(("name", "code"), [("SIGTERM", 0), ("SIGUSR1", 0), ("SIGINT", 1)])
def test_signal_to_record_reaches_the_jobs_handler(product, name, code):
    waiting = f"""
signal.signal(signal.{name}, lambda *_: (print("handled"), sys.exit({code})))
print("ready", flush=True)
time.sleep(120)
"""
    (product.folder / "job.py").write_text(TRAINING + waiting)
    with product.start("torchrepro", "record", "-o", "out", "--", "python", "job.py", "cpu") as job:
        assert job.stdout.readline() == "ready\n"
        job.send_signal(signal.Signals[name])
        assert job.communicate()[0] == "handled\n"
    assert job.returncode == code
    assert product.captures() == []


def test_two_jobs_share_a_folder(product):
    (product.folder / "job.py").write_text(TRAINING + "step(int(sys.argv[2]))")
    jobs = [
        product.start("torchrepro", "record", "-o", "out", "python", "job.py", "cpu", label)
        for label in (5, 6)
    ]
    for job in jobs:
        job.communicate()
    assert sorted(product.failure(capture)["value"] for capture in product.captures()) == [5, 6]


def test_unwritable_folder_is_named_before_the_job_starts(product):
    (product.folder / "out").write_text("a file in the way")
    result = product.record("sh", "-c", "echo started >&2")
    assert result.returncode == 0
    assert result.stderr.index("no capture can be written to out") < result.stderr.index("started")


def record_with_file_limit(product, limit):
    """Imitates a full disk: the job lowers the file size limit of `record`, its parent."""
    lower = f"resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, ({limit}, {limit}))\n"
    large = "big = torch.rand(1 << 20); step(); big.sum(); [labels + 1 for _ in range(20)]\n"
    return product.record_code(TRAINING + lower + large + "step(3)")


def test_nearly_full_disk_keeps_the_diagnosis(product):
    result = record_with_file_limit(product, 100_000)
    assert result.stderr.count("torchrepro: warning: large tensors were left out") == 1
    assert product.failure(product.capture())["value"] == 3


def test_full_disk_gives_one_warning_and_the_jobs_own_exit_code(product):
    result = record_with_file_limit(product, 100)
    assert (result.returncode, result.stderr.count("torchrepro: ")) == (1, 1)
    assert "left no capture: cannot write" in result.stderr
    assert list((product.folder / "out").iterdir()) == []


def test_job_continues_if_the_journal_cannot_be_made(product):
    limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))\n"
    result = product.record_code(limit + TRAINING + "print('finished')")
    assert (result.returncode, result.stdout) == (0, "finished\n")
    assert result.stderr.count("torchrepro: ") == 1
    assert "cannot size the journal, which needs `ulimit -f` to allow" in result.stderr


@pytest.mark.parametrize("megabytes", [8, 500])
def test_journal_fits_under_a_limit_on_file_sizes(product, megabytes):
    limit = (
        f"import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, ({megabytes << 20},) * 2)\n"
    )
    result = product.record_code(limit + TRAINING + "step(3)", flags=["--at-step", "1"])
    assert "warning" not in result.stderr
    assert product.failure("out")["value"] == 3


def test_killed_job_is_known_where_a_socket_gives_the_wrong_peer(product):
    """Older releases of gVisor return the caller's own process id for SO_PEERCRED."""
    (product.folder / "peer.c").write_text("""
#define _GNU_SOURCE
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int getsockopt(int socket, int level, int name, void* value, socklen_t* size) {
  long result = syscall(SYS_getsockopt, socket, level, name, value, size);
  if (level == SOL_SOCKET && name == SO_PEERCRED) ((struct ucred*)value)->pid = getpid();
  return result;
}
""")
    assert product.run("cc", "-shared", "-fPIC", "peer.c", "-o", "peer.so").returncode == 0
    product.env["LD_PRELOAD"] = str(product.folder / "peer.so")
    product.record_code(TRAINING + "os.kill(os.getpid(), signal.SIGKILL)")
    assert product.replay(product.capture(), outcome="passed")["reported"] == "SIGKILL"


def test_process_in_another_pid_namespace_keeps_its_capture(product):
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork"]
    if product.run(*unshare, "true").returncode != 0:
        pytest.skip("this machine allows no user namespace")
    # Once a process has closed its socket, the collector polls it by its process id. Inside the
    # namespace that id is 1, which the collector must not use.
    ending = "os.closerange(3, 4096); time.sleep(1); step(3)"
    (product.folder / "job.py").write_text(TRAINING + ending)
    product.env["TORCHREPRO_DEBUG"] = "1"
    result = product.record(*unshare, "python", "job.py", "cpu")
    with_inner_id = "process 1 has sent its journal"
    assert with_inner_id not in result.stderr
    assert re.search(with_inner_id.replace("1", r"\d+"), result.stderr)
    assert product.failure(product.capture())["value"] == 3


@pytest.mark.parametrize("in_handler", [True, False])
def test_exit_after_a_caught_error_is_blamed_on_it_only_from_the_handler(product, in_handler):
    code = "try:\n    weight @ weight\nexcept RuntimeError:\n    pass\n"
    result = product.record_code(TRAINING + code + "    " * in_handler + "sys.exit(2)")
    assert "mat1 and mat2" in result.stderr
    assert ("may have another cause" in result.stderr) != in_handler


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_that_do_not_fit_in_the_journal(product, device):
    result = product.use(device).record(
        "python", HERE / "small_journal.py", device, flags=["--memory", "4M"]
    )
    assert "torchrepro: warning" not in result.stderr
    labels, weights, view = product.captures()
    failure = product.failure(weights)
    assert (failure["value"], failure["limit"], failure["samples"]) == (1024, 1024, [5])
    if device == "cuda":
        # The cause is known without the weights, so another recording would add nothing.
        assert "--full" not in result.stderr
        assert product.json("inspect", weights)["unsaved_bytes"] >= 36 << 20
    failure = product.failure(labels)
    assert (failure["value"], failure["position"]) == (255, [2, 7, 9])
    assert product.failure(view)["position"] == [5, 6]
    assert product.json("inspect", view)["saved_bytes"] < 3 * 16 * 35 * 8


def test_full_saves_everything_from_a_device_that_dies(product):
    product.use("cuda").record("python", HERE / "small_journal.py", "cuda", flags=["--full"])
    held = product.json("inspect", product.captures()[1])
    failing = next(i for i, op in enumerate(held["ops"]) if op["op"] == "aten::nll_loss_forward")
    assert held["saved_bytes"] > 40 << 20
    assert "unknown" not in {op["values"] for op in held["ops"][: failing + 1]}


def test_folder_that_has_been_replaced(product):
    (product.folder / "run").mkdir()
    replace = "here = os.getcwd(); os.rmdir(here); os.mkdir(here); os.chdir(here); step(3)"
    (product.folder / "job.py").write_text(TRAINING + replace)
    command = f"cd run && torchrepro record -o out -- python {product.folder}/job.py cpu"
    assert "label 3 is out of range" in product.run("sh", "-c", command).stderr
    assert product.failure("run/out")["value"] == 3


def test_temporary_folder_is_used_if_the_output_folder_cannot_be_made(product):
    (product.folder / "spare").mkdir()
    product.env["TMPDIR"] = str(product.folder / "spare")
    result = product.record_code(TRAINING + "open('out', 'w')\nstep(3)")
    (capture,) = product.folder.glob("spare/torchrepro-*/*.repro")
    assert f"the capture is in {capture.parent}" in result.stderr
    assert product.failure(capture)["value"] == 3
