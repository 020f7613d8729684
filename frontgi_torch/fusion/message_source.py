"""Reads the source of a ``message`` method, to tell whether its ``x_j`` need not be gathered.

That is so if ``x_j``, and whatever is made from it, is only added, subtracted, multiplied, activated,
asked for its shape, named and returned. The method can then run as it is on a stand-in, which takes
whichever branches its attributes and arguments choose. The stand-in puts its arithmetic off, so once that
has begun, the method may call nothing that could change an operand.
"""

import ast
import dis
import inspect
import textwrap
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple, NoReturn, Optional

_METADATA = ("shape", "dtype", "device")
_METHODS_OF_METADATA = ("size", "dim")
_PURE_METHODS = (
    *_METHODS_OF_METADATA, "view", "reshape", "unsqueeze", "squeeze", "flatten", "expand", "contiguous",
    "to", "float", "double", "t", "abs", "exp", "pow", "sqrt", "rsqrt", "relu", "sigmoid", "tanh", "clamp",
)  # fmt: skip


class Reading(NamedTuple):
    why: str = ""  # the end of a sentence about the message, if it cannot run on a stand-in
    name: str = ""  # "x", of x_j
    callees: tuple[tuple[str, ...], ...] = ()  # the dotted names that are called on the stand-in


class _Refusal(Exception):
    pass


def _dotted(node: ast.AST) -> Optional[tuple[str, ...]]:
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return owner and (*owner, node.attr)
    return (node.id,) if isinstance(node, ast.Name) else None


class _Reader:
    """Visits a function's parts in the order in which they run."""

    def __init__(self, name: str) -> None:
        self.name, self.derived = name, {f"{name}_j", f"{name}_i"}
        self.has_begun = False
        self.callees: list[tuple[str, ...]] = []

    def refuse(self, node: ast.AST, cause: str) -> NoReturn:
        raise _Refusal(f"{cause} in `{ast.unparse(node).splitlines()[0]}`")

    def statement(self, node: ast.stmt) -> None:
        if isinstance(node, ast.If):
            self.other(node.test)
            had_begun, ends = self.has_begun, []
            for branch in (node.body, node.orelse):
                self.has_begun = had_begun
                for part in branch:
                    self.statement(part)
                ends.append(self.has_begun and not (branch and isinstance(branch[-1], ast.Return)))
            self.has_begun = any(ends)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
            is_derived = self.value(node.value)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Name):
                    self.derived |= {target.id} if is_derived else set()
                elif is_derived or self.has_begun:
                    self.refuse(node, "stores something")
                else:
                    self.other(target)
        elif isinstance(node, ast.Return) and node.value is not None:
            self.value(node.value)
        elif not isinstance(node, (ast.Raise, ast.Pass)):
            inner = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
            is_open = self.has_begun or any(part.id in self.derived for part in inner)
            if is_open and not isinstance(node, ast.Assert):
                self.refuse(node, "may change a tensor in place")
            self.other(node)

    def other(self, node: ast.AST) -> None:
        """Something that must not be the stand-in."""
        if self.value(node):
            self.refuse(node, f"has no kernel for what is done to {self.name}_j")

    def value(self, node: ast.AST) -> bool:
        """Whether it may be the stand-in."""
        if isinstance(node, ast.Name):
            return node.id in self.derived
        if isinstance(node, ast.IfExp):
            self.other(node.test)
            return any([self.value(node.body), self.value(node.orelse)])
        if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Sub, ast.Mult)):
            return self.begins(any([self.value(node.left), self.value(node.right)]))
        if isinstance(node, ast.Attribute) and node.attr in _METADATA:
            self.value(node.value)
            return False
        if isinstance(node, ast.Call):
            return self.call(node)
        if any([self.value(part) for part in ast.iter_child_nodes(node)]):
            self.refuse(node, f"has no kernel for what is done to {self.name}_j")
        return False

    def begins(self, is_derived: bool) -> bool:
        self.has_begun |= is_derived
        return is_derived

    def call(self, node: ast.Call) -> bool:
        method = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        is_called_on = self.value(
            node.func.value if isinstance(node.func, ast.Attribute) else node.func
        )
        is_passed = any([self.value(argument) for argument in node.args])
        for keyword in node.keywords:
            self.other(keyword.value)
        if is_called_on and not is_passed and method in (*_METHODS_OF_METADATA, "relu"):
            return self.begins(method == "relu")
        if is_passed and not is_called_on and (callee := _dotted(node.func)):
            self.callees.append(callee)
            return self.begins(True)
        if is_called_on or is_passed:
            self.refuse(node, f"has no kernel for what is done to {self.name}_j")
        if self.has_begun and method not in _PURE_METHODS:
            self.refuse(node, f"makes a call after it has used {self.name}_j")
        return False


def _outline(code: CodeType) -> list[Any]:
    """What it reads, writes and computes, whichever scope it was compiled in."""
    kinds = ("LOAD_", "STORE_", "BINARY_", "INPLACE_")
    steps = [step for step in dis.get_instructions(code) if step.opname.startswith(kinds)]
    return [step.opname if step.arg is None else repr(step.argval) for step in steps]


def _definition(code: CodeType) -> ast.FunctionDef:
    try:
        source = inspect.getsource(code)
        tree = ast.parse(f"if True:\n{textwrap.indent(source, ' ')}")
        compiled = compile(tree, "<message>", "exec")
    except (OSError, SyntaxError) as error:
        raise _Refusal("has no source that can be read") from error
    twins = [part for part in compiled.co_consts if isinstance(part, CodeType)]
    definition = tree.body[0].body[0]  # type: ignore[attr-defined]
    if not isinstance(definition, ast.FunctionDef) or _outline(twins[-1]) != _outline(code):
        raise _Refusal("is not what its source file now says")
    return definition


@lru_cache(maxsize=512)
def read(code: CodeType) -> Reading:
    own, *arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] or [""]
    names = [
        name[:-2]
        for name in arguments
        if name.endswith("_j") and name[:-2] not in ("size", "edge_index")
    ]
    if not names:
        return Reading("takes nothing from the neighbours")
    reader = _Reader("x" if "x" in names else names[0])
    try:
        for statement in _definition(code).body:
            reader.statement(statement)
    except _Refusal as refusal:
        return Reading(str(refusal))
    if local := next((c for c in reader.callees if c[0] != own and c[0] in code.co_varnames), None):
        return Reading(f"calls {'.'.join(local)}, which is not known before it runs")
    return Reading("", reader.name, tuple(reader.callees))
