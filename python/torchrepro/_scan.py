"""The job's side of `torchrepro scan`: waits for one loader, and reads its data in the job's place.

cli/scanned_job.h describes the lines that it sends.
"""

import contextlib
import functools
import itertools
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from torch.utils import data
from torch.utils.data import dataloader

from . import _facts, _places, _sample_details, _samples
from ._patching import Interception, wrap
from ._sources import Fetched, Source, base_indices

_USUAL_BATCH_SIZE = 8
_SECONDS_BETWEEN_LINES = 0.1

_Chunk = tuple[int, str]  # How many samples, and what was found in them, as JSON.


class _Chunks:
    """Goes to each worker, which makes a scanner of its own."""

    def __init__(self, source: Source, question: bytes, size: int) -> None:
        self.source, self.question, self.size = source, question, size

    @functools.cached_property
    def scanner(self) -> _samples.ChunkScanner:
        return _samples.ChunkScanner(self.question, self.source, self.size)

    def start_worker(self, number: int) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        info: Any = data.get_worker_info()
        self.source.start_worker(number, info.seed)


class _IndexedChunks(_Chunks, data.Dataset[_Chunk]):
    indices: Sequence[int]

    def __len__(self) -> int:
        return -(-len(self.indices) // self.size)

    def __getitem__(self, number: int) -> _Chunk:
        source, scanner = self.source, self.scanner
        indices = self.indices[number * self.size : (number + 1) * self.size]
        try:
            samples = source.fetch(indices)
        except Exception:
            samples = []
        if samples and scanner.passes(samples):
            return len(indices), ""
        if samples and source.keeps_order:
            fetched = [Fetched(sample) for sample in samples]
        else:
            fetched = [source.try_fetch(index) for index in indices]
        with_details = functools.partial(_sample_details.fetch_with_details, source)
        return len(indices), scanner.search(list(indices), fetched, with_details)


class _StreamedChunks(_Chunks, data.IterableDataset[_Chunk]):
    """Indices count from each chunk's start, since a worker does not see the others' items."""

    def __iter__(self) -> Iterator[_Chunk]:
        stream = iter(self.source.dataset)
        while samples := list(itertools.islice(stream, self.size)):
            yield len(samples), "" if self.scanner.passes(samples) else self._search(samples)

    def _search(self, samples: list[object]) -> str:
        def with_details(place: int) -> Fetched:
            name = _sample_details.class_name_of(self.source.dataset, None, samples[place])
            return Fetched(samples[place], class_name=name)

        fetched = [Fetched(sample) for sample in samples]
        return self.scanner.search(list(range(len(samples))), fetched, with_details)


def _unchanged(chunk: Any) -> Any:
    return chunk


def _indices_of(loader: Any) -> Sequence[int]:
    """All of the dataset, unless the sampler has a list of its own."""
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    indices: Any = sampler.indices if isinstance(sampler, data.SubsetRandomSampler) else sampler
    if not isinstance(indices, list | tuple | range) and not hasattr(indices, "tolist"):
        indices = range(len(loader.dataset))
    indices = base_indices(loader.dataset, indices)
    return indices if isinstance(indices, range) else sorted({int(index) for index in indices})


def _read(chunks: _IndexedChunks | _StreamedChunks, loader: Any) -> Iterable[_Chunk]:
    if loader.num_workers > 0:
        return data.DataLoader(
            chunks,
            batch_size=None,
            collate_fn=_unchanged,
            num_workers=loader.num_workers,
            worker_init_fn=chunks.start_worker,
            multiprocessing_context=loader.multiprocessing_context,
            generator=loader.generator,
        )
    if isinstance(chunks, _StreamedChunks):
        return chunks
    return map(chunks.__getitem__, range(len(chunks)))


def _scan(loader: Any, source: Source, question: bytes, lines: BinaryIO) -> None:
    size = getattr(loader.batch_sampler, "batch_size", None) or _USUAL_BATCH_SIZE
    kind = _StreamedChunks if source.is_stream else _IndexedChunks
    chunks = kind(source, question, size if source.is_batched else 1)
    if isinstance(chunks, _IndexedChunks):
        chunks.indices = _indices_of(loader)
        lines.write(b'{"total": %d}\n' % len(chunks.indices))
    scanned, due = 0, 0.0
    for count, found in _read(chunks, loader):
        if found:
            lines.write(
                b'{"first": %d, "chunk": %s}\n' % (scanned * source.is_stream, found.encode())
            )
        scanned += count
        if found or time.monotonic() > due:
            lines.write(b'{"scanned": %d}\n' % scanned)
            lines.flush()
            due = time.monotonic() + _SECONDS_BETWEEN_LINES
    lines.write(b'{"scanned": %d, "complete": true}\n' % scanned)


def _take_over(loader: Any, source: Source) -> None:
    """Never returns: `scan` kills the job, so that none of its handlers saves a checkpoint."""
    with contextlib.suppress(ValueError):  # Only the main thread may.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    for stream in sys.stdout, sys.stderr:
        with contextlib.suppress(Exception):
            stream.flush()
    try:
        with socket.socket(socket.AF_UNIX) as peer:
            peer.connect("\0" + os.environ["TORCHREPRO_SOCKET"])
            peer.sendall(b"S")
            _, (file,), _, _ = socket.recv_fds(peer, 1, 1)
            question = os.pread(file, os.fstat(file).st_size, 0)
            with peer.makefile("wb") as lines:
                try:
                    _scan(loader, source, question, lines)
                except Exception as error:
                    text = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
                    lines.write(json.dumps({"error": text}).encode() + b"\n")
            peer.shutdown(socket.SHUT_WR)
            peer.recv(1)
    finally:
        os._exit(1)


def _is_wanted(loader: object, source: Source) -> bool:
    """A capture lacks the place of a loader that was made before its recording began."""
    wanted, own = json.loads(os.environ["TORCHREPRO_SCAN"]), json.loads(source.description)
    own["rank"] = _facts.place_in_job()["rank"] or wanted["rank"]
    keys = ["dataset", "rank"] + (["identity", "ordinal"] if wanted["identity"] else [])
    is_ours = isinstance(getattr(loader, "dataset", None), _Chunks)
    return not is_ours and all(own[key] == wanted[key] for key in keys if wanted[key] != "")


def _init(iterator: object, loader: Any) -> Interception:
    source = Source.of_loader(loader, _places.place_of(loader))
    if _is_wanted(loader, source):
        _take_over(loader, source)
    yield


def start() -> None:
    _places.watch()
    wrap(dataloader._BaseDataLoaderIter, "__init__", _init, always=True)
