"""Takes a failed job's optimizers back to the step that is rescued.

The host runs ahead of a device, so an optimizer's Python values may belong to a later step. Only
the forked child of _training_state.py loads this module, and the child changes its own copies.
"""

from collections.abc import Iterator
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from . import _native, _trained_objects
from ._root_modules import UnsupportedError

_REPLACED = "the job has replaced it since that step"


def _roll_back_one(optimizer: Optimizer, finished: int) -> None:
    try:
        earlier = _native.optimizer_values_at(optimizer, finished)
    except LookupError:
        raise UnsupportedError("the learning rates of that step are no longer known") from None
    if earlier is None:
        return
    values, state_count, group_count = earlier
    state: Any = optimizer.state
    dicts = {id(one): one for one in (*optimizer.param_groups, state, *state.values())}
    for owner, key, value in values:
        if owner not in dicts:
            raise UnsupportedError(_REPLACED)
        dicts[owner][key] = value
    for parameter in list(state)[state_count:]:
        del state[parameter]
    del optimizer.param_groups[group_count:]


def roll_back(optimizers: list[Optimizer], finished: int) -> None:
    """Gives the optimizers the Python values that they had after these steps."""
    if _native.has_freed_optimizer_in_use_at(finished):
        raise UnsupportedError(_REPLACED)
    for optimizer in optimizers:
        _roll_back_one(optimizer, finished)


def _outermost_schedulers() -> list[LRScheduler]:
    """Leaves out the parts of a `SequentialLR`, whose counts start at their milestones."""
    schedulers = _trained_objects.instances_of(LRScheduler)
    parts = {id(part) for one in schedulers for part in getattr(one, "_schedulers", ())}
    return [one for one in schedulers if id(one) not in parts]


def caveats(optimizers: list[Optimizer], finished: int) -> Iterator[str]:
    """Yields what may keep a resumed job from going on as the failed job would have."""
    if any(map(_native.has_swapped_weights, optimizers)):
        yield (
            "The job put other tensors in place of its weights after the optimizer's step. The "
            "rescue has those tensors, which may not be the trained weights."
        )
    counts = [getattr(one, "last_epoch", None) for one in _outermost_schedulers()]
    if finished > 2 and finished - 1 in counts:
        yield "The scheduler had not yet set the learning rate for the next step."
    steps = [_native.optimizer_steps_before(one, finished) for one in optimizers]
    earlier = [_native.optimizer_steps_before(one, finished - 1) for one in optimizers]
    took_part = {now > before for now, before in zip(steps, earlier, strict=True) if now > 0}
    if len(took_part) > 1:
        yield (
            f"The optimizers take turns, and had made {' and '.join(map(str, steps))} steps. Set "
            "your place in the data from those counts. Gradients that were waiting for an "
            "optimizer's next turn are not rescued."
        )
