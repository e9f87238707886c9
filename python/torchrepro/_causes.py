"""Gathers the clues to a failure that only Python has: the job's tensors, and DDP's names.

Every recording loads this module. `watch` patches the two ways of freezing a weight.
"""

import contextlib
import traceback
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import CheckpointFunction

from . import _errors, _native, _trained_objects


def _note_reducer_error(error: BaseException) -> None:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    wrappers: list[Any] = _trained_objects.instances_of(DistributedDataParallel)
    # An error in a forward pass comes from one wrapper's own method.
    raiser = id(frames[-1].f_locals.get("self")) if frames else None
    raisers = [one for one in wrappers if id(one) == raiser]
    (wrapper,) = raisers or wrappers
    named = wrapper.module.named_parameters()
    every = [(name, weight) for name, weight in named if name not in wrapper.parameters_to_ignore]
    trainable = [(name, weight) for name, weight in every if weight.requires_grad]
    # The error numbers the weights that were trainable when DDP wrapped the model.
    count = wrapper._get_ddp_logging_data()["num_parameter_tensors"]
    weights = next(one for one in (trainable, every) if len(one) == count)
    _native.note_reducer_error(
        _errors.message(error),
        weights,
        wrapper.find_unused_parameters,
        any(frame.f_code is CheckpointFunction.backward.__code__ for frame in frames),
    )


def note_clues(error: BaseException) -> None:
    """Call this for the error that ends the recording, while the job's objects are still alive."""
    with contextlib.suppress(Exception):  # The diagnosis then says less.
        causes = _errors.causes(error)
        if _native.is_out_of_memory(causes):
            _native.note_tensors_of_job(causes, _trained_objects.instances_of(torch.Tensor))
        elif _native.is_reducer_error(_errors.message(error)):
            _note_reducer_error(error)


def optimizers() -> list[Any]:
    """Returns every optimizer of this process, whether or not it has made a step."""
    return _trained_objects.instances_of(torch.optim.Optimizer)


def trainable_parameters() -> list[Any]:
    return [one for one in _trained_objects.instances_of(torch.nn.Parameter) if one.requires_grad]


def watch() -> None:
    attributes = vars(torch._C.TensorBase)
    _native.listen_for_freezing(attributes["requires_grad"], attributes["requires_grad_"])
