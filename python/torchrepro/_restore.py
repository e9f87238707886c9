"""Provides `torchrepro.restore`, which loads a rescue into a job's model and optimizer.

The module is loaded when that name is first used. It first checks everything and collects the
changes as functions, and only then makes the changes.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer

from . import _rescue_folder
from ._builds import TorchreproError
from ._model_names import is_sharded, local_part, plain_name, sharding_of, wrappers_and_model
from ._rescue_folder import Rescue, SavedFile

_Place = tuple[str, str]  # The stem of a file, and the name of a tensor in that file.


class _MismatchError(Exception):
    """A file of the rescue does not fit a model or an optimizer."""


def _examples(names: Iterable[str]) -> str:
    first, *others = sorted(names)
    return f"`{first}`" + (f" and {len(others)} more" if others else "")


def _match_names(wanted: list[str], saved: set[str]) -> dict[str, str]:
    """Maps a model's names to a file's. The model or the saved model may lie inside a wrapper."""
    if set(wanted) == saved:
        return {name: name for name in wanted}
    first = wanted[0] if wanted else ""
    found = []
    for name in saved:
        if name.endswith(f".{first}"):
            prefix = name.removesuffix(first)
            if {one for one in saved if one.startswith(prefix)} == {prefix + one for one in wanted}:
                found.append({one: prefix + one for one in wanted})
        elif first.endswith(f".{name}"):
            prefix = first.removesuffix(name)
            if {prefix + one for one in saved} == set(wanted):
                found.append({prefix + one: one for one in saved})
    if len(found) > 1:
        raise _MismatchError("the model matches several parts of the saved one. Pass the whole")
    if found:
        return found[0]
    if missing := set(wanted) - saved:
        raise _MismatchError(f"the rescue lacks {_examples(missing)}")
    raise _MismatchError(f"the model lacks {_examples(saved - set(wanted))}")


def _check_tensor(live: torch.Tensor, file: SavedFile, name: str) -> torch.Tensor:
    """Returns the saved tensor of this name, if it fits the job's tensor."""
    saved = file.tensor(name)
    if nn.parameter.is_lazy(live):
        return saved
    there = file.sharding(name) or str(list(saved.shape))
    here = sharding_of(live) or str(list(live.shape))
    if here != there or saved.shape != local_part(live).shape:
        raise _MismatchError(f"`{name}` is {there} in the rescue, but {here} here")
    return saved


def _copy(live: torch.Tensor, saved: torch.Tensor) -> torch.Tensor:
    local_part(live).copy_(saved)
    return live


def _place_state(value: Any, parameter: torch.Tensor, *, is_shard: bool = False) -> Any:
    """Copies a saved optimizer state to the parameter's device, in the parameter's layout."""
    if isinstance(value, dict):
        return {key: _place_state(item, parameter) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_place_state(item, parameter) for item in value)
    if not isinstance(value, torch.Tensor):
        return value
    if is_shard or (not is_sharded(parameter) and value.shape == parameter.shape):
        return _copy(torch.empty_like(parameter, dtype=value.dtype), value)
    return value.to(parameter.device, copy=True)


class _Plan:
    """The changes that restore one rank. No method changes the job's objects."""

    def __init__(self, rescue: Rescue, rank: int) -> None:
        self.changes: list[Callable[[], object]] = []
        self.notes: list[str] = []
        self._rescue, self._rank = rescue, rank
        self._places: dict[int, set[_Place]] = {}  # Where each tensor of the models is saved.

    def add_first_fit(
        self, stem: str, objects: list[Any], add: Callable[[Any, str, SavedFile], None]
    ) -> None:
        """Calls `add` for each object, with the first unused file that fits the object."""
        files = dict(self._rescue.open_numbered(stem, self._rank))
        for one in objects:
            problems = []
            for name, file in files.items():
                try:
                    add(one, name, file)
                except _MismatchError as problem:
                    problems.append(f"{file.path.name}: {problem}")
                else:
                    del files[name]
                    break
            else:
                reason = "; ".join(problems) or f"the rescue has no {stem} for it"
                if stem == "optimizer" and not problems:
                    reason += ". Leave the optimizer out to restore only the weights"
                raise TorchreproError(
                    f"cannot restore the {type(one).__name__} from {self._rescue.folder}: {reason}"
                )
        if objects:
            self.notes += [f"{file.path.name} was not asked for." for file in files.values()]

    def add_model(self, model: nn.Module, stem: str, file: SavedFile) -> None:
        model = wrappers_and_model(model)[-1]
        state = model.state_dict(keep_vars=True)
        values = file.details.get("values", {})
        inside_values = tuple(f"{name}." for name in values)
        saved = {name for name in file.names if not name.startswith(inside_values)} | set(values)
        names = _match_names([plain_name(key) for key in state], saved)
        changes: list[Callable[[], object]] = []
        places = []
        for key, live in state.items():
            name = names[plain_name(key)]
            if name in values:
                if values[name] != {"left_out": True}:
                    state[key] = file.decode(values[name])
                continue
            places.append((id(live), (stem, name)))
            tensor = _check_tensor(live, file, name)
            if is_sharded(live):
                changes.append(functools.partial(_copy, live, tensor))
            else:
                state[key] = tensor
        for identity, place in places:
            self._places.setdefault(identity, set()).add(place)
        self.changes += [*changes, functools.partial(model.load_state_dict, state)]

    def _place_of(
        self, parameter: torch.Tensor, places: list[_Place], index: int
    ) -> tuple[_Place, torch.Tensor | None]:
        """Returns where a group's parameter is saved, and its value if no given model holds it."""
        if id(parameter) not in self._places:
            stem, name = places[index]
            file = self._rescue.open(stem, self._rank)
            if file is None or any(places[index] in one for one in self._places.values()):
                raise _MismatchError("the optimizer's parameters are not those of the model")
            return places[index], _check_tensor(parameter, file, name)
        own = self._places[id(parameter)]
        if places[index] in own:
            return places[index], None
        if not (shared := own.intersection(places)):
            raise _MismatchError(f"`{min(own)[1]}` was not in this parameter group")
        return shared.pop(), None

    def add_optimizer(self, optimizer: Optimizer, _: str, file: SavedFile) -> None:
        while isinstance(
            getattr(optimizer, "optimizer", None), Optimizer
        ):  # A framework's wrapper.
            optimizer = optimizer.optimizer  # type: ignore[attr-defined]
        details = file.details
        if details["class"] not in (kind.__name__ for kind in type(optimizer).__mro__):
            raise _MismatchError(f"the saved optimizer is {details['class']}")
        here = [len(group["params"]) for group in optimizer.param_groups]
        there = [len(group["parameters"]) for group in details["groups"]]
        if here != there:
            raise _MismatchError(f"its groups had {there} parameters, but have {here} here")
        states = {tuple(place): state for place, state in details["states"]}
        others = file.decode(details["others"])
        changes: list[Callable[[], object]] = [
            optimizer.state.clear,
            functools.partial(optimizer.state.update, others),
        ]

        def set_options(group: dict[str, Any], options: dict[str, Any]) -> None:
            for key, value in options.items():
                if isinstance(value, torch.Tensor) and isinstance(group.get(key), torch.Tensor):
                    group[key].copy_(value)
                else:
                    group[key] = value.clone() if isinstance(value, torch.Tensor) else value

        def set_state(
            parameter: torch.Tensor, group: dict[str, Any], prefix: str, state: dict[str, Any]
        ) -> None:
            # As in `Optimizer.load_state_dict`, most optimizers count their steps on the host.
            counts_on_host = not (group.get("fused") or group.get("capturable"))
            optimizer.state[parameter] = {
                key: value.clone()
                if key == "step" and counts_on_host and isinstance(value, torch.Tensor)
                else _place_state(value, parameter, is_shard=bool(file.sharding(f"{prefix}.{key}")))
                for key, value in state.items()
            }

        for group, saved in zip(optimizer.param_groups, details["groups"], strict=True):
            changes.append(functools.partial(set_options, group, file.decode(saved["options"])))
            places = [(stem, name) for stem, name in saved["parameters"]]
            for index, parameter in enumerate(group["params"]):
                place, value = self._place_of(parameter, places, index)
                if value is not None:
                    changes.append(functools.partial(_copy, parameter, value))
                if place in states:
                    state = file.decode(states[place])
                    changes.append(
                        functools.partial(set_state, parameter, group, ".".join(place), state)
                    )
        self.changes += changes

    def add_scaler(self, scaler: Any) -> None:
        file = self._rescue.open("scaler", self._rank)
        if file and scaler is None:
            self.notes.append("The rescue also holds a GradScaler. Pass yours as `scaler`.")
        elif file:
            state = file.details | {name: file.tensor(name).item() for name in file.names}
            self.changes.append(functools.partial(scaler.load_state_dict, state))
        elif scaler is not None and scaler.is_enabled():
            self.notes.append("The rescue holds no GradScaler, so yours is unchanged.")

    def add_generators(self) -> None:
        file = self._rescue.open("random", self._rank)
        if file is None:
            self.notes.append("The rescue holds no random state for this rank.")
            return
        for name in file.names:
            device, state = torch.device(name), file.tensor(name).clone()
            if device.type == "cpu":
                self.changes.append(functools.partial(torch.set_rng_state, state))
            elif device.index < torch.cuda.device_count():
                self.changes.append(functools.partial(torch.cuda.set_rng_state, state, device))


def _as_list(value: Any, kind: type, parameter: str) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    for one in values:
        if not isinstance(one, kind):
            wanted = f"a {kind.__name__} or a list of them"
            raise TypeError(f"`{parameter}` must be {wanted}, not {type(one).__name__}")
    return values


def _check_ranks(rescue: Rescue, rank: int, world_size: int) -> None:
    if not rescue.is_per_rank:
        return
    if world_size != rescue.world_size:
        raise TorchreproError(
            f"cannot restore from {rescue.folder}: it holds the separate states of "
            f"{rescue.world_size} ranks, but this job has {world_size}"
        )
    if len(rescue.ranks) < world_size:  # Each machine of the job has written its own rescue.
        steps: list[int | None] = [None] * world_size
        own = rescue.finished_steps if rescue.serves(rank) else None
        torch.distributed.all_gather_object(steps, own)
        if None in steps or len(set(steps)) > 1:
            raise TorchreproError(
                f"cannot restore from {rescue.folder}: the ranks need rescues of one step, but "
                f"have those of the steps {steps}"
            )


def restore(
    path: str | os.PathLike[str],
    model: nn.Module | list[nn.Module],
    optimizer: Optimizer | list[Optimizer] | None = None,
    *,
    scaler: GradScaler | None = None,
) -> int:
    """Loads the weights and the optimizer's state that `torchrepro record` rescued.

    It prints on stderr which rescue it has loaded. With an optimizer it also restores torch's
    default random generators. The scheduler and the place in the data are the caller's to set from
    the result. In a distributed job, every rank must call it.

    Args:
        path: A rescue's folder, or a folder whose latest rescue is wanted.
        model: The model, with or without DDP's or `torch.compile`'s wrapper, or a list of models.
            Shard it before the call if the failed job had sharded it.
        optimizer: The optimizer, or a list of optimizers.
        scaler: The job's `GradScaler`.

    Returns:
        The number of training steps that had been finished.

    Raises:
        TorchreproError: If there is no rescue, or if it is damaged or does not fit. Nothing has
            been changed then.
        TypeError: If `model` or `optimizer` has the wrong type.

    Example:
        step = torchrepro.restore("torchrepro-out", model, optimizer)
    """
    models = _as_list(model, nn.Module, "model")
    optimizers = [] if optimizer is None else _as_list(optimizer, Optimizer, "optimizer")
    rank, world_size = 0, 1
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank, world_size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    rescue = _rescue_folder.find(Path(path), rank)
    _check_ranks(rescue, rank, world_size)
    plan = _Plan(rescue, rank)
    try:
        plan.add_first_fit("model", models, plan.add_model)
        plan.add_first_fit("optimizer", optimizers, plan.add_optimizer)
        if optimizers or scaler is not None:
            plan.add_scaler(scaler)
        if optimizers:
            plan.add_generators()
    except TorchreproError:
        raise
    except Exception as error:
        raise TorchreproError(f"cannot restore from {rescue.folder}: {error!r}") from error
    with torch.no_grad():
        for change in plan.changes:
            change()
    # The extension module is loaded only in a process that is or was recorded.
    if optimizers and (native := sys.modules.get(f"{__package__}._native")):
        native.note_restored_steps(rescue.finished_steps)
    if rank == 0:
        what = "weights and optimizer" if optimizers else "weights"
        steps = f"{rescue.finished_steps} finished step{'s' * (rescue.finished_steps != 1)}"
        lines = [f"restored the {what} of {steps} from {rescue.folder}"]
        for line in (*lines, *rescue.caveats, *plan.notes):
            shown = "".join(letter if letter.isprintable() else "?" for letter in line)
            print(f"torchrepro: {shown}", file=sys.stderr)
    return rescue.finished_steps
