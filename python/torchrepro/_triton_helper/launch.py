"""Runs the programs of one launch, and checks each access against the tensors' storages.

Each tensor argument gets a zone of addresses, far from all other zones. So a pointer always shows
which argument it came from, however far it has strayed.
"""

import dataclasses
import itertools
import math
import mmap
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import interpreter
from .interpreter import Array

Program = tuple[int, ...]
# Changes the values that a load returns, given the argument and the elements' offsets in it.
Edit = Callable[[int, Array, Array], Array]

_ZONE_BITS = 56
_MIDDLE = 1 << (_ZONE_BITS - 1)  # A tensor's first element lies in the middle of its zone.
_FURTHEST = _MIDDLE // 2  # A pointer that strays further stays at this distance.
_MAP_NORESERVE = 0x4000


@dataclasses.dataclass
class Tensor:
    """A tensor argument. The numbers are offsets in the file of tensors, in bytes."""

    dtype: str
    begin: int
    end: int
    storage_begin: int
    storage_end: int
    is_known: bool
    is_written: bool

    @property
    def item_size(self) -> int:
        return int(interpreter.stored_dtype(self.dtype).itemsize)

    @property
    def holds_integers(self) -> bool:
        return "int" in self.dtype


@dataclasses.dataclass
class Stray:
    """The lane of an access that lies furthest outside its tensor's storage."""

    kind: str
    line: int
    argument: int
    element: int  # The offset from the tensor's first element.
    distance: int  # The bytes beyond the storage's end, or a negative number before its start.
    access: int  # Counts the program's accesses.
    lane: int


class Memory:
    """The file of tensors, mapped. Unless `is_shared`, a kernel's writes stay private."""

    def __init__(self, file: int, size: int, is_shared: bool = False) -> None:
        sharing = mmap.MAP_SHARED if is_shared else mmap.MAP_PRIVATE | _MAP_NORESERVE
        self.bytes = np.frombuffer(mmap.mmap(file, max(size, 1), flags=sharing), np.uint8)

    def elements(self, tensor: Tensor) -> Array:
        """Returns the tensor's elements from the first to the last, as they are stored."""
        return self.bytes[tensor.begin : tensor.end].view(interpreter.stored_dtype(tensor.dtype))

    def values(self, tensor: Tensor) -> Array:
        elements = self.elements(tensor)
        return interpreter.widen(elements) if tensor.dtype == "bfloat16" else elements


class Trace:
    """Observes one program. An access outside a storage is noted and left out."""

    def __init__(self, tensors: dict[int, Tensor], memory: Memory, edit: Edit | None) -> None:
        self.tensors, self.memory, self.edit = tensors, memory, edit
        self.furthest: Stray | None = None
        self.outside: dict[tuple[int, int], Array] = {}  # The bad lanes, by access and line.
        self.loads: list[tuple[int, int, Array]] = []  # The access, the argument and the offsets.
        self.reach = dict.fromkeys(tensors, 0)  # How many elements of each tensor were needed.
        self.overflows: list[tuple[int, dict[str, object]]] = []  # Each with the next access.
        self.failed_assert: int | None = None  # The line.
        self.read_unknown = False
        self.read_beside_views = False  # A load stayed in a storage, but left the argument's view.
        self.accesses = 0

    def _by_argument(self, pointers: Array, mask: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yields each argument that lanes point into, those lanes, and all byte offsets."""
        zones = (pointers >> np.uint64(_ZONE_BITS)).astype(np.int64) - 1
        offsets = (pointers & np.uint64((1 << _ZONE_BITS) - 1)).astype(np.int64) - _MIDDLE
        # The interpreter gives a comparison of scalars the dtype of its operands.
        left = np.broadcast_to(mask, pointers.shape).astype(bool)
        while left.any():
            argument = int(zones.flat[left.argmax()])
            if argument not in self.tensors:
                raise ValueError("the kernel uses an address that does not come from an argument")
            lanes = left & (zones == argument)
            yield argument, lanes, offsets
            left = left & ~lanes

    def translate(self, kind: str, pointers: Array, mask: Array, size: int) -> tuple[Array, Array]:
        self.accesses += 1
        addresses = np.zeros(pointers.shape, np.uint64)
        allowed = np.zeros(pointers.shape, bool)
        for argument, lanes, offsets in self._by_argument(pointers, mask):
            tensor = self.tensors[argument]
            places = offsets + tensor.begin
            distances = lanes * (
                np.minimum(places - tensor.storage_begin, 0)
                + np.maximum(places + size - tensor.storage_end, 0)
            )
            if distances.any():
                self._note_stray(kind, argument, offsets, distances)
            inside = lanes & (distances == 0)
            addresses[inside] = places[inside] + self.memory.bytes.ctypes.data
            allowed |= inside
            last = int(offsets[inside].max(initial=-size))
            self.reach[argument] = max(self.reach[argument], -(-(last + size) // tensor.item_size))
        return addresses, allowed

    def _note_stray(self, kind: str, argument: int, offsets: Array, distances: Array) -> None:
        line, lane = interpreter.kernel_line(), int(np.abs(distances).argmax())
        self.outside[self.accesses, line] = distances.ravel() != 0
        distance = int(distances.flat[lane])
        if self.furthest is None or abs(distance) > 2 * abs(self.furthest.distance):
            element = int(offsets.flat[lane]) // self.tensors[argument].item_size
            self.furthest = Stray(kind, line, argument, element, distance, self.accesses, lane)

    def loaded(self, pointers: Array, mask: Array, values: Array) -> Array:
        for argument, lanes, offsets in self._by_argument(pointers, mask):
            tensor, read = self.tensors[argument], offsets[lanes]
            is_in_view = read.min() >= 0 and read.max() < tensor.end - tensor.begin
            is_known = tensor.is_known and is_in_view
            self.read_unknown |= not is_known
            self.read_beside_views |= not is_in_view
            elements = read // tensor.item_size if is_known else None
            if elements is not None:
                self.loads.append((self.accesses, argument, elements))
            if self.edit is not None:
                values[lanes] = self.edit(argument, elements, values[lanes])
        return values

    def advanced(self, pointers: Array, elements: Array, size: int) -> Array:
        offsets = (pointers & np.uint64((1 << _ZONE_BITS) - 1)).astype(np.int64) - _MIDDLE
        steps = np.clip(elements.astype(np.int64) * size, -_FURTHEST, _FURTHEST)
        moved = np.clip(offsets + steps, -_FURTHEST, _FURTHEST) - offsets
        return pointers + moved.astype(np.uint64)

    def overflowed(self, left: int, operator: str, right: int) -> None:
        found = {"line": interpreter.kernel_line(), "text": f"{left} {operator} {right}"}
        self.overflows.append((self.accesses + 1, found))

    def repeats(self, stray: Stray) -> bool:
        """Returns whether the same lane of the same access lies outside in this run too."""
        lanes = self.outside.get((stray.access, stray.line))
        return lanes is not None and stray.lane < lanes.size and bool(lanes[stray.lane])


class Launch:
    def __init__(self, request: dict[str, Any], file: int) -> None:
        names = interpreter.load_module(request["source"])
        self.kernel = names[request["name"]]
        self.grid: list[int] = request["grid"]
        self.file, self.file_size = file, request["file_size"]
        self.checks_asserts: bool = request["checks_asserts"]
        self.tensors: dict[int, Tensor] = {}
        self.arguments = []
        for index, given in enumerate(request["arguments"]):
            if isinstance(given, str):
                value = interpreter.as_argument(self.kernel, index, eval(given, names))
            else:
                self.tensors[index] = Tensor(**given)
                value = interpreter.pointer(((index + 1) << _ZONE_BITS) + _MIDDLE, given["dtype"])
            self.arguments.append(value)

    def programs(self) -> Iterator[Program]:
        for z, y in itertools.product(range(self.grid[2]), range(self.grid[1])):
            yield from ((x, y, z) for x in range(self.grid[0]))

    def private_memory(self) -> Memory:
        return Memory(self.file, self.file_size)

    def run(
        self,
        program: Program,
        memory: Memory | None = None,
        edit: Edit | None = None,
        grid: list[int] | None = None,
    ) -> Trace:
        """Runs one program, by default on a fresh copy of the tensors."""
        trace = Trace(self.tensors, memory or self.private_memory(), edit)
        try:
            interpreter.run_program(
                self.kernel, self.arguments, grid or self.grid, program, trace, self.checks_asserts
            )
        except AssertionError as error:
            innermost = error.__traceback__
            while innermost is not None and innermost.tb_next is not None:
                innermost = innermost.tb_next
            if innermost is None or innermost.tb_frame.f_code.co_name != "create_assert":
                raise
            trace.failed_assert = interpreter.kernel_line(innermost.tb_frame)
        return trace

    def run_whole(self, deadline: float) -> None:
        """Runs every program, and leaves the kernel's writes in the file."""
        memory = Memory(self.file, self.file_size, is_shared=True)
        total, first_ended = math.prod(self.grid), 0.0
        for done, program in enumerate(self.programs()):
            trace = self.run(program, memory)
            if trace.furthest or trace.read_beside_views or trace.failed_assert:
                raise ValueError("the kernel uses memory whose values are not known")
            # The first program also pays for preparing the kernel, so it does not set the pace.
            now = time.monotonic()
            first_ended = first_ended or now
            if done > 3 and now + (now - first_ended) / done * (total - done - 1) > deadline:
                raise TimeoutError("it takes too long in Triton's interpreter")
