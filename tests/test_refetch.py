"""Fetching a sample again costs the job nothing, whatever its `__getitem__` does then."""

import pytest

JOB = """
import ctypes, gc, multiprocessing, os, random, sys, time, weakref
import torch, torchrepro
from torch.utils.data import DataLoader

job = os.getpid()
counter = multiprocessing.Value("i", 0)
log = open("log", "w", buffering=1)
with open("lines", "w") as file:
    file.write("first\\nsecond\\n")
lines = open("lines", "rb", buffering=0)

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
    return random.getstate(), counter.value, lines.tell(), os.listdir(), os.path.getsize("log")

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
    (product.folder / "job.py").write_text(JOB.format(again=again))
    result = product.run("python", "job.py")
    assert (result.returncode, result.stdout) == (0, "True False\n"), result.stderr
    assert "noise" not in result.stderr
    failure = product.failure(product.capture())
    assert failure["samples"] == [5]
    return failure


def test_what_it_changes_stays_in_the_child(product):
    changes = "random.random(); counter.value += 1; lines.read(3); log.write('x\\n'); "
    failure = failure_after(product, changes + "print('noise'); print('noise', file=sys.stderr)")
    assert failure["descriptions"][0]["fields"]["sample[0]"] == '"text 5"'


@pytest.mark.parametrize("again", ["open('cache', 'w')", "os.remove('lines')", "1 / 0"])
def test_an_error_costs_only_the_description(product, again):
    (sample,) = failure_after(product, again)["descriptions"]
    assert sample["fields"] == {}
    assert "Error" in sample["error"]


@pytest.mark.parametrize("again", ["time.sleep(3600)", "ctypes.string_at(0)", "sys.exit(3)"])
def test_so_does_a_hang_or_a_crash(product, again):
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
