"""Runs each program of stress/ that fails on a fingerprint of its last step, as a scenario.

A program that does not read its device from `sys.argv` runs only on the CPU.
"""

import runpy
from functools import partial
from pathlib import Path

from scenarios import DEVICE, run_all, scenario

for program in sorted(Path(__file__).with_name("stress").glob("*.py")):
    text = program.read_text()
    if "fingerprint(" in text and (DEVICE == "cpu" or "sys.argv" in text):
        scenario(partial(runpy.run_path, str(program), run_name="__main__"), program.stem)
run_all()
