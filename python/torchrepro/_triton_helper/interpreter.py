"""Adapts Triton's interpreter, so that it runs one program at a time under an observer.

All use of Triton's private interfaces is in this module. Importing it patches Triton for good.
"""

import dataclasses
import functools
import linecache
import math
import sys
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any, Protocol

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter as base

Array = Any
_FILE_PREFIX = "<triton kernel "
_builder = base.interpreter_builder
_memory = base._interpreter

# The names that Triton's signatures give to torch's dtypes.
_TYPE_NAMES = {"bool": "u1", "bfloat16": "bf16", "float8_e5m2": "fp8e5", "float8_e4m3fn": "fp8e4nv"}
_TYPE_NAMES |= {f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)}
_TYPE_NAMES |= {
    f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}

# The interpreter lacks NVIDIA's library of functions. These are the ones that kernels often call.
_LIBDEVICE: dict[str, Callable[..., Array]] = {
    name: getattr(np, name)
    for name in [
        "tanh",
        "exp",
        "exp2",
        "expm1",
        "log",
        "log2",
        "log1p",
        "sqrt",
        "sin",
        "cos",
        "floor",
        "ceil",
        "rint",
        "abs",
    ]
} | {"pow": np.power, "rsqrt": lambda x: x**-0.5, "erf": np.vectorize(math.erf)}


class Observer(Protocol):
    def translate(self, kind: str, pointers: Array, mask: Array, size: int) -> tuple[Array, Array]:
        """Returns the host's addresses for an access, and a mask of the lanes that may go ahead."""

    def loaded(self, pointers: Array, mask: Array, values: Array) -> Array:
        """Returns the values that a load gives to the kernel."""

    def advanced(self, pointers: Array, elements: Array, size: int) -> Array:
        """Returns the pointers after adding some elements of `size` bytes."""

    def overflowed(self, left: int, operator: str, right: int) -> None:
        """Hears of an operation on 32-bit integers whose result does not fit."""


_observer: Observer


def kernel_line(frame: FrameType | None = None) -> int:
    """Returns the line of the kernel's module that is running."""
    frame = frame or sys._getframe()
    while frame is not None and not frame.f_code.co_filename.startswith(_FILE_PREFIX):
        frame = frame.f_back
    return frame.f_lineno if frame is not None else 0


def stored_dtype(name: str) -> Any:
    """Returns the NumPy dtype in which the elements of a torch dtype lie in memory."""
    return np.dtype("uint16" if name == "bfloat16" else "uint8" if "float8" in name else name)


def widen(bits: Array) -> Array:
    """Converts the bits of bfloat16 values to float32, in which the interpreter computes."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def narrow(values: Array) -> Array:
    bits = np.asarray(values, np.float32).view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def _load(pointers: Any, mask: Any, other: Any, *_: object) -> Any:
    kind = pointers.get_element_ty()
    stored = _stored_np_dtype(kind)
    addresses, allowed = _observer.translate("read", pointers.data, mask.data, stored.itemsize)
    values = _memory.load(addresses, allowed, np.zeros(addresses.shape, stored), stored)
    values = _observer.loaded(pointers.data, allowed, widen(values) if kind.is_bf16() else values)
    if other is not None:
        values = np.where(mask.data, values, other.data.astype(values.dtype))
    return base.TensorHandle(values, kind)


def _store(pointers: Any, value: Any, mask: Any, *_: object) -> None:
    kind = pointers.get_element_ty()
    values = narrow(value.data) if kind.is_bf16() else value.data.astype(_stored_np_dtype(kind))
    addresses, allowed = _observer.translate("write", pointers.data, mask.data, values.itemsize)
    _memory.store(addresses, np.broadcast_to(values, addresses.shape).copy(), allowed)


def _update(operation: Any, pointers: Array, values: Array, mask: Array, order: Any) -> Array:
    addresses, allowed = _observer.translate("update", pointers, mask, values.itemsize)
    return _memory.atomic_rmw(operation, addresses, values, allowed, order)


def _update_any_dtype(operation: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
    if not pointers.get_element_ty().is_bf16():
        return _update_of_builder(operation, pointers, value, mask, *rest)
    before = _load(pointers, mask, None)  # The only atomic operation on bfloat16 is the sum.
    _store(pointers, base.TensorHandle(before.data + value.data, value.dtype), mask)
    return before


def _exchange(pointers: Array, expected: Array, values: Array, order: Any) -> Array:
    everywhere = np.ones(pointers.shape, bool)
    addresses, allowed = _observer.translate("update", pointers, everywhere, values.itemsize)
    return _memory.atomic_cas(addresses, expected, values, order) if allowed.all() else expected


def _add_to_pointer(pointers: Any, offsets: Any) -> Any:
    size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
    return base.TensorHandle(_observer.advanced(pointers.data, offsets.data, size), pointers.dtype)


def _checked(operator: str, operation: Any) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> Any:
        result = _builder.binary_op(left, right, operation)
        if result.data.dtype == np.int32:
            wrong = operation(left.data.astype(np.int64), right.data) != result.data
            if wrong.any():
                one, other = (np.broadcast_to(x.data, wrong.shape)[wrong][0] for x in (left, right))
                _observer.overflowed(int(one), operator, int(other))
        return result

    return apply


def _cast(source: Any, target: Any, *_: object) -> Any:
    values = source.data.astype(base._get_np_dtype(target))
    return base.TensorHandle(
        widen(narrow(values)) if target.scalar.is_bf16() else values, target.scalar
    )


def _library_function(function: Callable[..., Array]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        first, *others = (base.interpreter_semantic.to_tensor(one) for one in arguments)
        values = function(first.handle.data, *(one.handle.data for one in others))
        return tl.tensor(
            base.TensorHandle(values.astype(first.handle.data.dtype), first.dtype), first.type
        )

    return call


_stored_np_dtype = base._get_np_dtype
_update_of_builder = _builder.create_atomic_rmw


def _install() -> None:
    # Triton patches its language again at each call of a helper, which takes most of a run's time.
    base._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    base.InterpretedFunction.__call__ = lambda self, *args, **kwargs: self.rewrite()(
        *args, **kwargs
    )
    tl.tensor.__index__ = lambda self: int(self.handle.data.item())
    base._get_np_dtype = lambda kind: _stored_np_dtype(
        tl.float32 if kind.scalar.is_bf16() else kind.scalar
    )
    is_valid_size = base._validate_np_data_size
    base._validate_np_data_size = lambda data, kind: (
        kind is tl.bfloat16 or is_valid_size(data, kind)
    )
    base._interpreter = SimpleNamespace(atomic_rmw=_update, atomic_cas=_exchange)
    to_other_float = _builder.create_fp_to_fp
    vars(_builder).update(
        create_masked_load=_load,
        create_masked_store=_store,
        create_atomic_rmw=_update_any_dtype,
        create_addptr=_add_to_pointer,
        create_add=_checked("+", np.add),
        create_sub=_checked("-", np.subtract),
        create_mul=_checked("*", np.multiply),
        create_shl=_checked("<<", np.left_shift),
        create_fabs=lambda value: _builder.unary_op(value, np.abs),
        create_fp_to_fp=lambda source, target, mode: (
            to_other_float if source.dtype.is_fp8() or target.scalar.is_fp8() else _cast
        )(source, target, mode),
        create_assume=lambda condition: None,
        cast_impl=_cast,
        get_bf16=lambda value: base.TensorHandle(np.array([value], np.float32), tl.bfloat16),
    )
    for name, function in _LIBDEVICE.items():
        setattr(libdevice, name, _library_function(function))
    np.seterr(all="ignore")


_install()


@functools.cache
def load_module(source: str) -> dict[str, Any]:
    """Runs a kernel's module, and returns its names."""
    file = f"{_FILE_PREFIX}{len(linecache.cache)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names: dict[str, Any] = {"__name__": "kernel"}
    exec(compile(source, file, "exec"), names)
    return names


def _scalar(value: object, name: str) -> Any:
    kind = tl.str_to_ty(name, None)
    return tl.tensor(base.TensorHandle(np.array([value], base._get_np_dtype(kind)), kind), kind)


def pointer(address: int, dtype: str) -> Any:
    return _scalar(address, "*" + _TYPE_NAMES[dtype])


def as_argument(kernel: Any, index: int, value: Any) -> Any:
    """Gives a constant the type that it has in the compiled kernel."""
    annotation = str(kernel.fn.__annotations__.get(kernel.arg_names[index], ""))
    if "constexpr" in annotation or isinstance(value, tl.constexpr):
        return tl.constexpr(getattr(value, "value", value))
    if isinstance(value, bool | float):
        return _scalar(value, "u1" if isinstance(value, bool) else "fp32")
    if isinstance(value, int):
        return _scalar(
            value, "i32" if -(2**31) <= value < 2**31 and "int64" not in annotation else "i64"
        )
    return base._implicit_cvt(value)


def run_program(
    kernel: Any,
    arguments: list[Any],
    grid: list[int],
    program: tuple[int, ...],
    observer: Observer,
    checks_asserts: bool,
) -> None:
    """Runs one program of the grid. A failed `tl.device_assert` raises AssertionError."""
    global _observer
    _observer = observer
    _builder.options = dataclasses.replace(
        _builder.options, debug=checks_asserts, sanitize_overflow=False
    )
    _builder.set_grid_dim(*grid)
    _builder.set_grid_idx(*program)
    kernel.rewrite()(*arguments)
