"""Finds the arguments that a Triton kernel only reads, by analyzing the kernel's source.

_triton_source.py calls `parameters_of` for each kernel. A pointer is followed through assignments
and arithmetic. It is read-only if it reaches no calls except those in _READS and _RETURNS_POINTER,
and helper kernels that only read it too. In any unclear case it counts as written.
"""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any

# These functions only read through a pointer, and their results hold no pointer.
_READS = {"load", "load_tensor_descriptor", "static_assert", "device_assert", "device_print"}
# These functions return the pointer that they are given, perhaps with another type or shape.
_RETURNS_POINTER = {"advance", "make_block_ptr", "make_tensor_descriptor", "multiple_of", "where"}
_RETURNS_POINTER |= {"max_contiguous", "broadcast_to", "expand_dims", "reshape", "to", "cast"}
# These constructs can bind a pointer to a name without an assignment that the analysis sees.
_NOT_FOLLOWED = (ast.With, ast.Lambda, ast.comprehension, ast.NamedExpr, ast.FunctionDef)


def _called_name(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else ""


def _assignments(nodes: list[ast.AST]) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Yields the target and the value of each assignment and `for` loop."""
    for node in nodes:
        if isinstance(node, ast.Assign):
            yield from ((target, node.value) for target in node.targets)
        elif isinstance(node, ast.AugAssign | ast.AnnAssign) and node.value:
            yield node.target, node.value
        elif isinstance(node, ast.For):
            yield node.target, node.iter


class _Pointer:
    """One parameter of a kernel, and the variables that may point into the same tensor."""

    def __init__(self, parameter: str, nodes: list[ast.AST], scope: dict[str, Any]) -> None:
        self.nodes, self.scope = nodes, scope
        self.names: set[str] = set()
        found = {parameter}
        while not found <= self.names:
            self.names |= found
            targets = [target for target, value in _assignments(nodes) if self.is_in(value)]
            parts = (part for target in targets for part in ast.walk(target))
            found = {part.id for part in parts if isinstance(part, ast.Name)}

    def is_in(self, node: ast.AST) -> bool:
        """Returns whether the value of the expression may be this pointer."""
        if isinstance(node, ast.Name):
            return node.id in self.names
        if isinstance(node, ast.Call) and self.is_only_read_by(node):
            return False
        if isinstance(node, ast.Attribute) and node.attr in ("dtype", "type", "shape"):
            return False
        return any(self.is_in(child) for child in ast.iter_child_nodes(node))

    def is_only_read_by(self, call: ast.Call) -> bool:
        """Returns whether the call is in _READS, or is a helper that only reads the pointer."""
        helper = getattr(self.scope.get(getattr(call.func, "id", "")), "fn", None)
        if not inspect.isfunction(helper) or any(isinstance(one, ast.Starred) for one in call.args):
            return _called_name(call) in _READS
        names, only_read = parameters_of(helper)
        given = [*zip_longest(names, call.args), *((one.arg, one.value) for one in call.keywords)]
        return all(name in only_read or not (value and self.is_in(value)) for name, value in given)

    def is_only_read(self) -> bool:
        """Returns whether the kernel neither writes through the pointer nor returns it."""
        calls = [one for one in self.nodes if isinstance(one, ast.Call)]
        exits: list[ast.AST] = [one for one in calls if _called_name(one) not in _RETURNS_POINTER]
        exits += [one for one in self.nodes if isinstance(one, ast.Return)]
        return not any(self.is_in(one) for one in exits)


@functools.lru_cache(maxsize=4096)
def parameters_of(kernel: Callable[..., object]) -> tuple[list[str], set[str]]:
    """Returns the kernel's parameter names in order, and the set of those that it only reads."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(kernel))).body[0]
        if not isinstance(definition, ast.FunctionDef) or definition.args.vararg:
            return [], set()
        names = [one.arg for one in (*definition.args.posonlyargs, *definition.args.args)]
        nodes = [node for statement in definition.body for node in ast.walk(statement)]
        if any(isinstance(node, _NOT_FOLLOWED) for node in nodes):
            return names, set()
        scope = kernel.__globals__
        return names, {name for name in names if _Pointer(name, nodes, scope).is_only_read()}
    except (OSError, SyntaxError, TypeError, IndexError, RecursionError):
        return [], set()  # The source cannot be read, or the helper kernels are recursive.
