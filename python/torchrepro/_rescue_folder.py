"""Finds and reads the folder of a rescue, for `torchrepro.restore`. docs/format.md describes it."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from . import _plain_values
from ._builds import TorchreproError

_VERSION = 1
_INDEX = "rescue.json"


class SavedFile:
    """One safetensors file of a rescue. Its tensors are mapped, and read only when used."""

    def __init__(self, path: Path) -> None:
        try:
            import safetensors
        except ImportError:
            raise TorchreproError("`restore` needs the package safetensors. Install it.") from None
        try:
            file: Any = safetensors.safe_open(path, "pt")
        except (OSError, safetensors.SafetensorError) as error:
            raise TorchreproError(f"cannot read {path}: {error}. Was the copy cut short?") from None
        self.path, self._file = path, file
        self.names: list[str] = self._file.keys()
        self.details: dict[str, Any] = json.loads(self._file.metadata().get("torchrepro", "{}"))

    def tensor(self, name: str) -> torch.Tensor:
        tensor: torch.Tensor = self._file.get_tensor(name)
        return tensor

    def sharding(self, name: str) -> str:
        return str(self.details.get("shardings", {}).get(name, ""))

    def decode(self, value: Any) -> Any:
        return _plain_values.decode(value, self.tensor)


class Rescue:
    """The files of a rescue that one rank needs."""

    def __init__(self, folder: Path) -> None:
        try:
            index = json.loads((folder / _INDEX).read_bytes())
            if index["version"] > _VERSION:
                raise TorchreproError(f"{folder} was written by a newer torchrepro. Upgrade it.")
            self.finished_steps = int(index["finished_steps"])
            self.written_at = int(index["written_at"])
            self.world_size = int(index["world_size"])
            self.is_per_rank = bool(index["per_rank"])
            self.ranks = [int(rank) for rank in index["ranks"]]
            self.caveats = [str(caveat) for caveat in index["caveats"]]
            self._names = [os.path.basename(name) for name in index["files"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise TorchreproError(f"cannot read {folder / _INDEX}: {error!r}") from None
        self.folder = folder

    def serves(self, rank: int) -> bool:
        return not self.is_per_rank or rank in self.ranks

    def open(self, stem: str, rank: int) -> SavedFile | None:
        """Opens a rank's file, or else the file that all ranks share, if the rescue has either."""
        for name in (f"{stem}-rank{rank}.safetensors", f"{stem}.safetensors"):
            if name in self._names:
                return SavedFile(self.folder / name)
        return None

    def open_numbered(self, stem: str, rank: int) -> Iterator[tuple[str, SavedFile]]:
        """Yields the stem and the file of "model", "model-2" and so on."""
        for number in range(1, len(self._names) + 1):
            name = stem if number == 1 else f"{stem}-{number}"
            if file := self.open(name, rank):
                yield name, file


def find(path: Path, rank: int) -> Rescue:
    """Returns the rescue at this path, or the latest one in this folder."""
    if (path / _INDEX).exists():
        return Rescue(path)
    if not path.is_dir():
        raise TorchreproError(f"cannot restore from {path}: there is no such folder")
    rescues = [Rescue(folder) for folder in path.glob("*.rescue") if folder.is_dir()]
    if not rescues:
        raise TorchreproError(
            f"{path} holds no rescue. Without `--rescue always`, `torchrepro record` writes one "
            "only for a job that had trained for 5 minutes."
        )
    return max(rescues, key=lambda rescue: (rescue.serves(rank), rescue.written_at))
