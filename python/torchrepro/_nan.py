"""`--nan`: stops the job at the first loss, gradient or weight that is not finite."""

import functools
import weakref
from typing import Any

import torch
from torch.optim import Optimizer

from . import _native
from ._patching import Interception, Interceptor, wrap, wrap_when_imported

_MOST_DUE = 10_000  # For a loop that calls backward and never steps its optimizer.
_LOSS = "the loss"
_Named = list[tuple[str, torch.Tensor]]
_SCALERS = {
    "torch.amp.grad_scaler": "GradScaler",
    "torch.distributed.fsdp.sharded_grad_scaler": "ShardedGradScaler",
}


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    tensor = getattr(tensor, "_local_tensor", tensor)
    return tensor._values() if tensor.is_sparse else tensor


def _trained(optimizer: Optimizer) -> list[torch.Tensor]:
    return [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]


class Listener:
    """What a recording does about the guard's findings."""

    def on_alarm(self, alarm: BaseException) -> None:
        """The guard is about to raise this."""

    def on_healthy_step(self) -> None:
        """A step's gradients are finite."""


class Guard:
    """Looks once a step, before the optimizer, so that it waits once for a device."""

    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.due: _Named = []
        self.has_optimizer = False
        self.optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self.step_is_compiled = False  # No check can then be made just before the optimizer.

    def check(self, more: _Named, skipped: torch.Tensor | None = None) -> None:
        # A loss scaler decides what becomes of a loss, and may show itself only after backward.
        has_scaler = _native.has_loss_scaler()
        named = [one for one in self.due if not (has_scaler and one[0] == _LOSS)] + more
        tensors = [_plain(tensor) for _, tensor in named]
        if _native.in_graph_capture(tensors):
            return
        self.due = []
        index = _native.first_non_finite(tensors)
        if index is None and (more or not self.has_optimizer):
            _native.note_finite_step()
        if index is None and more:
            self.listener.on_healthy_step()
        if index is None or (skipped is not None and skipped.item()):
            return
        _native.note_nan_guard_stop(tensors, index, named[index][0])
        error = FloatingPointError(f"{named[index][0]} is not finite, so torchrepro stops the job")
        self.listener.on_alarm(error)
        raise error

    def after_backward(self, losses: object) -> None:
        _native.hold_window(True)
        if _native.has_loss_scaler():
            return
        for loss in losses if isinstance(losses, list | tuple) else [losses]:
            if not isinstance(loss, torch.Tensor) or _native.in_graph_capture([loss]):
                continue
            if loss.numel() == 1:
                self.due.append((_LOSS, loss.detach()))
        if self.step_is_compiled:
            gradients = [p.grad for one in self.optimizers for p in _trained(one)]
            self.check([("a gradient", one) for one in gradients if one is not None])
        elif not self.has_optimizer or len(self.due) > _MOST_DUE:
            self.check([])
            _native.hold_window(False)

    def before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        def check_gradients() -> None:
            gradients = [p.grad for p in _trained(optimizer) if p.grad is not None]
            # GradScaler calls a fused optimizer even for a step that is to be skipped.
            self.check(
                [("a gradient", one) for one in gradients], getattr(optimizer, "found_inf", None)
            )

        self.has_optimizer = True
        by_position = len(args) > 1 and callable(args[1])
        closure = args[1] if by_position else kwargs.get("closure")
        if closure is None:
            check_gradients()
            return None

        def check_after() -> Interception:
            loss, error = yield
            if error is None:
                check_gradients()
            return loss

        checked_closure = Interceptor(closure, check_after, always=True)
        if by_position:
            return (args[0], checked_closure, *args[2:]), kwargs
        return args, kwargs | {"closure": checked_closure}

    def after_step(self, optimizer: Optimizer) -> None:
        self.due += [("a weight", weight) for weight in _trained(optimizer)]
        # On a device they go with the next step's gradients, and the capture holds both steps.
        if all(tensor.is_cpu for _, tensor in self.due):
            self.check([])

    def after_compiled_step(self) -> None:
        """It cannot raise, so the weights go with the next check."""
        self.step_is_compiled = True
        self.due += [("a weight", p) for one in self.optimizers for p in _trained(one)]


guard: Guard | None = None


def _backward(tensors: object, *args: object, **kwargs: object) -> Interception:
    _, error = yield
    # Checkpointing calls it again from inside the backward pass.
    if guard and error is None and torch._C._current_graph_task_id() == -1:
        guard.after_backward(tensors)


def _scale(scaler: Any, *args: object, **kwargs: object) -> Interception:
    if scaler.is_enabled():
        _native.note_loss_scaler()
    scaled, _ = yield
    return scaled


def _update(*args: object, **kwargs: object) -> Interception:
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
    global guard
    _install()
    guard = Guard(listener)


def finish() -> None:
    """Stops watching. Raises if what was still to be checked is not finite."""
    global guard
    last, guard = guard, None
    if last and _native.is_recording():
        last.check([])
