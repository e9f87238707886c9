"""Notes where each DataLoader is made: to tell the user, and to find it again in another run."""

import functools
import linecache
import os
import sys
import sysconfig
import weakref
import zlib
from types import FrameType
from typing import NamedTuple

from torch.utils.data import DataLoader

from . import _native
from ._patching import Interception, wrap


class Place(NamedTuple):
    """formats/samples.h describes the fields."""

    file: str = ""
    line: int = 0
    text: str = ""
    function: str = ""
    identity: str = ""
    ordinal: int = 0


_STANDARD_LIBRARY = os.fsencode(sysconfig.get_path("stdlib"))
_MOST_FRAMES = 100

# By the id of each living loader. The reference is there for its callback.
_places: dict[int, tuple[Place, object]] = {}
_ordinals: dict[str, set[int]] = {}


def _is_installed(frame: FrameType) -> bool:
    return _native.is_installed(os.fsencode(frame.f_code.co_filename), _STANDARD_LIBRARY)


def _place_of_call(frame: FrameType | None, kind: type) -> Place:
    """The identity is made of the text of the lines, so that it outlasts edits to other lines."""
    constructors = [getattr(base.__dict__.get("__init__"), "__code__", None) for base in kind.mro()]
    place, function = Place(), ""
    calls: list[str] = []
    while frame is not None and len(calls) < _MOST_FRAMES:
        code, line = frame.f_code, frame.f_lineno or 0
        if _is_installed(frame):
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


def place_of(loader: object) -> Place:
    return _places[id(loader)][0] if id(loader) in _places else Place()


@functools.cache
def watch() -> None:
    wrap(DataLoader, "__init__", _construct, always=True)
