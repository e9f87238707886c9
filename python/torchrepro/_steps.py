"""Reports the end of each training step to the recorder, and checks the step's gradients.

Every recording loads this module. `watch` registers torch's global optimizer hooks.
`torchrepro.step` and `torchrepro.capture_step` are implemented here too.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from . import _nan_guard, _native, _torch_compile
from ._patching import Interception, Interceptor

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _Trigger:
    """Lets compiled code call `action`, which Dynamo could not trace without a graph break.

    Dynamo repeats an attribute assignment each time that the compiled code runs, and adds no guard
    and no graph node for it. An assignment to `armed` frees an _Armed object, whose finalizer calls
    `action` with the assigned value.
    """

    def __init__(self, action: Callable[[Any], None]) -> None:
        self.action = action
        self.armed: object = _Armed(self)


class _Armed:
    """When it is freed, runs its trigger's action and arms the trigger again."""

    def __init__(self, trigger: _Trigger) -> None:
        self.trigger = trigger

    def __del__(self) -> None:
        if not sys.is_finalizing():
            value, self.trigger.armed = self.trigger.armed, _Armed(self.trigger)
            self.trigger.action(value)


def _end_compiled_step(optimizer: Optimizer) -> None:
    if _nan_guard.guard:
        _nan_guard.guard.after_compiled_step()
    _native.note_unseen_update()
    _native.begin_optimizer(optimizer)
    _native.end_optimizer(optimizer)


_compiled_optimizer = _Trigger(_end_compiled_step)
_compiled_end_step = _Trigger(lambda _: _native.end_step())
_compiled_request = _Trigger(lambda _: _native.capture_step())


def _check_gradients(optimizer: Optimizer) -> None:
    if _nan_guard.guard:
        _nan_guard.guard.before_update(optimizer)
    else:
        # The optimizer's own hooks run after this check, and may clean the gradients.
        has_hooks = bool(getattr(optimizer, "_optimizer_step_pre_hooks", None))
        is_stock = type(optimizer).__module__.startswith("torch.optim.")
        _native.check_before_update(optimizer, is_stock and not has_hooks)


def _check_after_closure(optimizer: Optimizer) -> Interception:
    loss, error = yield
    if error is None:
        _check_gradients(optimizer)
    return loss


def _before(
    optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Arguments | None:
    """Checks the step's gradients, or else returns a closure that checks them once they exist."""
    if is_dynamo_compiling():  # A native call would cause a graph break.
        return None
    by_position = len(args) > 1 and callable(args[1])
    closure = args[1] if by_position else kwargs.get("closure")
    if closure is None:
        _check_gradients(optimizer)
    elif _nan_guard.guard:
        _nan_guard.guard.has_optimizer = True
    _native.begin_optimizer(optimizer)
    if closure is None:
        return None
    checked = Interceptor(closure, functools.partial(_check_after_closure, optimizer), always=True)
    if by_position:
        return (args[0], checked, *args[2:]), kwargs
    return args, kwargs | {"closure": checked}


def _after(optimizer: Optimizer, *_: object) -> None:
    if is_dynamo_compiling():
        _compiled_optimizer.armed = optimizer
        return
    if _nan_guard.guard:
        _nan_guard.guard.after_step(optimizer)
    _native.end_optimizer(optimizer)


def end_step() -> None:
    """Implements `torchrepro.step`."""
    if is_dynamo_compiling():
        _compiled_end_step.armed = None
    else:
        _native.end_step()


def request_capture() -> None:
    """Implements `torchrepro.capture_step`."""
    if is_dynamo_compiling():
        _compiled_request.armed = None
    else:
        _native.capture_step()


_torch_compile.never_compile(_before, _check_gradients, _after, _Armed.__del__)


def watch() -> Callable[[], None]:
    """Registers the optimizer hooks, and returns a function that removes them."""
    handles = [register_optimizer_step_pre_hook(_before), register_optimizer_step_post_hook(_after)]

    def stop() -> None:
        for handle in handles:
            handle.remove()

    return stop
