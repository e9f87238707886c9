"""Reads all of a loader's data and checks it, one batch's worth of samples at a time."""

import functools
import itertools
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch.utils import data

from . import _sample_details, _samples
from ._sources import Fetched, Source

Chunk = tuple[int, str]  # How many samples, and a ScannedChunk as JSON unless all of them pass.


def _unchanged(chunk: Any) -> Any:
    return chunk


class Chunks:
    """Goes to each worker, which makes a scanner of its own."""

    total: int | None = None

    def __init__(
        self, source: Source, make_scanner: Callable[[], _samples.ChunkScanner], describes: bool
    ) -> None:
        self.source, self.size = source, source.batch_size
        self._make_scanner, self._describes = make_scanner, describes

    @functools.cached_property
    def scanner(self) -> _samples.ChunkScanner:
        return self._make_scanner()

    def read_here(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def read_as(self, loader: Any) -> Iterable[Chunk]:
        """With as many workers as that loader has."""
        if loader.num_workers == 0:
            return self.read_here()
        return data.DataLoader(
            self,  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=loader.num_workers,
            worker_init_fn=self._start_worker,
            multiprocessing_context=loader.multiprocessing_context,
            generator=loader.generator,
        )

    def _start_worker(self, number: int) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        info: Any = data.get_worker_info()
        self.source.start_worker(number, info.seed)


class IndexedChunks(Chunks, data.Dataset[Chunk]):
    def __len__(self) -> int:
        return -(-len(self.source.indices) // self.size)

    def __getitem__(self, number: int) -> Chunk:
        indices = self.source.indices[number * self.size : (number + 1) * self.size]
        return len(indices), self.check(indices)

    def read_here(self) -> Iterator[Chunk]:
        return map(self.__getitem__, range(len(self)))

    def check(self, indices: Sequence[int]) -> str:
        source, scanner = self.source, self.scanner
        try:
            samples = source.fetch(indices)
        except Exception:
            samples = []
        if samples and scanner.passes(samples):
            return ""
        if samples and source.keeps_order:
            fetched = [Fetched(sample) for sample in samples]
        else:
            fetched = [source.try_fetch(index) for index in indices]
        return scanner.search(list(indices), fetched, self._with_details)

    def _with_details(self, index: int) -> Fetched:
        if not self._describes:
            return Fetched()
        return _sample_details.fetch_with_details(self.source, index)


class StreamedChunks(Chunks, data.IterableDataset[Chunk]):
    """Indices count from each chunk's start, since a worker does not see the others' items."""

    def __iter__(self) -> Iterator[Chunk]:
        stream = iter(self.source.dataset)
        while samples := list(itertools.islice(stream, self.size)):
            yield len(samples), "" if self.scanner.passes(samples) else self._search(samples)

    def read_here(self) -> Iterator[Chunk]:
        return iter(self)

    def _search(self, samples: list[object]) -> str:
        def with_details(place: int) -> Fetched:
            name = _sample_details.class_name_of(self.source.dataset, None, samples[place])
            return Fetched(samples[place], class_name=name)

        fetched = [Fetched(sample) for sample in samples]
        return self.scanner.search(list(range(len(samples))), fetched, with_details)


def of(
    source: Source, make_scanner: Callable[[], _samples.ChunkScanner], *, describes: bool
) -> Chunks:
    """Without `describes`, a sample that is found is not fetched again for its description."""
    if source.is_stream:
        return StreamedChunks(source, make_scanner, describes)
    chunks = IndexedChunks(source, make_scanner, describes)
    chunks.total = len(source.indices)
    return chunks


def _scanner_for(question: bytes, source: Source, size: int) -> _samples.ChunkScanner:
    return _samples.ChunkScanner(question, source, size)


def for_question(source: Source, question: bytes, *, describes: bool) -> Chunks:
    """These can be pickled, for workers that are spawned."""
    make_scanner = functools.partial(_scanner_for, question, source, source.batch_size)
    return of(source, make_scanner, describes=describes)
