"""Jobs whose model is too large to be copied in each step, and which kill their device.

Just before its fault, each job writes the failing op's true inputs to SCENARIO.pt. On a real GPU
the model has 360M parameters.
"""

import contextlib
import faulthandler
import os
import signal
import sys
import time

import torch
import torch.nn.functional as F
from scenarios import DEVICE, run_all, scenario
from torch import nn
from torch.utils.data import DataLoader

WORDS, WIDTH, LAYERS = (20_000, 512, 2) if os.environ.get("LD_PRELOAD") else (49_152, 2048, 62)
BAD_SAMPLE = 21
BAD_STEP = BAD_SAMPLE // 4


class Model(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
        self.dropout = nn.Dropout(dropout)
        self.router = nn.Linear(WIDTH, 9)
        self.experts = nn.Embedding(8, WIDTH)
        self.head = nn.Linear(WIDTH, 5)
        with torch.no_grad():
            # The router chooses a ninth expert for the word 0 alone.
            self.words.weight[:, 0] = 0
            self.words.weight[0, 0] = 1000
            self.router.weight[8] = F.one_hot(torch.tensor(0), WIDTH)
            self.router.bias[8] = -200

    def encode(self, words):
        hidden = self.words(words).mean(1)
        for layer in self.layers:
            hidden = hidden + self.dropout(layer(hidden).tanh())
        return hidden


def batches(pin=False, **bad_fields):
    words = torch.randint(1, WORDS, (32, 2))
    samples = [{"name": f"chat-{i}", "words": words[i], "label": i % 5} for i in range(32)]
    samples[BAD_SAMPLE] |= bad_fields
    return DataLoader(samples, 4, pin_memory=pin)


def keep(step, **inputs):
    if step == BAD_STEP:
        torch.save({name: value.detach().cpu() for name, value in inputs.items()}, name_of("pt"))


def name_of(suffix):
    return f"{sys.argv[0]}.{suffix}"


def train(loader, dropout=0.0, before_fault=lambda: None):
    with torch.device(DEVICE):
        model = Model(dropout)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    for step, batch in enumerate(loader):
        words, labels = (batch[key].to(DEVICE, non_blocking=True) for key in ("words", "label"))
        if step == BAD_STEP:
            before_fault()
        hidden = model.encode(words)
        choice = model.router(hidden).argmax(1)
        # A product, so that reading the weights here does not save them in the capture.
        keep(step, weight=model.experts.weight * 1, indices=choice)
        scores = model.head(hidden + model.experts(choice)).log_softmax(1)  # looks the expert up
        if batch["label"].max() >= 5:
            keep(step, self=scores, target=labels)
        F.nll_loss(scores, labels).backward()
        optimizer.step()
        optimizer.zero_grad()


ROUTED_BADLY = {"words": torch.tensor([0, 1])}


@scenario
def computed_index():
    train(batches(**ROUTED_BADLY))


@scenario
def through_dropout():
    train(batches(**ROUTED_BADLY), dropout=0.1)


@scenario
def bad_label():
    train(batches(label=37))


@scenario
def caught():
    with contextlib.suppress(RuntimeError):
        train(batches(**ROUTED_BADLY))
        torch.cuda.synchronize()
    time.sleep(2)  # The collector reads the process while the process goes on.
    os._exit(0)


@scenario
def exits():
    try:
        train(batches(**ROUTED_BADLY))
        torch.cuda.synchronize()
    except RuntimeError:
        sys.exit(3)


@scenario
def pinned():
    """torch aborts when it frees a pinned batch after the fault, at the end of the handler."""
    with contextlib.suppress(RuntimeError):
        train(batches(pin=True, **ROUTED_BADLY))
        torch.cuda.synchronize()


@scenario
def with_faulthandler():
    faulthandler.enable()
    computed_index()


@scenario
def killed():
    try:
        computed_index()
        torch.cuda.synchronize()
    except RuntimeError:
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device=DEVICE)
        os.kill(os.getpid(), signal.SIGKILL)


@scenario
def full_gpu():
    ballast = []

    def fill():
        free, _ = torch.cuda.mem_get_info()
        ballast.append(torch.empty(free - (200 << 20), dtype=torch.uint8, device=DEVICE))

    train(batches(**ROUTED_BADLY), before_fault=fill)


@scenario
def huge_table():
    table = torch.arange(70 << 18, device=DEVICE, dtype=torch.float32).view(-1, 1024) % 1021
    for ids in [[1, 2], [3, 4], [5, 6], [7, 9000, 8, 1 << 20]]:
        F.embedding(torch.tensor(ids).to(DEVICE), table).sum().item()


@scenario
def overwritten_input():
    """Another stream goes on after the fault, and changes the failing op's input."""
    side = torch.cuda.Stream()
    for bad in [False, False, False, True]:
        table = torch.ones(1 << 20, 4, device=DEVICE).normal_()
        torch.cuda.synchronize()
        table.index_select(0, torch.tensor([1 << 21 if bad else 0], device=DEVICE))
        with torch.cuda.stream(side):
            table.zero_()


if __name__ == "__main__":
    run_all()
