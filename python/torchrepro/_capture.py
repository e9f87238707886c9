"""Provides `torchrepro.load` and the classes that describe a capture's ops and tensors.

The module is loaded when one of those names is first used. A capture is untrusted input, so the
native program reads it in another process, and this process gets only JSON and tensor bytes.
"""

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
    """One recorded call of a PyTorch op. `Capture.ops` lists them.

    Attributes:
        index: The op's position in `Capture.ops`.
        name: The op's name, such as "aten::addmm".
        overload: The name of the op's overload, such as "Tensor", or "" for the default one.
        phase: The part of the training step that the op ran in.
        step: The number of training steps that had finished before the op.
        file: The file of the user's code that called the op, or None if it is unknown. For a
            backward op, this is where its forward op was called.
        line: The line in that file, or None.
        module: The path of the innermost `nn.Module` that was running, or None.
        values: How well a CPU replay knows the op's inputs: "exact", "approximate" (they may differ
            from the job's, as on other hardware) or "unknown".
        error: The message of the error that the op raised in the job, or None.
    """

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
        """Returns the op's arguments by the names in its schema.

        Each call replays the capture up to this op, on the CPU and in another process. Tensors are
        returned as contiguous CPU tensors, or on the meta device if their values are unknown.

        Raises:
            TorchreproError: If the file can no longer be read, or if the replay crashes or hangs.
        """
        return dict(self._fetch(op=self.index))


@dataclasses.dataclass(frozen=True)
class BatchTensor:
    """One tensor of a DataLoader's batch, with its samples. `Capture.batch` lists them.

    Attributes:
        tensor: The values, on the CPU. If they were not saved, the tensor is on the meta device.
        step: The number of training steps that had finished when an op first used the tensor.
        dim: The dimension that counts samples, or None if the whole tensor is one sample.
        samples: The dataset index of each sample along `dim`. An unknown index is -1, and the list
            is empty if none is known.
        field: Where the tensor is in the batch, such as 'batch["labels"]', or None.
        dataset: The class name of the dataset that `samples` index, or None. For a `Subset`, this
            is the underlying dataset.
    """

    tensor: torch.Tensor
    step: int
    dim: int | None
    samples: list[int]
    field: str | None = None
    dataset: str | None = None


@dataclasses.dataclass(frozen=True)
class Capture:
    """The content of a capture file, as `load` returns it.

    `batch` and `Op.inputs` read the file again, so it must stay in place while they are used.

    Attributes:
        reported: What the job died with (an error text, a signal name or an exit code), or None.
        facts: Texts about the recorded process by key, such as the version under "torch".
        ops: The recorded ops, in the order in which they ran.
        losses: The losses that led up to a NaN or an inf, the oldest first.
    """

    reported: str | None
    facts: dict[str, str] = dataclasses.field(repr=False)
    ops: list[Op] = dataclasses.field(repr=False)
    _fetch: Callable[..., Any] = dataclasses.field(repr=False, compare=False)
    losses: list[Loss] = dataclasses.field(default_factory=list, repr=False)

    @functools.cached_property
    def batch(self) -> list[BatchTensor]:
        """The tensors of DataLoader batches that the recorded ops used, in order of first use.

        The first access reads the tensors in another process, and raises `TorchreproError` if that
        fails.
        """
        return [BatchTensor(**entry) for entry in self._fetch()]


def _rebuild(data: bytes, value: dict[str, Any]) -> object:
    """Turns a JSON object of cli/tensors.cpp into the float or the tensor that it stands for."""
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
    """Opens a capture, to look at its ops and tensors. No op runs until tensors are requested.

    Args:
        path: A `.repro` file, or a folder or an archive that holds captures.
        libraries: One or more shared libraries with custom ops, which `Op.inputs` may need to run.

    Returns:
        The `Capture`.

    Raises:
        TorchreproError: If the capture cannot be read.
    """
    path = os.path.abspath(path)

    def fetch(**options: object) -> Any:
        line, _, data = run("tensors", path, load=as_list(libraries), **options).partition(b"\n")
        return json.loads(line, object_hook=functools.partial(_rebuild, data))

    result = json.loads(run("inspect", path))
    ops = [
        from_json(Op, op | {"index": index, "name": op["op"], "_fetch": fetch})
        for index, op in enumerate(result["ops"])
    ]
    return Capture(result["reported"], result["facts"], ops, fetch, losses_in(result))
