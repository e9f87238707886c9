"""Tells the recorder where steps end, and has `--nan` look at each."""

import sys
from collections.abc import Callable
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from . import _compiled, _nan, _native

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _Trigger:
    """Lets compiled code call `action`, which Dynamo could not trace without breaking its graph.

    Dynamo does repeat an assignment each time that the code runs, with no guard and no change to
    the graph. Assigning to `armed` drops an object, whose finalizer calls `action` with the value
    that was assigned.
    """

    def __init__(self, action: Callable[[Any], None]) -> None:
        self.action = action
        self.armed: object = _Armed(self)


class _Armed:
    def __init__(self, trigger: _Trigger) -> None:
        self.trigger = trigger

    def __del__(self) -> None:
        if not sys.is_finalizing():
            value, self.trigger.armed = self.trigger.armed, _Armed(self.trigger)
            self.trigger.action(value)


def _end_compiled_step(optimizer: Optimizer) -> None:
    if _nan.guard:
        _nan.guard.after_compiled_step()
    _native.begin_optimizer(optimizer)
    _native.end_optimizer(optimizer)


_compiled_optimizer = _Trigger(_end_compiled_step)
_compiled_by_hand = _Trigger(lambda _: _native.end_step())
_compiled_request = _Trigger(lambda _: _native.capture_step())


def _before(
    optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Arguments | None:
    if is_dynamo_compiling():  # A native call would break the graph.
        return None
    changed = _nan.guard.before_step(optimizer, args, kwargs) if _nan.guard else None
    _native.begin_optimizer(optimizer)
    return changed


def _after(optimizer: Optimizer, *_: object) -> None:
    if is_dynamo_compiling():
        _compiled_optimizer.armed = optimizer
        return
    if _nan.guard:
        _nan.guard.after_step(optimizer)
    _native.end_optimizer(optimizer)


def end_by_hand() -> None:
    if is_dynamo_compiling():
        _compiled_by_hand.armed = None
    else:
        _native.end_step()


def request_capture() -> None:
    if is_dynamo_compiling():
        _compiled_request.armed = None
    else:
        _native.capture_step()


_compiled.never_compile(_before, _after, _Armed.__del__)


def watch() -> Callable[[], None]:
    """Returns the function that stops it."""
    handles = [register_optimizer_step_pre_hook(_before), register_optimizer_step_post_hook(_after)]

    def stop() -> None:
        for handle in handles:
            handle.remove()

    return stop
