"""`replay` and `minimize`, as functions."""

import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from . import _program
from ._builds import TorchreproError

AnyPath = str | os.PathLike[str]
Mode = Literal["cpu", "gpu", "blocking"]
_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True)
class Failure:
    """The `failure` of `torchrepro replay --json`. What is not known is None."""

    op: str | None
    phase: Literal["forward", "backward", "optimizer", "input"] | None
    step: int | None
    rank: int | None
    file: str | None
    line: int | None
    source: str | None
    module: str | None
    message: str
    argument: str | None
    value: float | None
    value_text: str | None
    limit: int | None
    position: list[int] | None
    bad_elements: int | None
    samples: list[int] | None
    values: Literal["exact", "approximate", "unknown"]
    stack: list[dict[str, Any]] | None = dataclasses.field(repr=False)
    origin: dict[str, Any] | None
    non_finite: dict[str, Any] | None
    divergence: dict[str, Any] | None = None
    dataset: str | None = None
    field: str | None = None
    loader: dict[str, Any] | None = None
    suspects: list[int] | None = None
    descriptions: list[dict[str, Any]] | None = None
    inside: Literal["compiled", "cuda_graph"] | None = None
    made: list[dict[str, Any]] | None = None
    others: dict[str, Any] | None = None
    by_majority: bool = False


@dataclasses.dataclass(frozen=True)
class Loss:
    """One of the losses that led up to a value that was not finite."""

    step: int
    value: float
    learning_rate: float | None
    samples: list[int] | None
    dataset: str | None
    trained: bool  # A backward pass began at it.
    file: str | None
    line: int | None


@dataclasses.dataclass(frozen=True)
class Replay:
    outcome: Literal["failed", "passed", "inconclusive"]
    failure: Failure | None
    reason: str | None
    reported: str | None
    ops_replayed: int
    memory: dict[str, Any] | None = None
    next: str | None = None
    alarm: dict[str, Any] | None = None
    losses: list[Loss] = dataclasses.field(default_factory=list, repr=False)


@dataclasses.dataclass(frozen=True)
class Minimized:
    folder: Path
    script: str
    ops: int
    elements: int
    tries: int
    stopped_early: bool
    script_confirmed: bool
    repair_passes: bool | None
    real_values: list[str]
    compiled: bool = False
    wrong_values: bool = False


def run(command: str, capture: AnyPath, **options: object) -> bytes:
    """What the command prints. An option that is None or False is left out, and a list repeats."""
    words = [command, "--json", os.path.abspath(capture)]
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        for one in value if isinstance(value, list) else [value]:
            if one is not None and one is not False:
                words += [flag] if one is True else [flag, str(one)]
    done = _program.run(words)
    if done.returncode not in (0, 1, 125) or not done.stdout:
        problem = done.stderr.decode(errors="replace").strip().removeprefix("torchrepro: ")
        raise TorchreproError(problem or f"`{command}` ended with exit code {done.returncode}")
    return done.stdout


def as_list(paths: AnyPath | Sequence[AnyPath]) -> list[AnyPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def from_json(kind: type[_Result], answer: dict[str, Any]) -> _Result:
    return kind(**{name: answer[name] for name in kind.__annotations__})


def losses_in(answer: dict[str, Any]) -> list[Loss]:
    return [
        from_json(Loss, loss | {"value": loss["value"] or float(loss["value_text"])})
        for loss in answer["losses"]
    ]


def replay(
    capture: AnyPath,
    *,
    mode: Mode = "cpu",
    no_cudnn: bool = False,
    recompute: bool = False,
    timeout: float | None = None,
    load: AnyPath | Sequence[AnyPath] = (),
) -> Replay:
    """Runs a capture again in another process, and says how it fails."""
    answer = json.loads(
        run(
            "replay",
            capture,
            mode=mode,
            no_cudnn=no_cudnn,
            recompute=recompute,
            timeout=timeout,
            load=as_list(load),
        )
    )
    failure = from_json(Failure, answer["failure"]) if answer["failure"] else None
    return from_json(Replay, answer | {"failure": failure, "losses": losses_in(answer)})


def minimize(
    capture: AnyPath,
    folder: AnyPath | None = None,
    *,
    mode: Mode = "cpu",
    timeout: float | None = None,
    load: AnyPath | Sequence[AnyPath] = (),
) -> Minimized:
    """Shrinks a capture's failure and writes its exports. Raises if there is no failure to keep."""
    output = None if folder is None else os.path.abspath(folder)
    answer = json.loads(
        run("minimize", capture, output=output, mode=mode, timeout=timeout, load=as_list(load))
    )
    if answer["ops"] is None:
        raise TorchreproError(
            f"nothing to minimize: {answer['replay']['reason'] or 'it does not fail in this mode'}"
        )
    written = Path(answer["folder"])
    return from_json(
        Minimized, answer | {"folder": written, "script": (written / "repro.py").read_text()}
    )
