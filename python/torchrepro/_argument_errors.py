"""Records the calls of composite ops that reject their arguments.

A composite op is made of other ops. It has no dispatcher hook and checks its arguments before any
hooked op runs, so its error would be missing from the trace. _common_hooks.py calls `watch`, which
patches torch's C bindings of these ops. A few checks are Python code in `torch.nn`, and their
arguments are read from the traceback after a failure.
"""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from . import _native

_Call = tuple[str, tuple[object, ...]]  # An op's name and its arguments.


def _by_name(op: str, names: str, *rest: object) -> Callable[[dict[str, Any]], _Call]:
    """Returns a function that makes a call of `op` from the named local variables and `rest`."""
    return lambda variables: (op, (*(variables[name] for name in names.split()), *rest))


def _recurrent(variables: dict[str, Any]) -> _Call:
    """Makes the op call of an LSTM, a GRU or an RNN from the local variables of its `forward`."""
    rnn = variables["self"]
    options = (rnn.bias, rnn.num_layers, rnn.dropout, rnn.training, rnn.bidirectional)
    tensors = (variables["input"], variables["hx"], rnn._flat_weights)
    return f"{rnn.mode.lower()}.input", (*tensors, *options, rnn.batch_first)


def _calls_by_code() -> dict[CodeType, Callable[[dict[str, Any]], _Call]]:
    """Maps each function that checks arguments in Python to a maker of the op call it guards."""
    norm = "input weight bias running_mean running_var {} momentum eps"
    calls: dict[Any, Callable[[dict[str, Any]], _Call]] = {
        F.batch_norm: _by_name("batch_norm", norm.format("training"), True),
        F.instance_norm: _by_name("instance_norm", norm.format("use_input_stats"), True),
        F.group_norm: _by_name("group_norm", "input num_groups weight bias eps"),
        F.binary_cross_entropy: _by_name(
            "binary_cross_entropy", "input target weight reduction_enum"
        ),
        F.binary_cross_entropy_with_logits: _by_name(
            "binary_cross_entropy_with_logits", "input target weight pos_weight reduction_enum"
        ),
        nn.LSTM.forward: _recurrent,
        nn.GRU.forward: _recurrent,
        nn.RNN.forward: _recurrent,
    }
    return {function.__code__: call for function, call in calls.items()}


def _lines_of(frames: list[tuple[FrameType, int]]) -> Iterator[tuple[str, str, int, str]]:
    """Yields the file, function, line and module path of each frame, the outermost first."""
    paths: dict[int, str] = {}
    for frame, line in frames:
        code, path = frame.f_code, ""
        if code is nn.Module._wrapped_call_impl.__code__:
            module = frame.f_locals["self"]
            if id(module) not in paths:
                paths = {
                    id(one): name
                    for name, one in module.named_modules(prefix=type(module).__name__)
                }
            path = paths[id(module)]
        yield code.co_filename, _native.function_name(code), line, path


def note_if_python_argument_error(error: BaseException) -> None:
    """Enters the op in the trace if one of torch's Python checks raised `error`.

    Call it only for the error that ends the recording, whose traceback still holds the arguments.
    """
    with contextlib.suppress(Exception):  # The error is then reported as a non-op error.
        frames = list(traceback.walk_tb(error.__traceback__))
        calls = _calls_by_code()
        for depth, (frame, _) in enumerate(frames):
            if frame.f_code in calls and not _native.raised_by_op(str(error).encode()):
                callers = list(traceback.walk_stack(frames[0][0]))[:0:-1]
                stack = list(_lines_of(callers + frames[: depth + 1]))
                _native.note_python_argument_error(
                    *calls[frame.f_code](frame.f_locals), str(error), stack
                )


def watch() -> None:
    """Patches torch's C bindings of composite ops, so that they report their argument errors."""
    core: Any = torch._C
    holders = [core._VariableFunctionsClass, core.TensorBase, core._nn, core._linalg, core._fft]
    functions = [one for holder in holders for one in vars(holder).values()]
    _native.listen_for_argument_errors([getattr(one, "__func__", one) for one in functions])
