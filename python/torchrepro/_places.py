"""Notes where each DataLoader is made: to tell the user, and to find it again in another run."""

import functools
import linecache
import os
import sys
import sysconfig
import weakref
import zlib
from types import FrameType
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, dataloader

from . import _compiled, _native
from ._imports import when_imported
from ._patching import Interception, wrap


class Place(NamedTuple):
    """formats/samples.h describes the fields."""

    file: str = ""
    line: int = 0
    text: str = ""
    function: str = ""
    identity: str = ""
    ordinal: int = 0
    earlier_passes: int | None = None
    unknown_iterator: str = ""


STATEFUL_LOADERS = "torchdata.stateful_dataloader.stateful_dataloader"

_STANDARD_LIBRARY = os.fsencode(sysconfig.get_path("stdlib"))
_MOST_FRAMES = 100
# Each counted pass takes room in the journal, and some jobs begin one in every step.
_MOST_COUNTED_PASSES = 1000

_places: dict[int, tuple[Place, weakref.ref[Any]]] = {}  # By the id of each living loader.
_ordinals: dict[str, set[int]] = {}
_passes: dict[str, int] = {}  # By identity.


def is_installed(frame: FrameType) -> bool:
    return _native.is_installed(os.fsencode(frame.f_code.co_filename), _STANDARD_LIBRARY)


def _place_of_call(frame: FrameType | None, kind: type) -> Place:
    """The identity is made of the text of the lines, so that it outlasts edits to other lines."""
    constructors = [getattr(base.__dict__.get("__init__"), "__code__", None) for base in kind.mro()]
    place, function = Place(), ""
    calls: list[str] = []
    while frame is not None and len(calls) < _MOST_FRAMES:
        code, line = frame.f_code, frame.f_lineno or 0
        if is_installed(frame):
            calls.append(code.co_name)
            function = code.co_name if "loader" in code.co_name else function
        elif code not in constructors:
            text = linecache.getline(code.co_filename, line).strip()
            calls.append(text or str(line))
            place = place if place.file else Place(code.co_filename, line, text[:200], function)
        frame = frame.f_back
    identity = zlib.crc32("\n".join(calls).encode(errors="replace"))
    return place._replace(identity=f"{identity:08x}")


def _forget(key: int, _: object) -> None:
    place, _ = _places.pop(key)
    _ordinals[place.identity].discard(place.ordinal)


def _construct(loader: object, *_: object, **__: object) -> Interception:
    place = _place_of_call(sys._getframe().f_back, type(loader))
    yield
    if id(loader) in _places:
        return
    # A loader that is made anew in each epoch takes the number of a dead one.
    taken = _ordinals.setdefault(place.identity, set())
    ordinal = next(n for n in range(len(taken), -1, -1) if n not in taken)
    taken.add(ordinal)
    reference = weakref.ref(loader, functools.partial(_forget, id(loader)))
    _places[id(loader)] = (place._replace(ordinal=ordinal), reference)


def _count_pass(_: object, loader: object) -> Interception:
    """Shards and folds are often read by loaders of one line. This count tells them apart."""
    if id(loader) in _places:
        place, reference = _places[id(loader)]
        count = _passes.get(place.identity, 0)
        _passes[place.identity] = count + 1
        known = count if count < _MOST_COUNTED_PASSES else None
        _places[id(loader)] = (place._replace(earlier_passes=known), reference)
    yield


def place_of(loader: object) -> Place:
    """With the count of the loader's latest pass."""
    return _places[id(loader)][0] if id(loader) in _places else Place()


def living_loaders() -> list[Any]:
    """The oldest comes first."""
    loaders = (reference() for _, reference in list(_places.values()))
    return [loader for loader in loaders if loader is not None]


@functools.cache
def watch() -> None:
    _compiled.never_compile(_construct, _count_pass, _forget)
    wrap(DataLoader, "__init__", _construct, always=True)
    # It does not call the constructor of its base class.
    when_imported(
        STATEFUL_LOADERS,
        lambda module: wrap(module.StatefulDataLoader, "__init__", _construct, always=True),
    )
    # A recording that a block of the job's begins has missed the earlier passes.
    if "TORCHREPRO_SOCKET" in os.environ:
        wrap(dataloader._BaseDataLoaderIter, "__init__", _count_pass, always=True)
