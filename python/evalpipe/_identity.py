"""Text that changes when a function's meaning does, so that runs know whose scores are comparable.

It covers the code, the plain values that it captures, and the helpers that it calls in its own module.
`evaluate` takes a `version` for anything else.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

SCALARS = (str, bytes, int, float, bool, type(None))
METHODS = [
    "append",
    "appendleft",
    "extend",
    "insert",
    "add",
    "update",
    "setdefault",
    "pop",
    "popitem",
    "remove",
    "discard",
    "clear",
]


def identity(function: Any, with_containers: bool = False) -> str:
    # A first walk finds the containers that the code plainly fills, such as a cache or a list of calls.
    walk = Walk(with_containers=False)
    parts = list(walk.describe(function))
    if with_containers:
        parts = list(Walk(with_containers=True, filled=walk.filled).describe(function))
    return hashlib.sha256("\0".join(parts).encode(errors="backslashreplace")).hexdigest()


def bodies(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from bodies(constant)


def constant(value: Any, with_containers: bool = False, within: tuple[int, ...] = ()) -> str | None:
    if isinstance(value, SCALARS):
        return repr(value)
    if isinstance(value, re.Pattern):
        return repr((value.pattern, value.flags))
    is_container = with_containers and isinstance(value, (list, set, dict)) and id(value) not in within
    if is_container or isinstance(value, (tuple, frozenset)):
        parts = value.items() if isinstance(value, dict) else value
        items = [str(constant(part, with_containers, (*within, id(value)))) for part in parts]
        return repr(sorted(items) if isinstance(value, (set, frozenset, dict)) else items)
    return None


def source_of(code: CodeType) -> tuple[str, list[ast.AST]]:
    """A function's text and syntax. Without source, as in `exec`, its compiled form stands in."""
    try:
        if code.co_name != "<lambda>":
            text = inspect.getsource(code)
            # A method is indented, and may hold a string that is not.
            return text, list(ast.walk(ast.parse(f"if 1:\n{text}" if text[:1].isspace() else text)))
        names = code.co_varnames[: code.co_argcount]
        nodes = [
            node
            for node in ast.walk(ast.parse(textwrap.dedent("".join(inspect.findsource(code)[0]))))
            if isinstance(node, ast.Lambda)
            and node.lineno == code.co_firstlineno
            and tuple(argument.arg for argument in node.args.args) == names
        ]
        if nodes:
            text = repr([*map(ast.unparse, nodes), code.co_names, [constant(c) for c in code.co_consts]])
            return text, [part for node in nodes for part in ast.walk(node)]
    except (OSError, SyntaxError):
        pass
    return repr(
        [(body.co_code, body.co_names, [*map(constant, body.co_consts)]) for body in bodies(code)]
    ), []


def name_of(node: ast.AST) -> str | None:
    """The last name in `name`, `self.name` or `name[key]`."""
    if isinstance(node, ast.Subscript):
        return name_of(node.value)
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)


def assigned(function: FunctionType) -> set[str]:
    """What it changes as it runs, such as a count of its calls, is no part of its meaning."""
    names = set()
    for node in source_of(function.__code__)[1]:
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            names.update(node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.add(node.attr)
    return names


def filled_by(function: FunctionType) -> set[str]:
    """The names in `name[key] = value` and `name.append(value)`."""
    holders = [
        node.value
        for node in source_of(function.__code__)[1]
        if (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
        or (isinstance(node, ast.Attribute) and node.attr in METHODS)
    ]
    return {name for name in map(name_of, holders) if name}


def globals_of(function: FunctionType) -> list[str]:
    names = [name for body in bodies(function.__code__) for name in body.co_names]
    nodes = source_of(function.__code__)[1]
    # The compiled names include attributes, which are no globals.
    variables = {node.id for node in nodes if isinstance(node, ast.Name)}
    return [name for name in names if name in variables or not nodes]


@dataclass
class Walk:
    with_containers: bool
    filled: set[str] = field(default_factory=set)
    seen: set[int] = field(default_factory=set)

    def plain(self, name: str, value: Any) -> str | None:
        return constant(value, self.with_containers and name not in self.filled)

    def describe(self, value: Any) -> Iterator[str]:
        if id(value) in self.seen:
            return
        self.seen.add(id(value))
        if isinstance(value, functools.partial):
            yield from self.describe(value.func)
            keywords = ((key, self.plain(key, own)) for key, own in value.keywords.items())
            yield repr([self.plain("", value.args), *keywords])
        elif inspect.ismethod(value):
            yield value.__name__
            yield from self.describe(value.__self__)
        elif isinstance(value, FunctionType):
            yield from self.describe_function(value)
        elif hasattr(value, "__wrapped__"):
            yield from self.describe(value.__wrapped__)
        else:
            kind = value if inspect.isclass(value) else type(value)
            members = (member for base in kind.__mro__ for member in vars(base).values())
            methods = [member for member in members if isinstance(member, FunctionType)]
            methods = [method for method in methods if method.__module__ == kind.__module__]
            yield getattr(value, "__qualname__", kind.__qualname__)
            for method in methods:
                yield from self.describe(method)
            changing = {name for own in methods if own.__name__ != "__init__" for name in assigned(own)}
            state = {} if value is kind else getattr(value, "__dict__", {})
            for name, own in state.items():
                if name not in changing and (text := self.plain(name, own)) is not None:
                    yield f"{name}={text}"
                elif isinstance(own, FunctionType):
                    yield from self.describe(own)

    def describe_function(self, function: FunctionType) -> Iterator[str]:
        yield source_of(function.__code__)[0]
        self.filled |= filled_by(function)
        positional = function.__defaults__ or ()
        parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
        defaults = [
            *zip(parameters[-len(positional) :], positional),
            *(function.__kwdefaults__ or {}).items(),
        ]
        yield repr([str(self.plain(name, own)) for name, own in defaults])
        names = globals_of(function)
        captured = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            try:
                captured[name] = cell.cell_contents
            except ValueError:
                continue
        changing = assigned(function)
        for name, value in captured.items():
            if name not in changing and (text := self.plain(name, value)) is not None:
                yield f"{name}={text}"
            elif isinstance(value, FunctionType) and value.__module__ == function.__module__:
                yield from self.describe(value)
