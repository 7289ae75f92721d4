"""Serves a file's functions, or a class's methods, as an agent's tools. Standard library only.

The binary embeds this file and hands it to the worker. Tools that can hold state get a new copy
of their module for each try. Each call returns a snapshot of that state, from which any process
can go on with the try.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import inspect
import io
import os
import pickle
import re
import sqlite3
import sys
import threading
import types
import typing
from collections import abc
from typing import Any, Callable

Json = dict[str, Any]

# Parameters that evalpipe fills, and that the model never sees.
SUPPLIED = ("state", "row")
JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
CONSTANTS = (*JSON_TYPES, bytes, frozenset, re.Pattern, types.ModuleType, enum.Enum, os.PathLike)
SECTION = re.compile(r"(?m)^\s*(Args|Arguments|Parameters|Returns?|Raises|Examples?):?\s*$|^\s*:\w+")
# Tries that broke off are never closed.
MOST_OPEN_TRIES = 20_000
DEEPEST_SCHEMA = 8


def schema_of(hint: Any, depth: int = 0) -> Json:
    """The JSON Schema for a type annotation. An unknown type takes any value."""
    origin, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if depth > DEEPEST_SCHEMA:
        return {}
    if origin is typing.Annotated:
        notes = [note for note in inner[1:] if isinstance(note, str)]
        return {**schema_of(inner[0], depth), **({"description": notes[0]} if notes else {})}
    if origin is typing.Union or origin is getattr(types, "UnionType", typing.Union):
        choices = [schema_of(choice, depth) for choice in inner if choice is not type(None)]
        return choices[0] if len(choices) == 1 else {"anyOf": choices}
    if origin is typing.Literal:
        return {**schema_of(type(inner[0])), "enum": list(inner)}
    if not inspect.isclass(origin):
        return {}
    if issubclass(origin, enum.Enum):
        values = [member.value for member in origin]
        return {**schema_of(type(values[0])), "enum": values}
    if origin in JSON_TYPES:
        return {"type": JSON_TYPES[origin]}
    if hasattr(origin, "model_fields") or hasattr(origin, "__total__") or dataclasses.is_dataclass(origin):
        hints = typing.get_type_hints(origin, include_extras=True)
        names = getattr(origin, "model_fields", hints)
        return {"type": "object", "properties": {name: schema_of(hints[name], depth + 1) for name in names}}
    if issubclass(origin, abc.Mapping):
        return {"type": "object"}
    if issubclass(origin, abc.Iterable):
        return {"type": "array", "items": schema_of(inner[0], depth + 1) if inner else {}}
    return {}


def converted(value: Any, hint: Any) -> Any:
    """The model's argument as the enum, dataclass or pydantic model that the tool asks for."""
    origin, inner = typing.get_origin(hint), [one for one in typing.get_args(hint) if one is not type(None)]
    if value is None:
        return None
    if origin is list and inner and isinstance(value, list):
        return [converted(item, inner[0]) for item in value]
    if origin is typing.Annotated or (type(None) in typing.get_args(hint) and len(inner) == 1):
        return converted(value, inner[0])
    if origin is not None or not inspect.isclass(hint):
        return value
    if issubclass(hint, enum.Enum):
        return hint(value)
    if hasattr(hint, "model_validate"):
        return hint.model_validate(value)
    return hint(**value) if dataclasses.is_dataclass(hint) else value


def parameter_help(docstring: str, name: str) -> str | None:
    """What a docstring says of a parameter, in Google's, Sphinx's or NumPy's style."""
    patterns = (
        rf":param (?:\S+ )?{name}:(.+)",
        rf"(?m)^{name} : .*\n\s+(.+)",
        rf"(?m)^\s*{name}(?: \(.*?\))?:(.+)",
    )
    found = next(filter(None, (re.search(pattern, docstring) for pattern in patterns)), None)
    return found[1].strip() if found else None


def hints_of(function: Callable[..., Any]) -> Json:
    try:
        return typing.get_type_hints(function, include_extras=True)
    except (NameError, TypeError):  # A type that exists only for a type checker.
        return {}


def definition(name: str, function: Callable[..., Any]) -> Json:
    docstring, hints = inspect.getdoc(function) or "", hints_of(function)
    properties, required = {}, []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in SUPPLIED or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        has_default = parameter.default is not parameter.empty
        of_default = type(parameter.default) if has_default and parameter.default is not None else None
        schema = schema_of(hints.get(parameter.name, of_default))
        described = parameter_help(docstring, parameter.name)
        properties[parameter.name] = {**({"description": described} if described else {}), **schema}
        if not has_default:
            required.append(parameter.name)
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": SECTION.split(docstring)[0].strip(), "parameters": parameters}


def is_code(value: Any) -> bool:
    return inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)


def is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    is_typing = type(value).__module__ in ("typing", "__future__")
    return isinstance(value, CONSTANTS) or is_code(value) or is_typing


def restored_database(script: str) -> sqlite3.Connection:
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.executescript(script)
    return database


class Session:
    """One try's copy of the tools."""

    def __init__(self, code: types.CodeType, class_name: str, state: Any) -> None:
        self.module = types.ModuleType(os.path.basename(code.co_filename)[:-3])
        self.module.__file__ = code.co_filename
        # Dataclasses look their module up by its name.
        sys.modules.setdefault(self.module.__name__, self.module)
        exec(code, vars(self.module))
        if class_name and not inspect.isclass(getattr(self.module, class_name, None)):
            raise ValueError(f"it has no class `{class_name}`. For its functions, give the file alone")
        self.owner = getattr(self.module, class_name)() if class_name else self.module
        self.supplied = {"state": state}
        self.calls = 0

    def tools(self) -> dict[str, Callable[..., Any]]:
        holder = self.module if self.owner is self.module else type(self.owner)
        listed = getattr(holder, "__all__", None)
        tools = {}
        for name in listed or (vars(holder) if holder is self.module else dir(holder)):
            if name.startswith("_") or isinstance(getattr(holder, name), property):
                continue
            found = getattr(self.owner, name)
            # LangChain's @tool keeps the function under one of these.
            function = getattr(found, "func", None) or getattr(found, "coroutine", None) or found
            is_function = inspect.isfunction(inspect.unwrap(function)) or inspect.ismethod(function)
            if is_function and (
                listed or inspect.ismethod(function) or function.__module__ == self.module.__name__
            ):
                tools[name] = function
        return tools

    def scopes(self) -> list[Json]:
        return [self.supplied, vars(self.module), *([] if self.owner is self.module else [vars(self.owner)])]

    def values(self) -> dict[tuple[int, str], Any]:
        """All that its tools can change, by scope and name."""
        return {
            (number, name): value
            for number, scope in enumerate(self.scopes())
            for name, value in list(scope.items())
            if not name.startswith("__") and not is_code(value)
        }

    def dump(self, value: Any) -> bytes | None:
        """`None` for what cannot be saved, such as a client or a lock."""
        module = self.module

        class Pickler(pickle.Pickler):
            def persistent_id(self, obj: Any) -> Any:
                if isinstance(obj, sqlite3.Connection):
                    in_memory = not obj.execute("PRAGMA database_list").fetchone()[2]
                    return ("database", "\n".join(obj.iterdump())) if in_memory else None
                name = obj.__name__ if inspect.isclass(obj) or inspect.isfunction(obj) else None
                return ("name", name) if name and vars(module).get(name) is obj else None

        buffer = io.BytesIO()
        try:
            Pickler(buffer, protocol=4).dump(value)
        except Exception:
            return None
        return buffer.getvalue()

    def snapshot(self, fresh: dict[tuple[int, str], bytes | None]) -> str:
        """What differs from a new copy. Its texts stay readable, so that secrets in it can be sealed."""
        changed, lost = {}, []
        for key, value in self.values().items():
            dumped = self.dump(value)
            if dumped is None and (
                isinstance(value, abc.Collection) or type(value).__module__ == self.module.__name__
            ):
                lost.append(key[1])
            elif dumped is not None and (key[0] == 0 or dumped != fresh.get(key)):
                changed[key] = value
        return (self.dump((changed, lost)) or b"").decode("latin-1")

    def restore(self, snapshot: str) -> None:
        module = self.module

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, pid: Any) -> Any:
                kind, content = pid
                return restored_database(content) if kind == "database" else vars(module)[content]

        changed, lost = Unpickler(io.BytesIO(snapshot.encode("latin-1"))).load()
        if lost:
            raise RuntimeError(f"this try cannot go on, since `{lost[0]}` could not be saved with pickle")
        for (number, name), value in changed.items():
            self.scopes()[number][name] = value

    def final_state(self) -> Any:
        takes_state = any("state" in inspect.signature(tool).parameters for tool in self.tools().values())
        scope = self.supplied if takes_state else vars(self.owner)
        for name in ("state", "STATE"):
            if name in scope:
                return scope[name]
        plain = (dict, list, set, tuple, *JSON_TYPES)
        return {
            name: value
            for name, value in scope.items()
            if not name.startswith("_")
            and not callable(value)
            and (isinstance(value, plain) or type(value).__module__ == self.module.__name__)
        }


class Toolbox:
    """What the worker calls. A request without a `tool` ends its try, and gets the final state."""

    def __init__(self, target: str) -> None:
        source, self.class_name = (target, "") if target.lower().endswith(".py") else target.rsplit(":", 1)
        self.file = os.path.abspath(source)
        sys.path.insert(0, os.path.dirname(self.file))
        with open(self.file, "rb") as text:
            tree = ast.parse(text.read(), self.file)
        self.code = compile(tree, self.file, "exec", dont_inherit=True)
        self.first = Session(self.code, self.class_name, {})
        tools = self.first.tools()
        if not tools:
            raise ValueError("it has no public functions to serve as tools")
        self.definitions = [definition(name, tool) for name, tool in tools.items()]
        parameters = {name for tool in tools.values() for name in inspect.signature(tool).parameters}
        self.takes = [name for name in SUPPLIED if name in parameters]
        self.fresh = {key: self.first.dump(value) for key, value in self.first.values().items()}
        self.is_stateful = (
            "state" in parameters
            or any(isinstance(node, (ast.Global, ast.ClassDef)) for node in ast.walk(tree))
            or any(not is_constant(value) for key, value in self.first.values().items() if key[0] > 0)
        )
        self.sessions: dict[str, Session] = {}
        self.lock = threading.Lock()

    def greeting(self) -> Json:
        about = {"definitions": self.definitions, "is_stateful": self.is_stateful, "takes": self.takes}
        return {"reads": ["call"], "toolbox": about}

    def session(self, call: Json) -> Session:
        if not self.is_stateful:
            return self.first
        with self.lock:
            session = self.sessions.pop(call["try"], None)
        if session is None or session.calls != call["calls"]:
            session = Session(self.code, self.class_name, call["state"])
            if call["snapshot"]:
                session.restore(call["snapshot"])
            session.calls = call["calls"]
        return session

    def answer(self, call: Json, session: Session, outcome: Json) -> Json:
        if not self.is_stateful:
            return outcome
        session.calls += 1
        outcome["snapshot"] = session.snapshot(self.fresh)
        with self.lock:
            self.sessions[call["try"]] = session
            if len(self.sessions) > MOST_OPEN_TRIES:
                del self.sessions[next(iter(self.sessions))]
        return outcome

    def __call__(self, request: Json) -> Any:
        call = request["call"]
        session = self.session(call)
        if call["tool"] is None:
            return {"state": session.final_state()}
        tool = session.tools()[call["tool"]]
        try:
            hints, parameters = hints_of(tool), inspect.signature(tool).parameters
            arguments = {name: converted(value, hints.get(name)) for name, value in call["arguments"].items()}
            supplied = {**session.supplied, "row": call["row"]}
            result = tool(
                **{**arguments, **{name: supplied[name] for name in SUPPLIED if name in parameters}}
            )
        except Exception as error:
            return self.answer(call, session, failure(error))
        if inspect.isawaitable(result):
            return self.answer_later(call, session, result)
        return self.answer(call, session, {"value": list(result) if inspect.isgenerator(result) else result})

    async def answer_later(self, call: Json, session: Session, result: abc.Awaitable[Any]) -> Json:
        try:
            outcome = {"value": await result}
        except Exception as error:
            outcome = failure(error)
        return self.answer(call, session, outcome)


def failure(error: Exception) -> Json:
    return {"raised": f"{type(error).__name__}: {error}"}
