"""What a DataLoader reads, and how, so that its samples can be fetched without it."""

import json
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, Subset
from torch.utils.data._utils import worker

from ._places import Place

Dataset = Any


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


class Source:
    def __init__(
        self,
        dataset: Dataset,
        collate: Callable[[Any], Any],
        is_batched: bool,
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
        fields = {"dataset": type(dataset).__name__, "stream": self.is_stream, **place._asdict()}
        self.description = json.dumps({key: _as_text(value) for key, value in fields.items()})

    @staticmethod
    def of_loader(loader: Any, place: Place) -> "Source":
        source = Source(loader.dataset, loader.collate_fn, loader._auto_collation, place)
        source.workers, source.init_worker = loader.num_workers, loader.worker_init_fn
        return source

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
