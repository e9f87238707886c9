"""Patches functions of torch or of the job without any change that the job could notice.

Every module that patches a function uses `wrap` or `wrap_when_imported`. A patch is a generator:
see `Interception`.
"""

import functools
from collections.abc import Callable, Generator
from types import ModuleType
from typing import Any

from . import _native
from ._import_hooks import when_imported

Function = Callable[..., Any]

Interception = Generator[None, tuple[Any, BaseException | None], Any]
"""The generator of a patch, which runs around one call.

The generator function takes the call's arguments, and yields once to let the call run. The yield
returns the call's result and its exception, with None for whichever is missing. The generator's
return value replaces the result, but an exception propagates unchanged. If the generator returns
without yielding, the call runs as if there were no patch.
"""


class Interceptor(_native.Interceptor):
    """A callable that runs `original` with the patch `around`.

    Unless `always` is true, the patch runs only during a recording. Native code calls `original`,
    so no torchrepro frame appears in a traceback or shifts the line of a warning.
    """

    def __reduce__(self) -> str | tuple[Any, ...]:
        return Interceptor, self._interception


class _Replacement(Interceptor):
    """An interceptor that looks like the original function to `inspect`, `pickle` and `repr`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._interception[0], name)

    def __setattr__(self, name: str, value: object) -> None:
        """Forwards changes of the defaults and the code to the original, which is what runs."""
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
    """Replaces the function `owner.name` with an Interceptor that runs the patch `around`."""
    original = getattr(owner, name)
    setattr(owner, name, functools.update_wrapper(_Replacement(original, around, always), original))


def wrap_when_imported(
    module: str, owner: str | None, name: str, around: Callable[..., Interception]
) -> None:
    """Patches a function of `module`, or of its class `owner`, when the module is imported.

    Does nothing if the class or the function does not exist.
    """

    def patch(imported: ModuleType) -> None:
        holder = imported if owner is None else getattr(imported, owner, None)
        if hasattr(holder, name):
            wrap(holder, name, around)

    when_imported(module, patch)
