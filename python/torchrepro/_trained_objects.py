"""Finds the objects that hold a job's training state: its modules, optimizers and loss scalers.

Every recording loads this module. A healthy job's objects are referenced only weakly, and its
modules are not looked for until it has failed.
"""

import gc
import weakref
from typing import Any, TypeVar

import torch
from torch.amp.grad_scaler import GradScaler

from . import _native
from ._patching import Interception, wrap, wrap_when_imported

_Object = TypeVar("_Object")

# The keys are the enabled GradScalers that have been updated, in the order of their first updates.
scalers: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()

_kept_alive: list[object] = []


def instances_of(kind: type[_Object]) -> list[_Object]:
    """Returns every object of this class that is alive in this process."""
    # `isinstance` would read each object's `__class__`, which may run the job's code.
    return [one for one in gc.get_objects() if issubclass(type(one), kind)]


def keep_alive() -> None:
    """Keeps the training state alive after a device fault, whose error the job may catch."""
    if optimizers := _native.used_optimizers():
        _kept_alive.extend([*optimizers, *scalers, *instances_of(torch.nn.Module)])


def release() -> None:
    """Releases the objects that `keep_alive` has kept."""
    _kept_alive.clear()


def _update_scaler(scaler: Any, *_: object, **__: object) -> Interception:
    """Reports the end of a scaled step, for which the scaler may have skipped the optimizer."""
    if not getattr(scaler, "_per_optimizer_states", None):
        return  # The scaler is disabled, or the job only sets the scale.
    scalers[scaler] = None
    result, error = yield
    if error is None:
        _native.end_scaled_step()
    return result


def watch_scalers() -> None:
    """Patches the `update` method of torch's loss scalers."""
    wrap(GradScaler, "update", _update_scaler)
    sharded = "torch.distributed.fsdp.sharded_grad_scaler"
    wrap_when_imported(sharded, "ShardedGradScaler", "update", _update_scaler)
