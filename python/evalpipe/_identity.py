"""Text that changes when a function's meaning does, so that runs know whose scores are comparable.

It covers the code, the constants that it captures, and the helpers that it calls in its own module.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import inspect
import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

SCALARS = (str, bytes, int, float, bool, type(None))


def identity(function: Any) -> str:
    parts = "\0".join(describe(function, set()))
    return hashlib.sha256(parts.encode(errors="backslashreplace")).hexdigest()


def bodies(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from bodies(constant)


def instructions(function: FunctionType) -> list[dis.Instruction]:
    return [step for code in bodies(function.__code__) for step in dis.get_instructions(code)]


def constant(value: Any) -> str | None:
    if isinstance(value, SCALARS):
        return repr(value)
    if isinstance(value, re.Pattern):
        return repr((value.pattern, value.flags))
    if isinstance(value, (tuple, frozenset)):
        items = [str(constant(item)) for item in value]
        return repr(items if isinstance(value, tuple) else sorted(items))
    return None


def code_of(function: FunctionType) -> str:
    """The source if there is any, since it stays the same under another version of Python."""
    if function.__name__ != "<lambda>":
        try:
            return inspect.getsource(function)
        except (OSError, SyntaxError):
            pass
    return repr([(step.opname, constant(step.argval)) for step in instructions(function)])


def describe(value: Any, seen: set[int]) -> Iterator[str]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, functools.partial):
        yield from describe(value.func, seen)
        yield repr([constant(value.args), *((key, constant(own)) for key, own in value.keywords.items())])
    elif inspect.ismethod(value):
        yield value.__name__
        yield from describe(value.__self__, seen)
    elif isinstance(value, FunctionType):
        yield from describe_function(value, seen)
    elif hasattr(value, "__wrapped__"):
        yield from describe(value.__wrapped__, seen)
    else:
        kind = value if inspect.isclass(value) else type(value)
        members = (member for base in kind.__mro__ for member in vars(base).values())
        methods = [own for own in members if isinstance(own, FunctionType)]
        methods = [own for own in methods if own.__module__ == kind.__module__]
        yield getattr(value, "__qualname__", kind.__qualname__)
        for method in methods:
            yield from describe(method, seen)
        changing = {name for own in methods if own.__name__ != "__init__" for name in assigned(own)}
        state = {} if value is kind else getattr(value, "__dict__", {})
        for name, own in state.items():
            if name not in changing and constant(own) is not None:
                yield f"{name}={constant(own)}"
            elif isinstance(own, FunctionType):
                yield from describe(own, seen)


def assigned(function: FunctionType) -> set[str]:
    """What it changes as it runs, such as a count of its calls, is no part of its meaning."""
    stores = ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL")
    return {step.argval for step in instructions(function) if step.opname in stores}


def describe_function(function: FunctionType, seen: set[int]) -> Iterator[str]:
    yield code_of(function)
    yield str(constant((*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())))
    names = [step.argval for step in instructions(function) if step.opname == "LOAD_GLOBAL"]
    captured = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            captured[name] = cell.cell_contents
        except ValueError:
            continue
    changing = assigned(function)
    for name, value in captured.items():
        if name not in changing and constant(value) is not None:
            yield f"{name}={constant(value)}"
        elif isinstance(value, FunctionType) and value.__module__ == function.__module__:
            yield from describe(value, seen)
