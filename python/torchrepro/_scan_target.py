"""Decides, in a job that `scan` has started, which loader has the data that failed.

The capture says which calls made the loader, and which pass over the loaders from those calls
failed. That pass is always taken. The job may change a dataset before then, so a loader is taken
any sooner only if a probe finds the fault in one of the samples that the capture blames.
"""

import contextlib
import inspect
import json
import linecache
import os
import signal
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from . import _chunks, _facts, _places, _samples
from ._sources import Source, share_a_sample

_MOST_PROBE_SECONDS = 30


class Wanted(NamedTuple):
    """What the capture knows. formats/samples.h describes most of the fields."""

    dataset: str
    file: str
    text: str
    function: str
    identity: str
    ordinal: int
    earlier_passes: int | None
    rank: str
    blamed: list[int]
    total: int | None
    fingerprint: int


class Target(NamedTuple):
    loader: Any
    doubt: str = ""  # Why its data may not be the data that failed: see cli/scanned_job.h.


class _Probe(NamedTuple):
    has_fault: bool = False  # In a sample that the capture blames.
    same_size: bool = False
    far_in_size: bool = False  # Dropping the bad samples would not explain its size.
    same_samples: bool | None = None  # By the fingerprints. None if either run's is not known.


def source_of(loader: Any) -> Source:
    return Source.of_loader(loader, _places.place_of(loader))


def tracer_of_this_process() -> int | None:
    """0 if there is none, and None if the system does not say."""
    with open("/proc/self/status") as status:
        return next((int(line.split()[1]) for line in status if "TracerPid:" in line), None)


def _probe_in_child(work: Callable[[], _Probe]) -> _Probe:
    """Fetching samples must not change the job's random numbers, datasets or open files."""
    reader, writer = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # That the job has threads.
        child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_MOST_PROBE_SECONDS)
            torch.set_num_threads(1)  # The threads of the parent's pool are not here.
            _samples.detach_from_parent(writer)
            os.write(writer, json.dumps(work()).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)
    os.set_blocking(reader, False)  # A process that the child has started may hold the pipe open.
    with open(reader, "rb", buffering=0) as answer:
        return _Probe(*json.loads(answer.read(256) or "[]"))


class Finder:
    def __init__(self, wanted: Wanted, get_sample_request: Callable[[], bytes]) -> None:
        self._wanted, self._get_question = wanted, get_sample_request
        self.is_probing = False  # True only in the child that does so.
        self._probed: set[object] = set()  # The places of loaders, and the names of functions.

    def is_failed_rank(self) -> bool:
        rank = self._wanted.rank
        return not rank or (_facts.place_in_job()["rank"] or rank) == rank

    def is_failed_pass(self, loader: Any) -> bool:
        place, wanted = _places.place_of(loader), self._wanted
        return (
            self._has_wanted_dataset(loader)
            and place.identity == wanted.identity
            and wanted.earlier_passes is not None
            and place.earlier_passes == wanted.earlier_passes
        )

    def at_start_of_pass(self, loader: Any) -> Target | None:
        """For a loader that the job is about to iterate."""
        wanted, place = self._wanted, _places.place_of(loader)
        if self.is_failed_pass(loader):
            probe = self._probe(lambda: loader)
            is_other = probe.far_in_size if probe.same_samples is None else not probe.same_samples
            return Target(loader, "other data" if is_other else "")
        is_from_same_calls = place.identity == wanted.identity
        if not self._has_wanted_dataset(loader) or not (
            is_from_same_calls or not wanted.identity or self._was_edited(place)
        ):
            return None
        knows_pass = is_from_same_calls and wanted.earlier_passes is not None
        if not wanted.blamed:
            return None if knows_pass else Target(loader, "unknown pass")
        probe = self._probe(lambda: loader)
        is_same_data = not knows_pass and probe.same_size and probe.same_samples
        return Target(loader) if probe.has_fault or is_same_data else None

    def look_ahead(self) -> Target | None:
        """Probes each loader that may be the one and is not being iterated, once."""
        for key, get_loader in self._candidates() if self._wanted.blamed else ():
            if key not in self._probed:
                self._probed.add(key)
                probe = self._probe(get_loader)
                if probe.has_fault and probe.same_size:
                    return Target(get_loader())
        return None

    def probe_all_again(self) -> None:
        self._probed.clear()

    def _candidates(self) -> Iterator[tuple[object, Callable[[], Any]]]:
        wanted = self._wanted
        for loader in _places.living_loaders():
            place = _places.place_of(loader)
            key = place.identity, place.ordinal
            is_same_place = key == (wanted.identity, wanted.ordinal) or self._was_edited(place)
            if is_same_place and self._has_wanted_dataset(loader):
                yield key, lambda loader=loader: loader  # type: ignore[misc]
        if wanted.function not in self._probed and (make := self._library_method()):
            yield wanted.function, lambda: self._loader_made_by(make)

    def _library_method(self) -> Callable[[], object] | None:
        """Trainer, for one, calls its `get_eval_dataloader` only when it comes to evaluate."""
        frame = inspect.currentframe() if self._wanted.function else None
        while frame is not None:
            if _places.is_installed(frame) and frame.f_code.co_varnames[:1] == ("self",):
                owner = frame.f_locals.get("self")
                if callable(getattr(type(owner), self._wanted.function, None)):
                    return getattr(owner, self._wanted.function)  # type: ignore[no-any-return]
            frame = frame.f_back
        return None

    def _loader_made_by(self, make: Callable[[], object]) -> Any:
        """What the method returns may be a wrapper, which keeps the real loader alive."""
        earlier = _places.living_loaders()
        made = make()
        new = [one for one in _places.living_loaders() if not any(one is old for old in earlier)]
        return new[-1] if new else made

    def _has_wanted_dataset(self, loader: Any) -> bool:
        return bool(json.loads(source_of(loader).description)["dataset"] == self._wanted.dataset)

    def _was_edited(self, place: _places.Place) -> bool:
        """Whether the loader is made in the file from which the wanted loader's line has gone."""
        wanted = self._wanted
        if not wanted.text or os.path.basename(place.file) != os.path.basename(wanted.file):
            return False
        return not any(
            line.strip().startswith(wanted.text) for line in linecache.getlines(place.file)
        )

    def _probe(self, get_loader: Callable[[], Any]) -> _Probe:
        wanted, question = self._wanted, self._get_question()

        def work() -> _Probe:
            self.is_probing = True
            loader = get_loader()
            source = source_of(loader)
            chunks = _chunks.for_question(source, question, describes=False)
            if not isinstance(chunks, _chunks.IndexedChunks) or not self._has_wanted_dataset(
                loader
            ):
                return _Probe()
            if source.workers:
                source.start_worker(0, torch.initial_seed())
            blamed = [index for index in wanted.blamed if index in source.indices]
            checked = chunks.check(blamed) if blamed else ""
            fingerprint = source.fingerprint() if wanted.fingerprint else 0
            total = wanted.total
            return _Probe(
                has_fault=bool(checked and json.loads(checked)["found"]),
                same_size=total in (None, chunks.total),
                far_in_size=bool(total and not total / 2 <= (chunks.total or total) <= total),
                same_samples=share_a_sample(fingerprint, wanted.fingerprint)
                if fingerprint
                else None,
            )

        return _probe_in_child(work)
