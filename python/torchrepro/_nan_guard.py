"""The NaN guard, which stops the job at the first loss, gradient or weight that is not finite.

Every recording loads this module, but only `--nan` and `record(nan=True)` call `watch`. That
function patches `torch.autograd.backward`, `Optimizer.add_param_group` and the gradient scalers.
_steps.py calls the guard around each optimizer step.
"""

import functools
import weakref
from typing import Any

import torch
from torch.optim import Optimizer

from . import _native
from ._patching import Interception, wrap, wrap_when_imported

# Bounds the unchecked losses of a loop that calls backward and never steps its optimizer.
_MAX_PENDING = 10_000
_LOSS = "the loss"
_Named = list[tuple[str, torch.Tensor]]  # Each tensor has the name that the error will use.
_SCALERS = {
    "torch.amp.grad_scaler": "GradScaler",
    "torch.distributed.fsdp.sharded_grad_scaler": "ShardedGradScaler",
}


def _strided_values(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the strided tensor that holds the values of a DTensor or a sparse tensor."""
    tensor = getattr(tensor, "_local_tensor", tensor)
    return tensor._values() if tensor.is_sparse else tensor


def _trained(optimizer: Optimizer) -> list[torch.Tensor]:
    """Returns the optimizer's parameters that have a gradient."""
    return [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]


class Listener:
    """Receives the guard's findings. The base class ignores them."""

    def on_stop(self, error: BaseException) -> None:
        """Called just before the guard raises `error`."""

    def on_healthy_step(self) -> None:
        """Called when a step's gradients have been found finite."""


class Guard:
    """Checks losses, gradients and weights, and raises FloatingPointError at a NaN or an inf.

    A check waits for the device, so the guard collects tensors and checks them together, once in
    each step, just before the optimizer.
    """

    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.pending: _Named = []  # The tensors that the next check will include.
        self.has_optimizer = False
        self.optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self.step_is_compiled = False  # If true, no check can run just before the optimizer.

    def check(self, more: _Named, skipped: torch.Tensor | None = None) -> None:
        """Checks the pending tensors and `more`, and raises if one is not finite.

        `skipped` is GradScaler's `found_inf`. If it is non-zero, the optimizer will skip this step,
        so the guard does not raise.
        """
        # With a loss scaler, a loss may overflow harmlessly. The losses are dropped here because
        # the scaler may be detected only after the backward pass.
        has_scaler = _native.has_loss_scaler()
        named = [one for one in self.pending if not (has_scaler and one[0] == _LOSS)] + more
        tensors = [_strided_values(tensor) for _, tensor in named]
        if _native.is_capturing_cuda_graph(tensors):
            return
        self.pending = []
        index = _native.first_non_finite(tensors)
        if index is None and (more or not self.has_optimizer):
            _native.note_finite_step()
        if index is None and more:
            self.listener.on_healthy_step()
        if index is None or (skipped is not None and skipped.item()):
            return
        _native.note_nan_guard_stop(tensors, index, named[index][0])
        error = FloatingPointError(f"{named[index][0]} is not finite, so torchrepro stops the job")
        self.listener.on_stop(error)
        raise error

    def after_backward(self, losses: object) -> None:
        """Queues the losses, and checks at once if no optimizer hook is going to."""
        _native.hold_window(True)
        if _native.has_loss_scaler():
            return
        for loss in losses if isinstance(losses, list | tuple) else [losses]:
            if not isinstance(loss, torch.Tensor) or _native.is_capturing_cuda_graph([loss]):
                continue
            if loss.numel() == 1:
                self.pending.append((_LOSS, loss.detach()))
        if self.step_is_compiled:
            gradients = [p.grad for one in self.optimizers for p in _trained(one)]
            self.check([("a gradient", one) for one in gradients if one is not None])
        elif not self.has_optimizer or len(self.pending) > _MAX_PENDING:
            self.check([])
            _native.hold_window(False)

    def before_update(self, optimizer: Optimizer) -> None:
        """Checks the gradients that an optimizer is about to apply."""
        self.has_optimizer = True
        gradients = [p.grad for p in _trained(optimizer) if p.grad is not None]
        # GradScaler calls a fused optimizer even for a step that is to be skipped.
        self.check(
            [("a gradient", one) for one in gradients], getattr(optimizer, "found_inf", None)
        )

    def after_step(self, optimizer: Optimizer) -> None:
        """Queues the updated weights, and checks them at once if they are on the CPU."""
        self.pending += [("a weight", weight) for weight in _trained(optimizer)]
        # Weights on a device are checked with the next step's gradients, and the capture then holds
        # both steps.
        if all(tensor.is_cpu for _, tensor in self.pending):
            self.check([])

    def after_compiled_step(self) -> None:
        """Queues the weights for the next check. A finalizer calls this, so it cannot raise."""
        self.step_is_compiled = True
        self.pending += [("a weight", p) for one in self.optimizers for p in _trained(one)]


guard: Guard | None = None  # None unless a recording with `--nan` is running.


def _backward(tensors: object, *args: object, **kwargs: object) -> Interception:
    _, error = yield
    # Activation checkpointing calls backward again from inside the backward pass.
    if guard and error is None and torch._C._current_graph_task_id() == -1:
        guard.after_backward(tensors)


def _scale(scaler: Any, *args: object, **kwargs: object) -> Interception:
    if scaler.is_enabled():
        _native.note_loss_scaler()
    scaled, _ = yield
    return scaled


def _update(*args: object, **kwargs: object) -> Interception:
    """Lets the window end after a scaler's update, which runs even if the step was skipped."""
    yield
    if guard:
        _native.hold_window(False)


def _add_group(optimizer: Optimizer, /, *args: object, **kwargs: object) -> Interception:
    yield
    if guard:
        guard.has_optimizer = True
        guard.optimizers.add(optimizer)


@functools.cache
def _install() -> None:
    wrap(torch.autograd, "backward", _backward)
    for module, scaler in _SCALERS.items():
        wrap_when_imported(module, scaler, "scale", _scale)
        wrap_when_imported(module, scaler, "update", _update)
    wrap(Optimizer, "add_param_group", _add_group)


def watch(listener: Listener) -> None:
    """Starts a new guard that reports to `listener`."""
    global guard
    _install()
    guard = Guard(listener)


def finish() -> None:
    """Stops the guard, and raises FloatingPointError if a pending tensor is not finite."""
    global guard
    last, guard = guard, None
    if last and _native.is_recording():
        last.check([])
