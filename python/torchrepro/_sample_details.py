"""Observes the fetch of a sample, to learn its files, its class name and its texts.

_refetch.py and _dataset_chunks.py load this module. It adds an audit hook, which cannot be removed,
so only a process that is about to end may use it.
"""

import bisect
import contextlib
import functools
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch.utils.data import ConcatDataset

from ._loader_sites import is_installed
from ._sample_source import Dataset, Fetched, SampleSource, base_indices, is_mappable_subset

_NOT_DATA = ("/proc/", "/sys/", "/etc/", "/usr/lib/", "/usr/share/zoneinfo/", "/dev/null")
_CODE = (".py", ".pyc", ".so")
_LONGEST_PATH = 4096

_opened: list[Any] = []
_created: list[Any] = []  # Created files, such as temporary ones, do not identify a sample.


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        paths = _created if flags & os.O_CREAT else _opened
        paths.append(path)
        del paths[:-64]


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_audit_event)


def _data_files(candidates: list[Any]) -> list[str]:
    """Returns the distinct paths among the candidates, without code and system files."""
    paths = [os.fsdecode(one) for one in candidates if isinstance(one, str | bytes | os.PathLike)]
    return [
        path
        for path in dict.fromkeys(paths)
        if not path.startswith(_NOT_DATA)
        and not path.endswith(_CODE)
        and "/site-packages/" not in path
        and "/__pycache__/" not in path
    ]


def with_files(fetch: Callable[[], Fetched]) -> Fetched:
    """Calls `fetch`, and adds the data files that Python opened meanwhile to its result."""
    _listen()
    _opened.clear()
    _created.clear()
    fetched = fetch()
    created = _data_files(_created.copy())
    # A missing file counts only if the fetch failed, since it may be the cause.
    files = [
        path
        for path in _data_files(_opened.copy())
        if path not in created and (fetched.error is not None or os.path.isfile(path))
    ]
    return fetched._replace(files=files)


def _innermost(dataset: Dataset, index: int) -> tuple[Dataset, int]:
    """Returns the dataset and the index that a sample has inside any Subset or ConcatDataset."""
    while True:
        if is_mappable_subset(dataset):
            index = int(base_indices(dataset, [index])[0])
            while is_mappable_subset(dataset):
                dataset = dataset.dataset
        elif type(dataset) is ConcatDataset:
            part = bisect.bisect_right(dataset.cumulative_sizes, index)
            index -= dataset.cumulative_sizes[part - 1] if part else 0
            dataset = dataset.datasets[part]
        else:
            return dataset, index


def class_name_of(dataset: Dataset, index: int | None, sample: Any) -> str:
    """Returns a sample's class name by torchvision's or Hugging Face's conventions, or ""."""
    with contextlib.suppress(Exception):
        if index is not None and (target := int(dataset.targets[index])) >= 0:
            return str(dataset.classes[target])
    with contextlib.suppress(Exception):
        for name, feature in dataset.features.items():
            if hasattr(feature, "int2str") and name in sample:
                return str(feature.int2str(int(sample[name])))
    return ""


def _entries_of(dataset: Dataset, index: int) -> dict[str, object]:
    """Returns the dataset's raw data for an index: its Arrow row, or its entry in each list."""
    entries: dict[str, object] = {}
    with contextlib.suppress(Exception):
        if type(dataset).__module__ == "datasets.arrow_dataset":
            return {"row": dataset.with_format(None)[index]}
        for name, value in vars(dataset).items():
            if isinstance(value, list) and len(value) == len(dataset):
                entries[f"dataset.{name}[{index}]"] = value[index]
    return entries


def fetch_with_details(source: SampleSource, index: int) -> Fetched:
    """Fetches a sample under a profiler hook, and fills in every field of the result."""
    inputs: dict[str, object] = {}
    returned: list[Any] = []

    def on_event(frame: FrameType, event: str, result: object) -> None:
        if event != "return":
            return
        if isinstance(result, str | os.PathLike) and len(returned) < 256:
            returned.append(result)
        if frame.f_code.co_name == "__getitem__" and not is_installed(frame):
            inputs.update(frame.f_locals)

    sys.setprofile(on_event)
    try:
        fetched = with_files(lambda: source.try_fetch(index))
    finally:
        sys.setprofile(None)
    # Native code, such as OpenCV, opens files without an audit event. In that case, look for paths
    # among the local variables and the return values.
    named = [*inputs.values(), *returned] if not fetched.files else []
    named = [one for one in named if isinstance(one, str | os.PathLike)]
    files = fetched.files or [
        path for path in _data_files(named) if len(path) < _LONGEST_PATH and os.path.isfile(path)
    ]
    inputs = {name: one for name, one in inputs.items() if isinstance(one, str | dict | tuple)}
    with contextlib.suppress(LookupError):
        dataset, own_index = _innermost(source.dataset, index)
        return fetched._replace(
            files=files,
            inputs=inputs or _entries_of(dataset, own_index),
            class_name=class_name_of(dataset, own_index, fetched.sample),
            part="" if dataset is source.dataset else f"{type(dataset).__name__}[{own_index}]",
        )
    return fetched
