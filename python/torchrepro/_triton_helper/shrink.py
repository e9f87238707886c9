"""Shrinks a launch that goes outside a tensor: its grid, its tensors and their values."""

import math
from typing import Any

import numpy as np

from . import interpreter
from .launch import Launch, Memory, Program, Trace

_MOST_VALUES = 1024  # A script can list this many values of one tensor.
# A tensor is zero, apart from the values at some offsets. The key None fills the whole tensor.
_Contents = dict[int, dict[int | None, Any]]


class _Shrinker:
    """Holds the smallest launch so far. Its last program is the one that goes outside."""

    def __init__(self, launch: Launch, program: Program, trace: Trace, far: int) -> None:
        assert trace.furthest is not None
        self.launch, self.stray, self.trace = launch, trace.furthest, trace
        # The smaller launch must stray far enough to fault on a GPU, if the job's launch did.
        self.least_distance = min(abs(self.stray.distance), far)
        self.program, self.grid = program, launch.grid
        self.contents: _Contents | None = None
        self.tries = 0

    def accepts(self, program: Program, contents: _Contents, grid: list[int] | None = None) -> bool:
        self.tries += 1
        grid = grid or [place + 1 for place in program]
        memory = Memory(-1, self.launch.file_size)
        for argument, values in contents.items():
            tensor = self.launch.tensors[argument]
            for offset, value in values.items():
                stored = interpreter.narrow(value) if tensor.dtype == "bfloat16" else value
                memory.elements(tensor)[... if offset is None else offset] = stored
        trace = self.launch.run(program, memory, grid=grid)
        found = trace.furthest
        if found is None or abs(found.distance) < self.least_distance:
            return False
        if (found.line, found.argument) != (self.stray.line, self.stray.argument):
            return False
        self.program, self.grid, self.contents, self.trace = program, grid, contents, trace
        return True

    def start(self, element: tuple[int, int] | None) -> _Contents | None:
        """Tries all zeros, then the bad element alone, and then all integers that were read."""
        memory = self.launch.private_memory()
        read: _Contents = {}
        for _, argument, offsets in self.trace.loads:
            tensor = self.launch.tensors[argument]
            if tensor.holds_integers or tensor.dtype == "bool":
                values = memory.values(tensor)
                offsets = np.unique(offsets[values[offsets] != 0])[:_MOST_VALUES].tolist()
                read.setdefault(argument, {}).update((one, values[one].item()) for one in offsets)
        alone: _Contents = {}
        if element is not None:
            argument, offset = element
            alone = {
                argument: {offset: memory.values(self.launch.tensors[argument])[offset].item()}
            }
        for contents in ({}, alone, alone | read):
            if self.accepts(self.program, contents) or self.accepts(
                self.program, contents, self.grid
            ):
                break
        return self.contents

    def shrink_grid(self, contents: _Contents) -> None:
        """Moves the failure to the first program, or else as near to it as a bisection gets."""
        filled: _Contents = {
            argument: {None: next(iter(values.values()))} if len(values) == 1 else values
            for argument, values in contents.items()
        }
        for axis in range(3):
            passing = -1
            while passing + 1 < self.program[axis]:
                middle = 0 if passing < 0 else (passing + self.program[axis]) // 2
                moved = (*self.program[:axis], middle, *self.program[axis + 1 :])
                if not self.accepts(moved, filled):
                    passing = middle

    def drop_values(self) -> None:
        for argument in list(self.contents or {}):
            others = {one: it for one, it in (self.contents or {}).items() if one != argument}
            self.accepts(self.program, others, self.grid)

    def describe(self, argument: int) -> dict[str, Any]:
        """Returns the tensor's values, and how many elements it needs, or None if it needs all."""
        values = (self.contents or {}).get(argument, {})
        is_cut = math.prod(self.grid) == 1 and argument != self.stray.argument
        elements = max(self.trace.reach[argument], 1) if is_cut else None
        listed = [one for one in values if one is not None and one < (elements or math.inf)]
        return {
            "argument": argument,
            "elements": elements,
            "fill": repr(values.get(None, 0)),
            "values": [(offset, repr(values[offset])) for offset in listed],
        }


def shrink(
    launch: Launch, program: Program, trace: Trace, element: tuple[int, int] | None, far: int
) -> dict[str, Any] | None:
    """Returns the smallest launch found, or None if the failure needs too many of the values."""
    shrinker = _Shrinker(launch, program, trace, far)
    if (contents := shrinker.start(element)) is None:
        return None
    shrinker.shrink_grid(contents)
    shrinker.drop_values()
    tensors = [shrinker.describe(argument) for argument in launch.tensors]
    return {"grid": shrinker.grid, "tensors": tensors, "tries": shrinker.tries}
