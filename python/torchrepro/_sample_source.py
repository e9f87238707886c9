"""Describes what a DataLoader reads and how, so that its samples can be fetched without it.

Every recording loads this module, and creates a SampleSource for each loader pass. Samples are
fetched through it only after a failure, or under `torchrepro scan`.
"""

import functools
import json
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import IterableDataset, Subset, SubsetRandomSampler
from torch.utils.data._utils import worker

from ._loader_sites import LoaderSite

Dataset = Any

_HALF = 1 << 32  # A fingerprint holds two 32-bit hashes.
_USUAL_BATCH_SIZE = 8  # Used if a custom batch sampler has no `batch_size`.


class Fetched(NamedTuple):
    """A sample, or the error that its fetch raised, with the details from _sample_details.py."""

    sample: object = None
    error: Exception | None = None
    files: Sequence[str] = ()  # The data files that the fetch opened.
    # The values that the sample was made from, by their names in the code.
    inputs: Mapping[str, object] = {}
    class_name: str = ""
    part: str = ""  # The sample's place in a ConcatDataset, such as "ImageFolder[3]".


def is_mappable_subset(dataset: Dataset) -> bool:
    """Returns whether this is a Subset whose indices can be mapped to its underlying dataset.

    After random_split, the Subset's own indices mean nothing to the user.
    """
    return type(dataset) is Subset and (
        isinstance(dataset.indices, list | tuple | range) or hasattr(dataset.indices, "tolist")
    )


def base_indices(dataset: Dataset, indices: Sequence[Any]) -> Sequence[Any]:
    """Maps indices of `dataset` to those of the dataset under any Subsets."""
    while is_mappable_subset(dataset):
        indices = [dataset.indices[index] for index in indices]
        dataset = dataset.dataset
    return indices


def _keeps_order(dataset: Dataset) -> bool:
    """Returns whether a batch's samples are known to come in the order of their indices."""
    fetch = getattr(type(dataset), "__getitems__", None)
    if fetch is Subset.__getitems__:
        return _keeps_order(dataset.dataset)
    known = ("datasets.arrow_dataset", "torch.utils.data.dataset")
    return fetch is None or getattr(fetch, "__module__", None) in known


def _as_text(value: object) -> object:
    """Escapes any surrogates in a string, so that it is valid in JSON. Other values pass."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def share_a_sample(fingerprint: int, other: int) -> bool:
    """Returns whether two fingerprints agree in the first sample or in the last.

    One match is enough, since the user may have fixed or dropped a sample at the other end.
    """
    pairs = zip(divmod(fingerprint, _HALF), divmod(other, _HALF), strict=True)
    return any(one == another != 0 for one, another in pairs)


class SampleSource:
    """A loader's dataset, sampler and collate function."""

    def __init__(
        self,
        dataset: Dataset,
        collate: Callable[[Any], Any],
        is_batched: bool,
        index_sampler: Any,
        site: LoaderSite,
    ) -> None:
        self.loader_dataset = dataset
        while is_mappable_subset(dataset):
            dataset = dataset.dataset
        self.dataset = dataset  # The dataset under any Subsets. All indices refer to it.
        self.is_iterable = isinstance(dataset, IterableDataset)
        self.is_batched = is_batched
        self.keeps_order = _keeps_order(dataset)
        self.workers = 0
        self.init_worker: Callable[[int], None] | None = None
        self._collate = collate
        self._index_sampler = index_sampler
        fields = {
            "dataset": type(dataset).__name__,
            "is_iterable": self.is_iterable,
            **site._asdict(),
        }
        self.description = json.dumps({key: _as_text(value) for key, value in fields.items()})

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the sampler, which may not be picklable: torch never sends it to a worker."""
        return vars(self) | {"_index_sampler": None}

    @staticmethod
    def of_loader(loader: Any, site: LoaderSite) -> "SampleSource":
        source = SampleSource(
            loader.dataset, loader.collate_fn, loader._auto_collation, loader._index_sampler, site
        )
        source.workers, source.init_worker = loader.num_workers, loader.worker_init_fn
        return source

    @property
    def batch_size(self) -> int:
        size = getattr(self._index_sampler, "batch_size", None) or _USUAL_BATCH_SIZE
        return size if self.is_batched else 1

    @functools.cached_property
    def indices(self) -> Sequence[int]:
        """The sorted sample indices: the sampler's list if it has one, and otherwise all."""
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
        """Returns the hashes of the first and the last sample, or 0 if they are random or unknown.

        `torchrepro scan` recognizes the data by this number. See formats/samples.h.
        """
        from . import _samples  # Imported here, so that a healthy job never loads it.

        if self.is_iterable:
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
        """Fetches samples as a DataLoader does, with `__getitems__` if the dataset has that."""
        dataset = self.dataset
        if self.is_batched and getattr(dataset, "__getitems__", None):
            return list(dataset.__getitems__(list(indices)))
        return [dataset[index] for index in indices]

    def try_fetch(self, index: int) -> Fetched:
        """Fetches one sample, and returns any error instead of raising it."""
        try:
            (sample,) = self.fetch([index])
        except Exception as error:
            return Fetched(error=error)
        return Fetched(sample)

    def start_worker(self, number: int, seed: int) -> None:
        """Makes the dataset see this process as one of its loader's workers."""
        worker._worker_info = worker.WorkerInfo(
            id=number, num_workers=self.workers, seed=seed, dataset=self.loader_dataset
        )
        if self.init_worker is not None:
            self.init_worker(number)


def seed_as_worker(base_seed: int, number: int) -> None:
    """Seeds Python, torch and NumPy as a DataLoader does in the worker with this number."""
    random.seed(base_seed + number)
    torch.default_generator.manual_seed(base_seed + number)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(worker._generate_state(base_seed, number))
