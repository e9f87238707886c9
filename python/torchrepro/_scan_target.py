"""Decides which loader of a job under `torchrepro scan` has the data that failed.

_scan.py loads this module. The capture says which calls made the loader, and which pass over the
loaders from those calls failed. When the job reaches that loader pass, its loader is always chosen.
The job may change a dataset before then, so a loader is chosen earlier only if a check finds the
defect in one of the samples that the capture blames.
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

from . import _dataset_chunks, _facts, _loader_sites, _samples
from ._sample_source import SampleSource, share_a_sample

_MAX_COMPARISON_SECONDS = 30


class Wanted(NamedTuple):
    """What the capture knows about the loader. formats/samples.h describes most of the fields."""

    dataset: str
    file: str
    text: str
    function: str
    identity: str
    ordinal: int
    earlier_passes: int | None
    rank: str
    blamed: list[int]  # The dataset indices of the samples that the diagnosis names.
    total: int | None
    fingerprint: int


class Target(NamedTuple):
    """The loader that was chosen to be scanned."""

    loader: Any
    # Why this may not be the data that failed, if there is a reason. See cli/scanned_job.h.
    inconclusive_reason: str = ""


class _Comparison(NamedTuple):
    """How a loader's data compares with what the capture knows."""

    has_defect: bool = False  # A sample that the capture blames has the defect.
    same_size: bool = False
    far_in_size: bool = False  # The size differs by more than dropping bad samples would explain.
    same_samples: bool | None = None  # Whether the fingerprints match. None if either is unknown.


def source_of(loader: Any) -> SampleSource:
    return SampleSource.of_loader(loader, _loader_sites.site_of(loader))


def tracer_of_this_process() -> int | None:
    """Returns the pid of this process's ptrace tracer: 0 for none, None if /proc omits it."""
    with open("/proc/self/status") as status:
        return next((int(line.split()[1]) for line in status if "TracerPid:" in line), None)


def _compare_in_child(work: Callable[[], _Comparison]) -> _Comparison:
    """Runs `work` in a forked child, and returns its result, or a default if the child fails.

    Fetching samples in this process would change the job's random state, datasets and open files.
    """
    reader, writer = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python warns of a fork with threads.
        child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_MAX_COMPARISON_SECONDS)
            torch.set_num_threads(1)  # A forked child lacks the threads of its parent's pool.
            _samples.detach_from_parent(writer)
            os.write(writer, json.dumps(work()).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)
    os.set_blocking(reader, False)  # A process that the child has started may hold the pipe open.
    with open(reader, "rb", buffering=0) as result:
        return _Comparison(*json.loads(result.read(256) or "[]"))


class Finder:
    """Compares the job's loaders with the wanted one. _scan.py calls it from its hooks."""

    def __init__(self, wanted: Wanted, get_sample_request: Callable[[], bytes]) -> None:
        self._wanted, self._get_request = wanted, get_sample_request
        self.is_comparing = False  # True only in the forked child that checks a loader.
        self._checked: set[object] = set()  # The loader sites and method names already checked.

    def is_failed_rank(self) -> bool:
        """Returns whether this process has the rank that failed. An unknown rank matches."""
        rank = self._wanted.rank
        return not rank or (_facts.distributed_facts()["rank"] or rank) == rank

    def is_failed_pass(self, loader: Any) -> bool:
        """Returns whether the loader's latest pass is the one that failed in the capture."""
        site, wanted = _loader_sites.site_of(loader), self._wanted
        return (
            self._has_wanted_dataset(loader)
            and site.identity == wanted.identity
            and wanted.earlier_passes is not None
            and site.earlier_passes == wanted.earlier_passes
        )

    def at_start_of_pass(self, loader: Any) -> Target | None:
        """Returns a target if the loader that the job is about to iterate should be scanned."""
        wanted, site = self._wanted, _loader_sites.site_of(loader)
        if self.is_failed_pass(loader):
            comparison = self._compare(lambda: loader)
            is_other = (
                comparison.far_in_size
                if comparison.same_samples is None
                else not comparison.same_samples
            )
            return Target(loader, "other data" if is_other else "")
        is_from_same_calls = site.identity == wanted.identity
        if not self._has_wanted_dataset(loader) or not (
            is_from_same_calls or not wanted.identity or self._was_edited(site)
        ):
            return None
        knows_pass = is_from_same_calls and wanted.earlier_passes is not None
        if not wanted.blamed:
            return None if knows_pass else Target(loader, "unknown pass")
        comparison = self._compare(lambda: loader)
        is_same_data = not knows_pass and comparison.same_size and comparison.same_samples
        return Target(loader) if comparison.has_defect or is_same_data else None

    def look_ahead(self) -> Target | None:
        """Checks each likely loader once, ahead of its pass. Returns one that has the defect."""
        for key, get_loader in self._candidates() if self._wanted.blamed else ():
            if key not in self._checked:
                self._checked.add(key)
                comparison = self._compare(get_loader)
                if comparison.has_defect and comparison.same_size:
                    return Target(get_loader())
        return None

    def forget_checked(self) -> None:
        """Makes `look_ahead` check every loader again."""
        self._checked.clear()

    def _candidates(self) -> Iterator[tuple[object, Callable[[], Any]]]:
        """Yields a key and a getter for each loader that may be the wanted one."""
        wanted = self._wanted
        for loader in _loader_sites.living_loaders():
            site = _loader_sites.site_of(loader)
            key = site.identity, site.ordinal
            is_same_site = key == (wanted.identity, wanted.ordinal) or self._was_edited(site)
            if is_same_site and self._has_wanted_dataset(loader):
                yield key, lambda loader=loader: loader  # type: ignore[misc]
        if wanted.function not in self._checked and (make := self._library_method()):
            yield wanted.function, lambda: self._loader_made_by(make)

    def _library_method(self) -> Callable[[], object] | None:
        """Returns the library's method that made the wanted loader, if its object is on the stack.

        The loader may not exist yet. For example, Hugging Face's Trainer calls
        `get_eval_dataloader` only when it begins to evaluate.
        """
        frame = inspect.currentframe() if self._wanted.function else None
        while frame is not None:
            if _loader_sites.is_installed(frame) and frame.f_code.co_varnames[:1] == ("self",):
                owner = frame.f_locals.get("self")
                if callable(getattr(type(owner), self._wanted.function, None)):
                    return getattr(owner, self._wanted.function)  # type: ignore[no-any-return]
            frame = frame.f_back
        return None

    def _loader_made_by(self, make: Callable[[], object]) -> Any:
        """Calls `make`, and returns the DataLoader that it made, even if that is in a wrapper."""
        earlier = _loader_sites.living_loaders()
        made = make()
        new = [
            one for one in _loader_sites.living_loaders() if not any(one is old for old in earlier)
        ]
        return new[-1] if new else made

    def _has_wanted_dataset(self, loader: Any) -> bool:
        return bool(json.loads(source_of(loader).description)["dataset"] == self._wanted.dataset)

    def _was_edited(self, site: _loader_sites.LoaderSite) -> bool:
        """Returns whether the site is in the wanted loader's file, and the wanted line is gone."""
        wanted = self._wanted
        if not wanted.text or os.path.basename(site.file) != os.path.basename(wanted.file):
            return False
        return not any(
            line.strip().startswith(wanted.text) for line in linecache.getlines(site.file)
        )

    def _compare(self, get_loader: Callable[[], Any]) -> _Comparison:
        """Fetches the blamed samples from a loader in a forked child, and compares its data."""
        wanted, request = self._wanted, self._get_request()

        def work() -> _Comparison:
            self.is_comparing = True
            loader = get_loader()
            source = source_of(loader)
            chunks = _dataset_chunks.reader_for_request(source, request, describes=False)
            if not isinstance(
                chunks, _dataset_chunks.IndexedChunkReader
            ) or not self._has_wanted_dataset(loader):
                return _Comparison()
            if source.workers:
                source.start_worker(0, torch.initial_seed())
            blamed = [index for index in wanted.blamed if index in source.indices]
            checked = chunks.check(blamed) if blamed else ""
            fingerprint = source.fingerprint() if wanted.fingerprint else 0
            total = wanted.total
            return _Comparison(
                has_defect=bool(checked and json.loads(checked)["found"]),
                same_size=total in (None, chunks.total),
                far_in_size=bool(total and not total / 2 <= (chunks.total or total) <= total),
                same_samples=share_a_sample(fingerprint, wanted.fingerprint)
                if fingerprint
                else None,
            )

        return _compare_in_child(work)
