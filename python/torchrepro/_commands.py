"""Provides `torchrepro.replay`, `torchrepro.minimize` and the classes of their results.

The module is loaded when one of those names is first used. Each function runs a command of the
native program with `--json`, and turns the output into dataclasses. It does not import torch.
"""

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
    """Where and why a replay failed. It mirrors `failure` in `torchrepro replay --json`.

    A field is None if it is unknown or does not apply. docs/commands.md lists the keys of the
    dicts.

    Attributes:
        op: The name of the op or Triton kernel that failed, such as "aten::nll_loss_forward".
        phase: The part of the training step that failed. "input" means a DataLoader's error, or a
            NaN or an inf that was already in the batch or in an older tensor.
        step: The number of training steps that had finished before the op.
        rank: The process's rank in a distributed job.
        file: The file of the innermost frame outside installed packages. For a backward op, this is
            where its forward op was called.
        line: The line in that file.
        source: The text of the statement at that line.
        module: The path of the innermost `nn.Module` that was running.
        message: The error message.
        argument: The name of the op's argument that holds the bad value.
        value: The first bad element. It is None for a NaN or an inf.
        value_text: The first bad element as text, which can also spell a NaN or an inf.
        limit: The size that the value must stay below, such as the number of classes.
        position: The index of the first bad element in its tensor.
        bad_elements: The number of bad elements.
        samples: The dataset indices of the samples that hold the bad values.
        values: How well the replay knew the values that decided the failure: "exact", "approximate"
            or "unknown".
        stack: The op's call stack, the innermost frame first.
        origin: Where the bad value came from, and which ops changed it on its way.
        non_finite: The op that produced the first NaN or inf, and the ops that spread it.
        divergence: The first value that differs between the job's device and the CPU, if the CPU
            computes a valid value in place of the bad one.
        dataset: The class name of the dataset that `samples` and `suspects` index.
        field: Where the bad value is in the batch, such as 'batch["labels"]'.
        loader: The line that made the DataLoader.
        suspects: The dataset indices of the samples that explain a shape error, a dtype error or a
            DataLoader's error.
        descriptions: What the first five bad samples held when they were fetched again.
        inside: "compiled" or "cuda_graph", if the op ran as a part of such a graph.
        made: For an op that rejected its arguments, the op and the line that made each tensor.
        others: The other samples with the same defect, as far as the failed process found them in a
            few seconds.
        by_majority: True if the only evidence against the suspects is that they differ from most of
            the dataset.
        index: The op's position in `Capture.ops`.
        kernel: For a kernel that faulted, the evidence, the values of its arguments, and the access
            that went outside a tensor.
    """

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
    index: int | None = None
    kernel: dict[str, Any] | None = None


@dataclasses.dataclass(frozen=True)
class Loss:
    """One loss in the history that led up to a NaN or an inf.

    Attributes:
        step: The number of training steps that had finished before the loss.
        value: The loss, which may be NaN or infinite.
        learning_rate: The largest learning rate of the optimizer, or None if it is unknown.
        samples: The dataset indices of the batch's samples, or None.
        dataset: The class name of the dataset that `samples` index, or None.
        trained: True if a backward pass began at the loss, and False for an evaluation's loss.
        file: The file of the user's code that computed the loss, or None.
        line: The line in that file, or None.
    """

    step: int
    value: float
    learning_rate: float | None
    samples: list[int] | None
    dataset: str | None
    trained: bool
    file: str | None
    line: int | None


@dataclasses.dataclass(frozen=True)
class Replay:
    """The result of `replay`. It mirrors the output of `torchrepro replay --json`.

    docs/commands.md lists the keys of the dicts.

    Attributes:
        outcome: "failed" if the replay found a failure, "passed" if it found none, and
            "inconclusive" if it could not decide.
        failure: The `Failure` if the outcome is "failed", and otherwise None.
        reason: Why the outcome is "inconclusive", and otherwise None.
        reported: What the job died with (an error text, a signal name or an exit code), or None.
        ops_replayed: The number of ops that the replay ran.
        memory: The device and its largest live tensors if the job ran out of memory, or None.
        next: Advice on what to do next, or None if the evidence supports none.
        alarm: What was recorded about the NaN or inf that was noticed in the job, or None if there
            was none. It may be set even if `failure` is None.
        losses: The losses that led up to a NaN or an inf, the oldest first.
        replayed: False if `failure` was found while the job was recorded, and this replay has not
            repeated it.
        stopped: Where the job's device stopped, if a fault killed it, and otherwise None.
    """

    outcome: Literal["failed", "passed", "inconclusive"]
    failure: Failure | None
    reason: str | None
    reported: str | None
    ops_replayed: int
    memory: dict[str, Any] | None = None
    next: str | None = None
    alarm: dict[str, Any] | None = None
    losses: list[Loss] = dataclasses.field(default_factory=list, repr=False)
    replayed: bool = True
    stopped: dict[str, Any] | None = dataclasses.field(default=None, repr=False)


@dataclasses.dataclass(frozen=True)
class Minimized:
    """The result of `minimize`.

    Attributes:
        folder: The folder with repro.py, report.md, min.repro and, if the failure can be shown in
            C++, repro.cpp.
        script: The text of repro.py. It imports only torch, and Triton for a Triton kernel. It
            exits with a non-zero code for as long as the failure lasts.
        ops: The number of ops that are left.
        elements: The number of elements in all the inputs that are left.
        tries: The number of candidates that the search tried.
        stopped_early: True if the timeout or Ctrl-C ended the search, so that a smaller case may
            exist.
        script_confirmed: True if repro.py failed in the expected way in a fresh process.
        repair_passes: Whether the case passes with a valid value in place of the bad one. It is
            None if no value is to blame.
        real_values: The tensors that still hold values other than 0 and 1, which may come from the
            job's data. Check them before you share the files.
        compiled: True if the script needs `torch.compile` to fail.
        wrong_values: True if the case shows an op that returns wrong values, and not an error.
        holds_source: True if the script holds the source code of one of the job's Triton kernels.
    """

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
    holds_source: bool = False


def run(command: str, capture: AnyPath, **options: object) -> bytes:
    """Runs a command of the native program with `--json`, and returns its stdout.

    Each option becomes a flag. None and False are left out, and a list repeats the flag. Raises
    TorchreproError if the command gives no result.
    """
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


def from_json(kind: type[_Result], result: dict[str, Any]) -> _Result:
    """Makes a dataclass from the JSON keys that have the names of its fields."""
    return kind(**{name: result[name] for name in kind.__annotations__})


def losses_in(result: dict[str, Any]) -> list[Loss]:
    """Returns the result's losses. JSON has no NaN or inf, so those come from `value_text`."""
    return [
        from_json(Loss, loss | {"value": loss["value"] or float(loss["value_text"])})
        for loss in result["losses"]
    ]


def replay(
    capture: AnyPath,
    *,
    mode: Mode | None = None,
    no_cudnn: bool = False,
    recompute: bool = False,
    timeout: float | None = None,
    load: AnyPath | Sequence[AnyPath] = (),
    trust: bool = False,
) -> Replay:
    """Runs a capture again in another process, and explains how it fails.

    Args:
        capture: A `.repro` file, or a folder or an archive that holds captures.
        mode: Where the ops run. "cpu" needs no GPU and gives the CPU's clear error. "gpu" runs on
            the accelerator, where an error shows late and names no op. "blocking" runs there too,
            but waits and checks after each op. The default is "cpu", and also reports a fault that
            was found while recording in an op that passes on the CPU.
        no_cudnn: Turn cuDNN off, and run the recorded cuDNN ops as ordinary ops.
        recompute: Ignore the saved values that the replay can compute from the step's inputs.
        timeout: The seconds after which a replay ends as "inconclusive". The default is 3600.
        load: One or more shared libraries with custom ops or a device. A custom op runs only if its
            library is given here.
        trust: Run the source of the capture's Triton kernels. That source can do anything that you
            can, so set this only for a capture from someone you trust.

    Returns:
        A `Replay`. A failure of the recorded step is part of that result, and is not raised.

    Raises:
        TorchreproError: If the capture cannot be read, or if an option is invalid.
    """
    result = json.loads(
        run(
            "replay",
            capture,
            mode=mode,
            no_cudnn=no_cudnn,
            recompute=recompute,
            timeout=timeout,
            load=as_list(load),
            trust=trust,
        )
    )
    failure = from_json(Failure, result["failure"]) if result["failure"] else None
    return from_json(Replay, result | {"failure": failure, "losses": losses_in(result)})


def minimize(
    capture: AnyPath,
    folder: AnyPath | None = None,
    *,
    mode: Mode = "cpu",
    timeout: float | None = None,
    load: AnyPath | Sequence[AnyPath] = (),
    trust: bool = False,
) -> Minimized:
    """Shrinks a capture's failure to a few ops, and writes it as a script that needs only torch.

    Args:
        capture: A `.repro` file, or a folder or an archive that holds captures.
        folder: Where the files go. The default is NAME-min beside the capture. If the files would
            overwrite any but this capture's own unchanged results, they go into another folder,
            which `Minimized.folder` names.
        mode: The mode in which the capture fails, as for `replay`.
        timeout: The seconds after which the search ends with its best result so far. The default is
            600.
        load: One or more shared libraries with custom ops or a device, as for `replay`.
        trust: Run the source of the capture's Triton kernels, as for `replay`. A fault in such a
            kernel cannot be shrunk without it.

    Returns:
        A `Minimized`, which has the script and the folder.

    Raises:
        TorchreproError: If the capture cannot be read, if an option is invalid, or if the capture
            has no failure to shrink.
    """
    output = None if folder is None else os.path.abspath(folder)
    result = json.loads(
        run(
            "minimize",
            capture,
            output=output,
            mode=mode,
            timeout=timeout,
            load=as_list(load),
            trust=trust,
        )
    )
    if result["ops"] is None:
        raise TorchreproError(
            f"nothing to minimize: {result['replay']['reason'] or 'it does not fail in this mode'}"
        )
    written = Path(result["folder"])
    return from_json(
        Minimized, result | {"folder": written, "script": (written / "repro.py").read_text()}
    )
