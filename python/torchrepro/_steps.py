"""Tells the recorder where steps end, and has `--nan` look at each."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from . import _nan, _native

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _before(
    optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Arguments | None:
    if torch.compiler.is_compiling():  # A native call would break the graph.
        return None
    changed = _nan.guard.before_step(optimizer, args, kwargs) if _nan.guard else None
    _native.begin_optimizer()
    return changed


def _after(optimizer: Optimizer, *_: object) -> None:
    if torch.compiler.is_compiling():
        return
    if _nan.guard:
        _nan.guard.after_step(optimizer)
    _native.end_optimizer()


def end_by_hand() -> None:
    if not torch.compiler.is_compiling():
        _native.end_step()


def watch() -> Callable[[], None]:
    """Returns the function that stops it."""
    handles = [register_optimizer_step_pre_hook(_before), register_optimizer_step_post_hook(_after)]

    def stop() -> None:
        for handle in handles:
            handle.remove()

    return stop
