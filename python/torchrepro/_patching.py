"""Puts our code around one of torch's functions."""

import functools
from collections.abc import Callable
from typing import Any

from . import _native

Function = Callable[..., Any]


def wrap(owner: object, name: str, around: Function, *, always: bool = False) -> None:
    """`around` gets the original and the arguments. Unless `always`, only while we record."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: object, **kwargs: object) -> object:
        if always or _native.is_recording():
            return around(original, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)
