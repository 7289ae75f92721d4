"""The arguments of `evaluate`, as a pipeline and the functions that it will ask for."""

from __future__ import annotations

import contextlib
import inspect
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._errors import InputError
from ._evaluators import Bundle, Evaluator
from ._identity import identity
from ._models import model_table
from ._worker import REFERENCE, RESPONSE, Function, Row, UnusableError

REFERENCE_TO_COLUMN = re.compile(r"\$\{(data|target|run\.outputs)\.(.+)\}")
# The roles, by each name that a column mapping may give them.
ROLES = {
    **dict.fromkeys(RESPONSE, "response"),
    **dict.fromkeys(REFERENCE, "ground_truth"),
    **dict.fromkeys(("query", "question", "input"), "query"),
    **dict.fromkeys(("context", "contexts"), "context"),
    **dict.fromkeys(("messages", "conversation"), "messages"),
    **{name: name for name in ("id", "tool_calls", "tool_definitions")},
}
GIVEN_ROLES = ("response", "context", "tool_calls")
SHAPES = "python.json"


class Observed(Function):
    """A function whose results pass through `observe`."""

    def __init__(self, function: Any, title: str, args: Row | None = None) -> None:
        try:
            super().__init__(function, args or {})
        except UnusableError as error:
            raise InputError(f"{title} cannot be used: {error}") from None

    def __call__(self, row: Row) -> Any:
        result = super().__call__(row)
        return self.awaited(result) if inspect.isawaitable(result) else self.observe(result)

    async def awaited(self, result: Any) -> Any:
        return self.observe(await result)

    def observe(self, result: Any) -> Any:
        return result


class Metric(Observed):
    """Notes in `score_names` what Azure would call the score that gets the key's own column."""

    def __init__(self, function: Any, key: str, args: Row | None, score_names: dict[str, str]) -> None:
        super().__init__(function, f"the metric `{key}`", args)
        self.key, self.score_names = key, score_names
        self.aggregate = getattr(self.function, "__aggregate__", None)
        #: The types of the values that it returns, which the stored rows do not all keep.
        self.types: dict[str, str] = {}

    def observe(self, result: Any) -> Any:
        if self.aggregate:
            values = result if isinstance(result, dict) else {"output": result}
            self.types.update({str(name): type_of(own) for name, own in values.items() if own is not None})
        if self.key not in self.score_names and result is not None:
            own = [
                name for name in (self.key, "score", "value") if isinstance(result, dict) and name in result
            ]
            self.score_names[self.key] = own[0] if own else "output"
        return result


def type_of(value: Any) -> str:
    return "nested" if isinstance(value, (list, tuple, dict)) else type(value).__name__


class Target(Observed):
    """The application. Its result also has each role that a mapping finds in it."""

    def __init__(self, function: Any) -> None:
        super().__init__(function, "`target`")
        self.roles: dict[str, str] = {}
        self.columns = {"response"}
        self.must_respond = False

    def observe(self, result: Any) -> Any:
        if not isinstance(result, Mapping):
            return result
        named = dict(result)
        for role, path in self.roles.items():
            value: Any = result
            for step in path.split("."):
                value = value.get(step) if isinstance(value, Mapping) else None
            if value is None and ROLES.get(path) != role:
                raise UnusableError(f"the target's result has no `{path}`")
            named.update({} if value is None else {role: value})
        if not self.must_respond and not any(name in named for name in RESPONSE):
            named["response"] = dict(result)
        self.columns.update(ROLES[name] if ROLES.get(name) in GIVEN_ROLES else name for name in named)
        return named


class Pipeline:
    def __init__(self, target: Any, concurrency: int | None) -> None:
        self.metrics: dict[str, Row] = {}
        self.models: dict[str, Row] = {}
        self.columns: dict[str, str] = {}
        self.env: dict[str, str] = {}
        self.functions: dict[str, Function] = {}
        self.score_names: dict[str, str] = {}
        # For each part of a bundle, the bundle's name.
        self.bundles: dict[str, str] = {}
        self.pacing = {} if concurrency is None else {"concurrency": concurrency}
        self.target = None if target is None else Target(target)
        if self.target:
            self.functions["python:target"] = self.target

    def add_metric(self, key: str, metric: Any, mapping: Mapping[str, str]) -> None:
        if key in self.metrics:
            raise InputError(f"two metrics would write the column `{key}`. Name them in `evaluators`")
        if isinstance(metric, Evaluator):
            table = dict(metric.table)
            if metric.model_config is not None:
                table["model"] = self.add_model(metric.model_config)
        elif isinstance(metric, (str, Mapping)):
            table = {"type": metric} if isinstance(metric, str) else dict(metric)
        else:
            table = {"python": metric}
        function = None
        if not isinstance(table.get("python", ""), str):
            function = Metric(table["python"], key, table.get("args"), self.score_names)
            self.functions[f"metric:{key}"] = function
            table = {**self.pacing, **table, "python": f"metric:{key}"}
        elif isinstance(table.get("type"), str):
            self.score_names[key] = table["type"]
        self.metrics[key] = table
        self.map_columns(table, function, mapping)

    def add_bundle(self, key: str, bundle: Bundle, mapping: Mapping[str, str]) -> None:
        for name, part in bundle.parts.items():
            column = f"{key}_{name}" if name in self.metrics else name
            self.add_metric(column, part, mapping)
            self.bundles[column] = key

    def add_model(self, config: Any) -> str:
        table = model_table(config, self.env)
        known = (name for name, own in self.models.items() if own == table)
        name = next(known, f"model_{len(self.models) + 1}")
        self.models[name] = table
        return name

    def map_columns(self, table: Row, function: Function | None, mapping: Mapping[str, str]) -> None:
        """A function has columns of its own. Everything else reads the run's roles."""
        reads = function.greeting()["reads"] if function else None
        if self.target and (reads is None or any(name in RESPONSE and name not in mapping for name in reads)):
            self.target.must_respond = True
        for name, text in mapping.items():
            match = REFERENCE_TO_COLUMN.fullmatch(text) if isinstance(text, str) else None
            if not match:
                raise InputError(f"map `{name}` to ${{data.COLUMN}} or ${{target.KEY}}; found {text!r}")
            is_data, path, role = match[1] == "data", match[2], ROLES.get(name)
            if not is_data and not self.target:
                raise InputError(f"`{name}` is mapped to {text}, but there is no `target`")
            if reads is not None and name not in reads:
                continue
            # A target's response replaces every column that has one of the response's names.
            is_replaced = bool(self.target) and is_data and path in RESPONSE
            if self.target and is_data and role == "response" and not function:
                raise InputError(f"with a `target`, built-in metrics score its response, not {text}")
            if is_replaced and role in (None, "response"):
                raise InputError(f"the target's response would replace {text}. Rename that column")
            if function and not is_replaced:
                table["columns"] = {**table.get("columns", {}), name: path}
            elif role and is_data:
                assign(self.columns, role, path)
            elif self.target and role in GIVEN_ROLES:
                assign(self.target.roles, str(role), path)
            elif name != path and "type" not in table:
                raise InputError(f"only a function can have `{name}` mapped to {text}. Use `{path}` itself")
            elif role:
                raise InputError(f"a target cannot give `{name}`. Map it to a column of the data")

    def tables(self) -> Row:
        # A mapped role hides the column of its own name.
        for key, table in self.metrics.items():
            for path in table.get("columns", {}).values():
                if self.columns.get(path, path) != path:
                    raise InputError(
                        f"`{key}` reads the column `{path}`, but the run's {path} is mapped to "
                        f"`{self.columns[path]}`, which hides it. Rename the column, or evaluate them apart"
                    )
        variants = {"target": {"python": "python:target", **self.pacing}} if self.target else {}
        return {"models": self.models, "variants": variants, "metrics": self.metrics}

    def remember_shapes(self, folder: Path, is_finished: bool) -> None:
        """A resume may not call a function again, so what its results were like stays with the run."""
        file, metrics = (
            folder / SHAPES,
            [function for function in self.functions.values() if isinstance(function, Metric)],
        )
        with contextlib.suppress(OSError, ValueError):
            names, types = json.loads(file.read_bytes())
            self.score_names.update({**names, **self.score_names})
            for metric in metrics:
                metric.types = {**types.get(metric.key, {}), **metric.types}
        if not is_finished:
            with contextlib.suppress(OSError):
                file.write_text(
                    json.dumps([self.score_names, {metric.key: metric.types for metric in metrics}])
                )

    def greetings(self, version: str | None) -> Row:
        def greeting(own: Function) -> Row:
            code = identity(own.function)
            whole = identity(own.function, with_containers=True) if isinstance(own, Metric) else code
            captured = None if whole == code else whole[:16]
            return {
                **own.greeting(),
                "code": code + repr(getattr(own, "roles", "")) + (version or ""),
                "captured": captured,
            }

        return {name: greeting(own) for name, own in self.functions.items()}


def assign(roles: dict[str, str], role: str, path: str) -> None:
    if roles.setdefault(role, path) != path:
        raise InputError(
            f"`{role}` is mapped to both `{roles[role]}` and `{path}`, but a run has one. Evaluate them apart"
        )


def name_of(metric: Any, taken: Mapping[str, Any]) -> str:
    """The column for an entry of `metrics_list`."""
    if isinstance(metric, str):
        return metric
    if isinstance(metric, Evaluator):
        return metric.name
    if isinstance(metric, Mapping):
        raise InputError("a metric that is a dict needs a name. Give it in `evaluators`")
    inner = getattr(metric, "func", metric)
    name = str(getattr(inner, "__name__", type(inner).__name__))
    if name != "<lambda>":
        return name
    numbered = (f"lambda_{number}" for number in range(2, len(taken) + 3))
    return next(item for item in ("lambda", *numbered) if item not in taken)
