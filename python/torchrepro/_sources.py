"""What a DataLoader reads, and how, so that its samples can be fetched without it."""

import functools
import json
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, Subset, SubsetRandomSampler
from torch.utils.data._utils import worker

from ._places import Place

Dataset = Any

_HALF = 1 << 32  # A fingerprint holds two hashes.
_USUAL_BATCH_SIZE = 8


class Fetched(NamedTuple):
    """A sample or the error of fetching it, and what _sample_details.py has learned about it."""

    sample: object = None
    error: Exception | None = None
    files: Sequence[str] = ()
    inputs: Mapping[str, object] = {}  # Values that went into it, by their names in the code.
    class_name: str = ""
    part: str = ""


def can_see_through(dataset: Dataset) -> bool:
    """A Subset's own positions mean nothing to the user after random_split."""
    return type(dataset) is Subset and (
        isinstance(dataset.indices, list | tuple | range) or hasattr(dataset.indices, "tolist")
    )


def base_indices(dataset: Dataset, indices: Sequence[Any]) -> Sequence[Any]:
    while can_see_through(dataset):
        indices = [dataset.indices[index] for index in indices]
        dataset = dataset.dataset
    return indices


def _keeps_order(dataset: Dataset) -> bool:
    """Whether a batch's samples are known to come in the order of their indices."""
    fetch = getattr(type(dataset), "__getitems__", None)
    if fetch is Subset.__getitems__:
        return _keeps_order(dataset.dataset)
    known = ("datasets.arrow_dataset", "torch.utils.data.dataset")
    return fetch is None or getattr(fetch, "__module__", None) in known


def _as_text(value: object) -> object:
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def share_a_sample(fingerprint: int, other: int) -> bool:
    """Mending or dropping one end of a dataset leaves its other end as it was."""
    pairs = zip(divmod(fingerprint, _HALF), divmod(other, _HALF), strict=True)
    return any(one == another != 0 for one, another in pairs)


class Source:
    def __init__(
        self,
        dataset: Dataset,
        collate: Callable[[Any], Any],
        is_batched: bool,
        index_sampler: Any,
        place: Place,
    ) -> None:
        self.loader_dataset = dataset
        while can_see_through(dataset):
            dataset = dataset.dataset
        self.dataset = dataset  # Indices count in this one.
        self.is_stream = isinstance(dataset, IterableDataset)
        self.is_batched = is_batched
        self.keeps_order = _keeps_order(dataset)
        self.workers = 0
        self.init_worker: Callable[[int], None] | None = None
        self._collate = collate
        self._index_sampler = index_sampler
        fields = {"dataset": type(dataset).__name__, "stream": self.is_stream, **place._asdict()}
        self.description = json.dumps({key: _as_text(value) for key, value in fields.items()})

    def __getstate__(self) -> dict[str, object]:
        """A DataLoader sends its workers no sampler, so that may not be one that pickles."""
        return vars(self) | {"_index_sampler": None}

    @staticmethod
    def of_loader(loader: Any, place: Place) -> "Source":
        source = Source(
            loader.dataset, loader.collate_fn, loader._auto_collation, loader._index_sampler, place
        )
        source.workers, source.init_worker = loader.num_workers, loader.worker_init_fn
        return source

    @property
    def batch_size(self) -> int:
        size = getattr(self._index_sampler, "batch_size", None) or _USUAL_BATCH_SIZE
        return size if self.is_batched else 1

    @functools.cached_property
    def indices(self) -> Sequence[int]:
        """In order. They cover all of the dataset, unless the sampler has a list of its own."""
        indices = self._index_sampler
        if self.is_batched:
            indices = getattr(indices, "sampler", None)
        if isinstance(indices, SubsetRandomSampler):
            indices = indices.indices
        if not isinstance(indices, list | tuple | range) and not hasattr(indices, "tolist"):
            indices = range(len(self.loader_dataset))
        indices = base_indices(self.loader_dataset, indices)
        return indices if isinstance(indices, range) else sorted({int(one) for one in indices})

    def fingerprint(self) -> int:
        """formats/samples.h describes it."""
        from . import _samples  # A healthy job does not load it.

        if self.is_stream:
            return 0
        try:
            ends = [self.indices[0], self.indices[-1]]
            hashes, again = (
                [_samples.fingerprint_of(one) % _HALF for one in self.fetch(ends)] for _ in range(2)
            )
        except Exception:
            return 0
        return hashes[0] * _HALF + hashes[1] if hashes == again else 0

    def collate(self, samples: list[object]) -> object:
        return self._collate(samples if self.is_batched else samples[0])

    def fetch(self, indices: Sequence[int]) -> list[object]:
        dataset = self.dataset
        if self.is_batched and getattr(dataset, "__getitems__", None):
            return list(dataset.__getitems__(list(indices)))
        return [dataset[index] for index in indices]

    def try_fetch(self, index: int) -> Fetched:
        try:
            (sample,) = self.fetch([index])
        except Exception as error:
            return Fetched(error=error)
        return Fetched(sample)

    def start_worker(self, number: int, seed: int) -> None:
        """Makes this process look to the dataset like one of its loader's workers."""
        worker._worker_info = worker.WorkerInfo(
            id=number, num_workers=self.workers, seed=seed, dataset=self.loader_dataset
        )
        if self.init_worker is not None:
            self.init_worker(number)


def seed_as_worker(base_seed: int, number: int) -> None:
    random.seed(base_seed + number)
    torch.default_generator.manual_seed(base_seed + number)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(worker._generate_state(base_seed, number))
