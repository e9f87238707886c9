"""Finds a program that goes outside a tensor, and the input element that leads it there."""

import dataclasses
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import shrink
from .interpreter import Array
from .launch import Launch, Memory, Program, Stray, Trace

# An access that is closer to its tensor usually lands in a neighbour, and so does not fault.
FAR = 64 << 20


def _likely_programs(launch: Launch, memory: Memory) -> Iterator[Program]:
    """Yields the programs at the grid's corners, and those near the inputs' extreme integers."""
    yield from itertools.product(*((0, size - 1) for size in launch.grid))
    for tensor in launch.tensors.values():
        values = memory.values(tensor) if tensor.is_known and tensor.holds_integers else []
        if len(values) == 0:
            continue
        for index, axis, step in itertools.product(
            (np.argmax(values), np.argmin(values)), range(3), (0, -1, 1)
        ):
            place = int(index) * launch.grid[axis] // len(values) + step
            if 0 <= place < launch.grid[axis]:
                yield tuple(place if one == axis else 0 for one in range(3))


def _needs_unknown_values(launch: Launch, program: Program, trace: Trace) -> bool:
    """Returns whether the program fails differently if the values that are not known change."""

    def change(argument: int, elements: Array, values: Array) -> Array:
        return values if elements is not None else values + np.ones_like(values)

    changed = launch.run(program, edit=change)
    return (changed.furthest, changed.failed_assert) != (trace.furthest, trace.failed_assert)


def _find_program(launch: Launch, deadline: float) -> tuple[int, tuple[Program, Trace] | None]:
    """Returns how many programs were checked, and the program that went furthest outside."""
    memory = launch.private_memory()
    tried: set[Program] = set()
    checked, worst, found = 0, 0, None
    for program in itertools.chain(_likely_programs(launch, memory), launch.programs()):
        if worst >= FAR or (tried and time.monotonic() > deadline):
            break
        if program in tried:
            continue
        tried.add(program)
        trace = launch.run(program, memory)
        distance = abs(trace.furthest.distance) if trace.furthest else 0
        distance = FAR if trace.failed_assert else distance
        if (
            distance > worst
            and trace.read_unknown
            and _needs_unknown_values(launch, program, trace)
        ):
            continue
        checked += 1
        if distance > worst:
            worst, found = distance, (program, trace)
    return checked, found


def _ordinary_values(values: Array) -> list[Any]:
    """Returns the values to try in place of a suspect: the tensor's median, and its smallest."""
    if values.size == 1:
        return [0]
    finite = np.sort(values[np.isfinite(values)])
    if finite.size == 0:
        return []
    return [finite[(finite.size - 1) // 2], finite[np.abs(finite.astype(float)).argmin()]]


def _element_in(
    launch: Launch, program: Program, trace: Trace, argument: int
) -> tuple[float, int] | None:
    """Finds an element of the argument in whose place an ordinary value avoids the failure.

    Returns how unusual the element is in its tensor, and its offset.
    """
    stray = trace.furthest
    last = stray.access if stray and not trace.failed_assert else math.inf
    loads = [read for access, one, read in trace.loads if one == argument and access < last]
    if not loads:
        return None
    values = launch.private_memory().values(launch.tensors[argument])

    def fails_without(suspects: Array, ordinary: Any) -> bool:
        def replace(one: int, elements: Array, read: Array) -> Array:
            is_suspect = one == argument and elements is not None
            return np.where(np.isin(elements, suspects), ordinary, read) if is_suspect else read

        again = launch.run(program, edit=replace)
        if trace.failed_assert or stray is None:
            return again.failed_assert == trace.failed_assert
        return again.repeats(stray)

    for ordinary in _ordinary_values(values):
        suspects = np.unique(np.concatenate(loads))
        if fails_without(suspects, ordinary):
            continue
        while suspects.size > 1:
            half, rest = np.array_split(suspects, 2)
            suspects = rest if fails_without(half, ordinary) else half
        if not fails_without(suspects, ordinary):
            gaps = np.abs(values.astype(float) - float(ordinary))
            unusual = gaps[suspects[0]] / (np.nanmedian(gaps) + 1)
            return float(np.nan_to_num(unusual, nan=math.inf)), int(suspects[0])
    return None


def _find_element(launch: Launch, program: Program, trace: Trace) -> tuple[int, int] | None:
    """Returns the argument and the offset of the element that leads to the failure, if one does."""
    alone = launch.run(program)
    if (alone.furthest, alone.failed_assert) != (trace.furthest, trace.failed_assert):
        return None  # The failure needs what other programs have written.
    for integers in (True, False):
        arguments = [one for one, it in launch.tensors.items() if it.holds_integers == integers]
        found = [
            (hit, one) for one in arguments if (hit := _element_in(launch, program, trace, one))
        ]
        if found:
            (_, element), argument = max(found)
            return argument, element
    return None


def _overflow_behind(launch: Launch, trace: Trace, stray: Stray) -> dict[str, object] | None:
    """Returns an earlier overflow, if the access would lie inside with the lost bits put back."""
    tensor = launch.tensors[stray.argument]
    elements = (tensor.storage_end - tensor.begin) // tensor.item_size
    earlier = [found for access, found in trace.overflows if access <= stray.access]
    return (
        earlier[-1] if earlier and stray.element < 0 and stray.element % 2**32 < elements else None
    )


def search(launch: Launch, deadline: float, shrinks: bool) -> dict[str, Any]:
    checked, found = _find_program(launch, deadline) if all(launch.grid) else (0, None)
    answer: dict[str, Any] = {"programs_checked": checked}
    if found is None:
        return answer
    program, trace = found
    stray = None if trace.failed_assert else trace.furthest
    access = answer["access"] = {"kind": "assert", "line": trace.failed_assert, "program": program}
    if stray is not None:
        access |= dataclasses.asdict(stray) | {"overflow": _overflow_behind(launch, trace, stray)}
    try:
        element = answer["element"] = _find_element(launch, program, trace)
        if shrinks and stray is not None:
            answer["smallest"] = shrink.shrink(launch, program, trace, element, FAR)
    except TimeoutError:
        pass  # The access is worth reporting without its cause.
    return answer
