"""Notes the call site that makes each DataLoader.

A report names the site, and `torchrepro scan` uses it to find the same loader in another run of the
job. Every recording loads this module, and so does `scan`. `watch` patches the constructors of
DataLoader, of StatefulDataLoader and of their iterators.
"""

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

from . import _native, _torch_compile
from ._import_hooks import when_imported
from ._patching import Interception, wrap


class LoaderSite(NamedTuple):
    """Where a loader was made. `Loader` in formats/samples.h describes the fields."""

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
_MAX_FRAMES = 100
# Each counted loader pass takes room in the journal, and some jobs begin one in every step.
_MAX_COUNTED_PASSES = 1000

_sites: dict[int, tuple[LoaderSite, weakref.ref[Any]]] = {}  # Keyed by the id of each live loader.
_ordinals: dict[str, set[int]] = {}  # The ordinals in use, by site identity.
_passes: dict[str, int] = {}  # The loader passes begun so far, by site identity.


def is_installed(frame: FrameType) -> bool:
    """Returns whether the frame runs code of an installed package or of the standard library."""
    return _native.is_installed(os.fsencode(frame.f_code.co_filename), _STANDARD_LIBRARY)


def _site_of_call(frame: FrameType | None, kind: type) -> LoaderSite:
    """Returns the site of a call that constructs a loader of the class `kind`.

    The site's identity is a hash of the text of the calling lines, so it survives edits to other
    lines.
    """
    constructors = [getattr(base.__dict__.get("__init__"), "__code__", None) for base in kind.mro()]
    site, function = LoaderSite(), ""
    calls: list[str] = []
    while frame is not None and len(calls) < _MAX_FRAMES:
        code, line = frame.f_code, frame.f_lineno or 0
        if is_installed(frame):
            calls.append(code.co_name)
            function = code.co_name if "loader" in code.co_name else function
        elif code not in constructors:
            text = linecache.getline(code.co_filename, line).strip()
            calls.append(text or str(line))
            site = site if site.file else LoaderSite(code.co_filename, line, text[:200], function)
        frame = frame.f_back
    identity = zlib.crc32("\n".join(calls).encode(errors="replace"))
    return site._replace(identity=f"{identity:08x}")


def _forget(key: int, _: object) -> None:
    site, _ = _sites.pop(key)
    _ordinals[site.identity].discard(site.ordinal)


def _construct(loader: object, *_: object, **__: object) -> Interception:
    site = _site_of_call(sys._getframe().f_back, type(loader))
    yield
    if id(loader) in _sites:
        return
    # A loader that is made again in each epoch reuses the ordinal of a loader that has been freed.
    taken = _ordinals.setdefault(site.identity, set())
    ordinal = next(n for n in range(len(taken), -1, -1) if n not in taken)
    taken.add(ordinal)
    reference = weakref.ref(loader, functools.partial(_forget, id(loader)))
    _sites[id(loader)] = (site._replace(ordinal=ordinal), reference)


def _count_pass(_: object, loader: object) -> Interception:
    """Counts the loader passes of each site.

    One line often makes the loaders of several shards or folds, and only this count tells them
    apart.
    """
    if id(loader) in _sites:
        site, reference = _sites[id(loader)]
        count = _passes.get(site.identity, 0)
        _passes[site.identity] = count + 1
        known = count if count < _MAX_COUNTED_PASSES else None
        _sites[id(loader)] = (site._replace(earlier_passes=known), reference)
    yield


def site_of(loader: object) -> LoaderSite:
    """Returns the loader's site, with the count for its latest pass. It is empty if unknown."""
    return _sites[id(loader)][0] if id(loader) in _sites else LoaderSite()


def living_loaders() -> list[Any]:
    """Returns the loaders that are still alive, the oldest first."""
    loaders = (reference() for _, reference in list(_sites.values()))
    return [loader for loader in loaders if loader is not None]


@functools.cache
def watch() -> None:
    _torch_compile.never_compile(_construct, _count_pass, _forget)
    wrap(DataLoader, "__init__", _construct, always=True)
    # StatefulDataLoader does not call DataLoader's constructor.
    when_imported(
        STATEFUL_LOADERS,
        lambda module: wrap(module.StatefulDataLoader, "__init__", _construct, always=True),
    )
    # Count only under `torchrepro record` and `scan`. A `record` block has missed the earlier
    # loader passes, so its count would be wrong.
    if "TORCHREPRO_SOCKET" in os.environ:
        wrap(dataloader._BaseDataLoaderIter, "__init__", _count_pass, always=True)
