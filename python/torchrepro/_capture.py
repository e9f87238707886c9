"""A capture's ops and tensors. The native program reads the file; nothing in it runs here."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch

from ._commands import AnyPath, Loss, as_list, from_json, losses_in, run


@dataclasses.dataclass(frozen=True)
class Op:
    index: int
    name: str
    overload: str
    phase: Literal["forward", "backward", "optimizer"]
    step: int
    file: str | None
    line: int | None
    module: str | None
    values: Literal["exact", "approximate", "unknown"]
    error: str | None
    _fetch: Callable[..., Any] = dataclasses.field(repr=False, compare=False)

    def inputs(self) -> dict[str, Any]:
        """The arguments by name, from a CPU replay. An unknown tensor is on the meta device."""
        return dict(self._fetch(op=self.index))


@dataclasses.dataclass(frozen=True)
class BatchTensor:
    tensor: torch.Tensor
    step: int
    dim: int | None  # The one that counts samples, or None if it is all one sample.
    samples: list[int]  # Their dataset indices. -1, or none at all, where unknown.
    field: str | None = None  # Where it lies in the batch: 'batch["labels"]'.
    dataset: str | None = None  # The class that `samples` count in.


@dataclasses.dataclass(frozen=True)
class Capture:
    reported: str | None
    facts: dict[str, str] = dataclasses.field(repr=False)
    ops: list[Op] = dataclasses.field(repr=False)
    _fetch: Callable[..., Any] = dataclasses.field(repr=False, compare=False)
    losses: list[Loss] = dataclasses.field(default_factory=list, repr=False)

    @functools.cached_property
    def batch(self) -> list[BatchTensor]:
        """The DataLoaders' tensors that the recorded ops used, in the order of first use."""
        return [BatchTensor(**entry) for entry in self._fetch()]


def _rebuild(data: bytes, value: dict[str, Any]) -> object:
    if value.keys() == {"float"}:
        return float(value["float"])
    if value.keys() != {"dtype", "shape", "offset"}:
        return value
    known = value["offset"] is not None
    tensor = torch.empty(
        value["shape"], dtype=getattr(torch, value["dtype"]), device="cpu" if known else "meta"
    )
    if known and tensor.nbytes:
        elements = bytearray(data[value["offset"] : value["offset"] + tensor.nbytes])
        return torch.frombuffer(elements, dtype=tensor.dtype).view(tensor.shape)
    return tensor


def load(path: AnyPath, *, libraries: AnyPath | Sequence[AnyPath] = ()) -> Capture:
    """Opens a capture. `libraries` hold custom ops that computing an op's inputs may need."""
    path = os.path.abspath(path)

    def fetch(**options: object) -> Any:
        line, _, data = run("tensors", path, load=as_list(libraries), **options).partition(b"\n")
        return json.loads(line, object_hook=functools.partial(_rebuild, data))

    answer = json.loads(run("inspect", path))
    ops = [
        from_json(Op, op | {"index": index, "name": op["op"], "_fetch": fetch})
        for index, op in enumerate(answer["ops"])
    ]
    return Capture(answer["reported"], answer["facts"], ops, fetch, losses_in(answer))
