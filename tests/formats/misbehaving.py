"""Jobs whose replay would use a socket or a file, crash, or need much memory."""

import os
from pathlib import Path

import torch
from scenarios import run_all, scenario

torch.ops.load_library(Path(__file__).parents[2] / "build" / "libcustom_ops.so")


@scenario
def reaches_out():
    torch.ops.faulty.reach_out(torch.ones(1), os.path.abspath("written"))


@scenario
def crashes():
    torch.ops.faulty.crash(torch.ones(1))


@scenario
def opens_a_file():
    torch.from_file(os.path.abspath("absent"), shared=False, size=4)


@scenario
def large_step():
    torch.ones(64 << 20).sum()
    raise ValueError


run_all()
