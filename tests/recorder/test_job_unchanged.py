"""A recorded job sees the same signals, functions, limits and files as an unrecorded job."""

import os
import re
import signal
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RECORD = ["torchrepro", "record", "-o", "out", "--"]

# Counts SIGRTMIN until SIGRTMIN + 1 arrives. Real-time signals are queued, so none is merged with
# another.
COUNTS_SIGNALS = """
import os, signal, sys
if sys.argv[1] == "leaves":
    os.setpgid(0, 0)
watched = {signal.SIGRTMIN, signal.SIGRTMIN + 1}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print("ready", flush=True)
count = 0
while signal.sigwait(watched) == signal.SIGRTMIN:
    count += 1
print(count)
"""


@pytest.mark.parametrize("group", ["stays", "leaves"])
def test_signal_reaches_the_job_once(product, group):
    command = [*RECORD, "python", "-c", COUNTS_SIGNALS, group]
    with product.start(*command, start_new_session=True) as record:
        assert record.stdout.readline() == "ready\n"
        for send in [os.killpg] * 5 + [os.kill] * 3:
            send(record.pid, signal.SIGRTMIN)
        os.kill(record.pid, signal.SIGRTMIN + 1)
        assert record.communicate()[0] == "8\n"


@pytest.mark.parametrize(("ending", "code"), [("kill -INT $$", -signal.SIGINT), ("exit 130", 130)])
def test_record_dies_of_ctrl_c_only_if_the_job_did(product, ending, code):
    restore = (
        "import os, signal, sys; signal.signal(2, signal.SIG_DFL); os.execvp('sh', sys.argv[1:])"
    )
    assert product.record("python", "-c", restore, "sh", "-c", ending).returncode == code


BINDINGS = {
    "OMP_PROC_BIND": "true",
    "OMP_PLACES": "threads",
    "GOMP_CPU_AFFINITY": ",".join(map(str, os.sched_getaffinity(0))),
    "KMP_AFFINITY": "granularity=fine,compact",
}


@pytest.mark.parametrize("name", BINDINGS)
def test_job_keeps_its_cpus_and_its_openmp_binding(product, name):
    product.env[name] = BINDINGS[name]
    command = ["sh", "-c", f"grep Cpus_allowed_list /proc/self/status; printenv {name}"]
    assert product.record(*command).stdout == product.run(*command).stdout


def test_commands_work_under_openmp_binding(product):
    product.env |= {"OMP_PROC_BIND": "true", "OMP_NUM_THREADS": "2"}
    product.record_code("import torch\ntorch.ones(1 << 20).exp()[torch.tensor([1 << 20])]")
    assert product.failure("out", "--recompute")["value"] == 1 << 20
    assert product.json("compare", "out")["verdict"] == "program"
    assert product.json("minimize", "out")["script_confirmed"]


def test_programs_that_a_bound_process_starts_have_all_its_cpus(product):
    product.env["OMP_PROC_BIND"] = "true"
    code = """
import os
cpus = os.sched_getaffinity(0)
import torch, torchrepro, torchrepro._program
bound = os.sched_getaffinity(0)
with torchrepro.record("out"):
    (collector,) = open(f"/proc/self/task/{os.getpid()}/children").read().split()
    print(os.sched_getaffinity(int(collector)) == cpus)
print(int(torchrepro._program.run(["record", "env", "-i", "nproc"]).stdout) == len(cpus))
print(len(bound), os.sched_getaffinity(0) == bound)
"""
    assert product.run("python", "-c", code).stdout == "True\nTrue\n1 True\n"


def journal_sizes(log):
    """Returns each journal size that the debug log mentions, in bytes."""
    units = {"kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
    return [float(n) * units[unit] for n, unit in re.findall(r"a journal of ([\d.]+) (\w+)", log)]


def test_memory_is_divided_among_the_ranks_that_a_launcher_names(product):
    product.env["TORCHREPRO_DEBUG"] = "1"
    code = """
import multiprocessing, os, torch
for name, value in [
    ("LOCAL_WORLD_SIZE", "8"), ("LOCAL_SIZE", "8"), ("SLURM_STEP_TASKS_PER_NODE", "4,8(x2)"),
    ("OMPI_COMM_WORLD_LOCAL_SIZE", "8"), ("MPI_LOCALNRANKS", "8"), ("WORLD_SIZE", "8"),
]:
    os.environ[name] = value
    child = multiprocessing.get_context("fork").Process(target=torch.ones, args=[1])
    child.start()
    child.join()
    del os.environ[name]
"""
    alone, *others = journal_sizes(product.record_code(code, flags=["--nan"]).stderr)
    assert [round(alone / size) for size in others] == [8, 8, 8, 8, 8, 1]


@pytest.mark.parametrize("flags", [[], ["--memory", "2G"]])
def test_memory_is_divided_among_the_trainers_that_record_sees(product, flags):
    product.env["TORCHREPRO_DEBUG"] = "1"
    code = """
import multiprocessing, time, torch
def train():
    weight = torch.ones(1, requires_grad=True)
    weight.sum().backward()
    torch.optim.SGD([weight]).step()
    all_train.wait()
    time.sleep(3)
    torch.from_numpy(torch.ones(1 << 20).numpy()).sum()  # Saving it takes a new segment.
    all_train.wait()
all_train = multiprocessing.Barrier(3)
for _ in range(3):
    multiprocessing.get_context("fork").Process(target=train).start()
"""
    sizes = journal_sizes(product.record_code(code, flags=["--nan", *flags]).stderr)
    assert round(max(sizes) / min(sizes)) == (1 if flags else 3)


def test_job_cannot_see_that_functions_are_patched(product):
    command = ["python", HERE / "patched_functions.py"]
    baseline = product.run(*command)
    assert (baseline.returncode, baseline.stdout.count("Traceback")) == (0, 8), baseline.stderr
    assert product.record(*command, flags=["--nan"]).stdout == baseline.stdout


def test_journal_takes_address_space_only_as_it_fills(product):
    code = """
import torch
torch.ones(3).sum()
ranges = [line.split()[0].split("-") for line in open("/proc/self/maps") if "-journal" in line]
print(sum(int(end, 16) - int(start, 16) for start, end in ranges) >> 20)
"""
    assert 0 < int(product.record_code(code, flags=["--memory", "8G"]).stdout) < 16


def test_failure_is_kept_with_no_address_space_left(product):
    code = """
import resource, torch
data, index = torch.zeros(3 << 20, dtype=torch.long), torch.tensor([7])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 20), -1))
data.sum()
data[:3][index]
"""
    product.record_code(code, flags=["--full"])
    assert product.failure(product.capture())["value"] == 7


def test_no_warning_or_debug_line_goes_into_a_file_that_reuses_stderr(product):
    product.env["TORCHREPRO_DEBUG"] = "1"
    code = """
import os, torch
os.close(2)
assert os.open("data.bin", os.O_WRONLY | os.O_CREAT) == 2
torch.stack([torch.zeros(2)] * 60_000)
"""
    assert product.record_code(code, flags=["--memory", "1M"]).returncode == 0
    assert (product.folder / "data.bin").read_bytes() == b""
    warned = product.record_code(code.replace("os.close(2)\nassert ", ""), flags=["--memory", "1M"])
    assert "the journal is full" in warned.stderr


def test_blocks_share_a_journal_and_survive_closed_descriptors(product):
    (product.folder / "job.py").write_text("""
import os, torch, torchrepro
for options in [{}, {"full": True}, {"nan": True}, {"memory": "300M"}] * 2:
    with torchrepro.record("out", **options):
        torch.ones(3).sum()
print(len({line.split()[4] for line in open("/proc/self/maps") if "-journal" in line}))
for closes in [True, False]:
    try:
        with torchrepro.record("out"):
            if closes:
                os.closerange(3, 4096)
            torch.zeros(3)[torch.tensor([7])]
    except IndexError:
        pass
""")
    result = product.run("python", "job.py")
    assert (result.stdout, result.stderr.count("index 7 is out of range")) == ("1\n", 2)
    facts = [product.json("inspect", capture)["facts"] for capture in product.captures()]
    assert ["watches_nan" in one for one in facts] == [False, False]


LARGE_MODEL = """
import torch
model = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024) for _ in range(4)])
torch.optim.SGD(model.parameters()).step()
scores = model(torch.ones(4, 1024))
"""


@pytest.mark.parametrize(
    ("ending", "flags", "is_small"),
    [("score", [], True), ("score", ["--full"], False), ("scores @ scores", [], False)],
)
def test_typo_gets_three_lines_and_no_weights(product, ending, flags, is_small):
    report = product.record_code(LARGE_MODEL + ending, flags).stderr.partition("\ntorchrepro: ")[2]
    assert (len(report.splitlines()) == 3) == (ending == "score")
    assert (product.json("inspect", product.capture())["saved_bytes"] < 5 << 20) == is_small


# The job turns a counter of the DataLoader into a float. torch accepts that, but the recorder
# cannot read it.
ODD_COUNTER = """
import torch
class Numbers(torch.utils.data.Dataset):
    def __len__(self):
        return 6
    def __getitem__(self, index):
        if index == {bad}:
            raise OSError("unreadable")
        return index
batches = iter(torch.utils.data.DataLoader(Numbers(), 2, num_workers=1))
batches.{counter} += 0.0
for _ in range(3):
    try:
        print(next(batches).tolist())
    except OSError:
        print("unreadable")
"""


@pytest.mark.parametrize(
    ("counter", "bad", "first"),
    [
        ("_num_yielded", None, "[0, 1]"),
        ("_send_idx", None, "[0, 1]"),
        ("_rcvd_idx", None, "[0, 1]"),
        ("_rcvd_idx", 1, "unreadable"),
    ],
)
def test_recorder_error_in_tracking_a_loader_loses_no_batch(product, counter, bad, first):
    result = product.record_code(ODD_COUNTER.format(counter=counter, bad=bad))
    assert (result.returncode, result.stdout.splitlines()) == (0, [first, "[2, 3]", "[4, 5]"])
    assert result.stderr.count("stopped recording, and the job goes on") == 1


def test_signal_handlers_error_reaches_the_job_through_the_recorder(product):
    code = """
import signal, torch
def time_out(*_):
    raise TimeoutError
signal.signal(signal.SIGALRM, time_out)
class Indices(list):
    reads = 0
    def __getitem__(self, index):
        self.reads += 1
        if self.reads == 2:  # The Subset reads first, and then the recorder.
            signal.raise_signal(signal.SIGALRM)
        return super().__getitem__(index)
try:
    next(iter(torch.utils.data.DataLoader(torch.utils.data.Subset(range(4), Indices([3])))))
except TimeoutError:
    print("timed out")
"""
    result = product.record_code(code)
    assert (result.stdout, result.stderr) == ("timed out\n", "")
