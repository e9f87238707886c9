"""Reads all the data of a loader in chunks, and checks each chunk for a batch defect.

A chunk is one batch's worth of consecutive samples. _scan.py loads this module for `torchrepro
scan`, and _refetch.py loads it to count the other bad samples after a failure.
"""

import functools
import itertools
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch.utils import data

from . import _sample_details, _samples
from ._sample_source import Fetched, SampleSource

# A chunk's number of samples, and its ScannedChunk as JSON, or "" if all the samples pass.
Chunk = tuple[int, str]


def _unchanged(chunk: Any) -> Any:
    return chunk


class ChunkReader:
    """Reads and checks the chunks of one sample source.

    The object also serves as the dataset of a DataLoader, so each worker gets a copy and makes its
    own scanner.
    """

    total: int | None = None  # The number of samples. An iterable dataset has none.

    def __init__(
        self,
        source: SampleSource,
        make_scanner: Callable[[], _samples.ChunkScanner],
        describes: bool,
    ) -> None:
        self.source, self.size = source, source.batch_size
        self._make_scanner, self._describes = make_scanner, describes

    @functools.cached_property
    def scanner(self) -> _samples.ChunkScanner:
        return self._make_scanner()

    def read_here(self) -> Iterator[Chunk]:
        """Reads and checks every chunk in this process."""
        raise NotImplementedError

    def read_as(self, loader: Any) -> Iterable[Chunk]:
        """Reads and checks every chunk with as many worker processes as `loader` has."""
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


class IndexedChunkReader(ChunkReader, data.Dataset[Chunk]):
    """Reads a map-style dataset by its indices."""

    def __len__(self) -> int:
        return -(-len(self.source.indices) // self.size)

    def __getitem__(self, number: int) -> Chunk:
        indices = self.source.indices[number * self.size : (number + 1) * self.size]
        return len(indices), self.check(indices)

    def read_here(self) -> Iterator[Chunk]:
        return map(self.__getitem__, range(len(self)))

    def check(self, indices: Sequence[int]) -> str:
        """Returns a ScannedChunk as JSON for these samples, or "" if they all pass."""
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


class IterableChunkReader(ChunkReader, data.IterableDataset[Chunk]):
    """Reads an iterable dataset.

    Indices count from the start of each chunk, because a worker does not see the items of the other
    workers.
    """

    def __iter__(self) -> Iterator[Chunk]:
        items = iter(self.source.dataset)
        while samples := list(itertools.islice(items, self.size)):
            yield len(samples), "" if self.scanner.passes(samples) else self._search(samples)

    def read_here(self) -> Iterator[Chunk]:
        return iter(self)

    def _search(self, samples: list[object]) -> str:
        def with_details(position: int) -> Fetched:
            name = _sample_details.class_name_of(self.source.dataset, None, samples[position])
            return Fetched(samples[position], class_name=name)

        fetched = [Fetched(sample) for sample in samples]
        return self.scanner.search(list(range(len(samples))), fetched, with_details)


def make_reader(
    source: SampleSource, make_scanner: Callable[[], _samples.ChunkScanner], *, describes: bool
) -> ChunkReader:
    """Returns the reader for the source's kind of dataset.

    With `describes`, each bad sample is fetched again for its description.
    """
    if source.is_iterable:
        return IterableChunkReader(source, make_scanner, describes)
    chunks = IndexedChunkReader(source, make_scanner, describes)
    chunks.total = len(source.indices)
    return chunks


def _scanner_for(request: bytes, source: SampleSource, size: int) -> _samples.ChunkScanner:
    return _samples.ChunkScanner(request, source, size)


def reader_for_request(source: SampleSource, request: bytes, *, describes: bool) -> ChunkReader:
    """Returns a reader for the request's defect that can be pickled, as spawned workers need."""
    make_scanner = functools.partial(_scanner_for, request, source, source.batch_size)
    return make_reader(source, make_scanner, describes=describes)
