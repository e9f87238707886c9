"""Answers the harvester's question about a batch's samples, in a forked child of the job."""

import functools
import itertools
import operator
import re
import threading

import torch
from torch.utils.data._utils import worker

from . import _deliveries, _sample_details, _samples
from ._deliveries import Delivery
from ._sources import Fetched, Source, seed_as_worker

_MOST_EARLIER = 8


def _integers(delivery: Delivery) -> list[int]:
    try:
        return [operator.index(index) for index in delivery.indices]
    except TypeError:  # A custom sampler's keys.
        return []


class Batch:
    def __init__(self, delivery: Delivery, source: Source) -> None:
        self.source = source
        self.indices = _integers(delivery)
        self.is_first = delivery.is_first
        earlier = [
            index
            for other in _deliveries.latest()
            if other.origin is delivery.origin and other.number < delivery.number
            for index in _integers(other)
        ]
        self.earlier_indices = [] if source.is_stream else earlier[-_MOST_EARLIER:]
        self._delivery = delivery
        if source.workers:
            base_seed = delivery.origin.base_seed
            seed_as_worker(base_seed, delivery.worker)
            source.start_worker(delivery.worker, base_seed + delivery.worker)
        # In a worker, torch's collate function would make files of shared memory.
        self._worker_info, worker._worker_info = worker._worker_info, None

    @functools.cached_property
    def _items(self) -> dict[int, Fetched]:
        dataset = self.source.dataset
        stream = itertools.islice(dataset, self._delivery.items_before, None)
        items = {index: Fetched(next(stream)) for index in self.indices}
        return {
            index: item._replace(
                class_name=_sample_details.class_name_of(dataset, None, item.sample)
            )
            for index, item in items.items()
        }

    def fetch(self, index: int) -> Fetched:
        worker._worker_info = self._worker_info
        try:
            if self.source.is_stream:
                return self._items[index]
            return _sample_details.fetch_with_details(self.source, index)
        finally:
            worker._worker_info = None

    @staticmethod
    def is_told_in(error: Exception, traceback: bytes) -> bool:
        """Whether the job's own error says the same, apart from the addresses of objects."""
        text, told = (
            re.sub(r"0x[0-9a-f]+", "", one)
            for one in (str(error), traceback.decode(errors="replace"))
        )
        return text.strip().partition("\n")[0] in told


def answer(question_file: int, answer_file: int, job_is_ending: bool) -> None:
    threading._SHUTTING_DOWN = False  # type: ignore[attr-defined]  # Or some imports fail.
    torch.set_num_threads(1)  # The threads of the parent's pool are not here.
    question = _samples.Question(question_file)
    delivery = next((one for one in _deliveries.latest() if one.number == question.batch), None)
    if delivery is None or (source := delivery.origin.source()) is None:
        return
    # To read from a server may be to take from it, as from a queue.
    _samples.become_read_only(answer_file, job_is_ending and not source.is_stream)
    _samples.examine(question, Batch(delivery, source), answer_file)
