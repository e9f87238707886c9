"""Converts the Python values in a training state to JSON and back, for a rescue.

_training_state.py encodes them and _restore.py decodes them. A value that JSON lacks becomes an
object with one key, which names the value's type. Decoding runs no code from the file.
"""

import numbers
from collections.abc import Callable
from typing import Any

import torch


def encode(value: object, name: str, store: Callable[[str, torch.Tensor], None]) -> Any:
    """Returns the value as JSON, and passes each tensor in it to `store` under a longer `name`.

    Raises:
        TypeError: If the value holds an object of another type.
    """
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, torch.Tensor):
        store(name, value)
        return {"tensor": name}
    if isinstance(value, torch.dtype):
        return {"dtype": str(value).removeprefix("torch.")}
    if isinstance(value, list | tuple):
        items = [encode(item, f"{name}.{index}", store) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        return {
            "dict": [
                [encode(key, name, store), encode(item, f"{name}.{key}", store)]
                for key, item in value.items()
            ]
        }
    raise TypeError(f"`{name}` is a {type(value).__name__}, which a rescue cannot hold")


def decode(value: Any, fetch: Callable[[str], torch.Tensor]) -> Any:
    """Returns the value that `encode` was given. `fetch` returns the tensor of a name."""
    match value:
        case list():
            return [decode(item, fetch) for item in value]
        case {"tensor": name}:
            return fetch(name)
        case {"dtype": name} if isinstance(getattr(torch, name, None), torch.dtype):
            return getattr(torch, name)
        case {"tuple": items}:
            return tuple(decode(items, fetch))
        case {"dict": pairs}:
            return dict(decode(pairs, fetch))
        case dict():
            raise ValueError(f"unknown value {value}")
    return value
