"""Fetching a sample again after a failure never affects the job, whatever `__getitem__` does."""

import pytest

JOB = """
import contextlib, ctypes, gc, multiprocessing, os, random, select, socket, sys, time
import torch, torchrepro
from torch.utils.data import DataLoader

job = os.getpid()
counter = multiprocessing.Value("i", 0)
log = open("log", "w", buffering=1)
with open("lines", "w") as file:
    file.write("first\\nsecond\\n")
lines = open("lines", "rb", buffering=0)
os.mkfifo("fifo")
pipe, pipe_input = os.pipe()
os.write(pipe_input, b"x")
server = socket.create_server(("127.0.0.1", 0))
address = server.getsockname()
queue = socket.create_server("queue", family=socket.AF_UNIX)

class Labels:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        if os.getpid() != job:
            {again}
        return f"text {{index}}", 9 if index == 5 else 0

def train():
    for _, labels in DataLoader(Labels(), 4):
        torch.zeros(5)[labels]

def state():
    ready = select.select([pipe, server, queue], [], [], 0)
    files = os.listdir(), os.path.getsize("log")
    return random.getstate(), counter.value, lines.tell(), files, ready

os.mkdir("out")
before = state()
try:
    with torchrepro.record("out"):
        train()
except IndexError:
    pass
gc.collect()
print(state() == before, any(isinstance(one, Labels) for one in gc.get_objects()))
"""


def failure_after(product, again):
    """Runs JOB, whose dataset executes `again` only when a sample is fetched again.

    Asserts that the job's state is unchanged, and returns the replayed failure.
    """
    (product.folder / "job.py").write_text(JOB.format(again=again))
    result = product.run("python", "job.py")
    assert (result.returncode, result.stdout) == (0, "True False\n"), result.stderr
    assert "noise" not in result.stderr
    failure = product.failure(product.capture())
    assert failure["samples"] == [5]
    return failure


def test_changes_to_the_process_stay_in_the_child(product):
    changes = "random.random(); counter.value += 1; lines.read(3); log.write('x\\n'); "
    failure = failure_after(product, changes + "print('noise'); print('noise', file=sys.stderr)")
    assert failure["descriptions"][0]["fields"]["sample[0]"] == '"text 5"'


def test_changes_to_files_stay_in_the_child(product):
    changes = (
        "open('cache', 'w').write('x'); os.rename('cache', 'lines'); open('log', 'a').write('x')"
    )
    failure = failure_after(product, changes)
    assert failure["descriptions"][0]["fields"]["sample[0]"] == '"text 5"'
    assert (product.folder / "lines").read_text() == "first\nsecond\n"


@pytest.mark.parametrize(
    ("again", "reason"),
    [
        ("socket.socket(socket.AF_UNIX).connect('queue')", "connect to a server"),
        ("socket.create_connection(address)", "connect to a server"),
        ("os.open('fifo', os.O_RDONLY | os.O_NONBLOCK)", "open the pipe or device"),
        ("os.read(pipe, 1)", "use a pipe or a socket of the job's"),
    ],
)
def test_fetch_is_stopped_before_it_takes_from_a_queue(product, again, reason):
    # This dataset swallows errors, so making the call fail would not stop it.
    failure = failure_after(product, f"with contextlib.suppress(OSError): {again}")
    assert failure["descriptions"] is None
    text = product.run("torchrepro", "replay", product.capture()).stdout
    assert f"Fetching it again was stopped, since it was about to {reason}" in text


def test_an_error_costs_only_the_description(product):
    (sample,) = failure_after(product, "1 / 0")["descriptions"]
    assert sample["fields"] == {}
    assert "Error" in sample["error"]


@pytest.mark.parametrize("again", ["time.sleep(3600)", "ctypes.string_at(0)", "sys.exit(3)"])
def test_a_hang_or_a_crash_costs_only_the_description(product, again):
    assert failure_after(product, again)["descriptions"] is None


def test_a_healthy_job_fetches_each_sample_once_and_frees_its_dataset(product):
    result = product.record_code("""
import sys, weakref
from torch.utils.data import DataLoader

class Labels(list):
    def __getitem__(self, index):
        print(index, end=" ")
        return 0

dataset = Labels(range(6))
alive = weakref.ref(dataset)
for _ in DataLoader(dataset, 2):
    if alive():
        break
del dataset
print(alive(), "torchrepro._samples" in sys.modules)
""")
    assert result.stdout == "0 1 None False\n"
