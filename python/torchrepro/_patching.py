"""Puts our code around a function of torch's or of the job's, where the job cannot see it."""

import functools
from collections.abc import Callable, Generator
from types import ModuleType
from typing import Any

from . import _native
from ._imports import when_imported

Function = Callable[..., Any]

Interception = Generator[None, tuple[Any, BaseException | None], Any]
"""Our code around one call. It takes the call's arguments, and yields once to let the call run.

It is then sent the result and the exception, one of which is None. What it returns becomes the
result. An exception goes on as it was. If it returns without yielding, the call runs as usual.
"""


class Interceptor(_native.Interceptor):
    """Calls `original` through `around`. Unless `always`, only while we record.

    The call is made by native code, so no frame of ours shows in a traceback or moves a warning.
    """

    def __reduce__(self) -> str | tuple[Any, ...]:
        return Interceptor, self._interception


class _Replacement(Interceptor):
    """Passes for the function that it replaces: as a method, for `inspect` and for `pickle`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._interception[0], name)

    def __setattr__(self, name: str, value: object) -> None:
        """A job may change a function's defaults, which only the original reads."""
        if name in ("__defaults__", "__kwdefaults__", "__code__"):
            setattr(self._interception[0], name, value)
        else:
            object.__setattr__(self, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._interception[0].__class__

    def __reduce__(self) -> str:
        return str(self.__qualname__)

    def __repr__(self) -> str:
        return repr(self._interception[0])


def wrap(
    owner: object,
    name: str,
    around: "Callable[..., Interception] | _native.NativeAround",
    *,
    always: bool = False,
) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.update_wrapper(_Replacement(original, around, always), original))


def wrap_when_imported(
    module: str, owner: str | None, name: str, around: Callable[..., Interception]
) -> None:
    """For a function of that module or of a class in it. It is left out if there is none."""

    def patch(imported: ModuleType) -> None:
        holder = imported if owner is None else getattr(imported, owner, None)
        if hasattr(holder, name):
            wrap(holder, name, around)

    when_imported(module, patch)
