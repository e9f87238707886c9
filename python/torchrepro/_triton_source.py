"""Copies a Triton kernel, with the helpers and constants that it uses, into one Python module.

_kernel_launches.py calls `source_of` for each launch. The module imports only Triton, so that it
runs without the job. A name that cannot be copied is left out, and fails only where it is used.
"""

import ast
import functools
import inspect
import re
import textwrap
from types import ModuleType
from typing import Any

from . import _native, _triton_reads

_MOST_KERNELS = 4096
_Source = tuple[_native.TritonSource, dict[str, object]]
# The key is the kernel's Python function, because hashing a kernel parses its source.
_sources: dict[object, _Source] = {}


def _is_tritons(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in ("triton", "math")


def expression_of(value: Any) -> str:
    """Returns a Python expression for a constant, or "" for any other object."""
    kind = type(value)
    if kind is float:
        return repr(value) if value - value == 0 else f'float("{value}")'
    if value is None or kind in (bool, int, str):
        return ascii(value)
    if kind is tuple:
        items = [expression_of(item) for item in value]
        return f"({''.join(item + ', ' for item in items)})" if all(items) else ""
    if not _is_tritons(kind.__module__):
        return ""
    if kind.__name__ == "constexpr":
        held = expression_of(value.value)
        return held and f"tl.constexpr({held})"
    return f"tl.{value.codegen_name()}" if kind.__name__ == "dtype" else ""


def _outer_names(function: str, local_names: tuple[str, ...]) -> list[str]:
    """Returns the names that a function's text takes from outside, in its signature or its body."""

    def names_in(node: ast.AST) -> list[str]:
        return [one.id for one in ast.walk(node) if isinstance(one, ast.Name)]

    (definition,) = ast.parse(function).body
    assert isinstance(definition, ast.FunctionDef)
    in_body = [name for name in names_in(definition) if name not in local_names]
    return names_in(definition.args) + in_body


def _without_module(scope: dict[str, Any], path: re.Match[str]) -> str:
    """Turns `helpers.load_row` into a plain name in the scope, if `helpers` is the job's module."""
    name, *attributes = path[0].split(".")
    value = scope.get(name)
    while attributes and isinstance(value, ModuleType) and not _is_tritons(value.__name__):
        if attributes[0] not in vars(value):
            break
        name += "_" + attributes[0]
        value = scope[name] = vars(value)[attributes.pop(0)]
    return ".".join([name, *attributes])


class _Module:
    """The text of the module, which grows as the names that the kernel uses are looked up."""

    def __init__(self) -> None:
        self.head = ["import triton", "import triton.language as tl"]
        self.functions: list[tuple[str, str, int]] = []  # Each text, with its file and line.
        self.names = {"triton", "tl"}

    def add_name(self, name: str, value: Any) -> None:
        if name in self.names:
            return
        self.names.add(name)
        function = getattr(value, "fn", value) if _is_tritons(type(value).__module__) else value
        if isinstance(value, ModuleType):
            if _is_tritons(value.__name__):
                self.head.append(f"import {value.__name__} as {name}")
        elif expression := expression_of(value):
            self.head.append(f"{name} = {expression}")
        elif not inspect.isfunction(function):
            return
        elif _is_tritons(function.__module__):
            self.head.append(f"from {function.__module__} import {function.__name__} as {name}")
        elif function is not value:
            self.add_function(name, value)

    def add_function(self, name: str, kernel: Any) -> None:
        # Triton has kept the lines that it compiles, even if the file has been edited since.
        if hasattr(kernel, "raw_src"):
            lines, first_line = kernel.raw_src, kernel.starting_line_number
        else:
            lines, first_line = inspect.getsourcelines(kernel.fn)
        start = next(i for i, line in enumerate(lines) if re.match(r"\s*def ", line))
        text = re.sub(r"def \w+", f"def {name}", textwrap.dedent("".join(lines[start:])), count=1)
        scope = kernel.fn.__globals__ | dict(inspect.getclosurevars(kernel.fn).nonlocals)
        text = re.sub(r"(?<![\w.])\w+(\.\w+)+", functools.partial(_without_module, scope), text)
        for used in _outer_names(text, kernel.fn.__code__.co_varnames):
            if used in scope:
                self.add_name(used, scope[used])
        is_constant = type(kernel).__name__ == "ConstexprFunction"
        decorator = "constexpr_function" if is_constant else "jit"
        place = kernel.fn.__code__.co_filename, first_line + start
        self.functions.append((f"@triton.{decorator}\n{text.rstrip()}", *place))

    def finish(self) -> tuple[bytes, list[tuple[int, bytes, int]]]:
        """Returns the text, and for each function its line there and its original place."""
        text, parts = "\n".join(self.head), []
        for function, file, line in self.functions:
            text += "\n\n\n"
            parts.append((text.count("\n") + 2, file.encode(errors="replace"), line))
            text += function
        return (text + "\n").encode(errors="replace"), parts


def _read(kernel: Any) -> _Source:
    name = kernel.fn.__name__
    module = _Module()
    module.names.add(name)
    try:
        module.add_function(name, kernel)
        text, parts = module.finish()
    except (OSError, SyntaxError, ValueError, StopIteration):
        text, parts = b"", []
    _, only_read = _triton_reads.parameters_of(kernel.fn)
    parameters = inspect.signature(kernel.fn).parameters
    accesses = [(parameter, parameter not in only_read) for parameter in parameters]
    defaults: dict[str, object] = {one.name: one.default for one in parameters.values()}
    return _native.TritonSource(name, text, accesses, parts), defaults


def source_of(kernel: Any) -> _Source:
    """Returns the kernel's source for the recorder, and the default of each parameter in order."""
    if (source := _sources.get(kernel.fn)) is None:
        if len(_sources) == _MOST_KERNELS:
            _sources.clear()
        source = _sources[kernel.fn] = _read(kernel)
    return source
