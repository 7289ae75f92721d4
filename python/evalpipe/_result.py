"""A finished command's runs, as Python objects."""

from __future__ import annotations

import html
import json
import tempfile
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

from ._binary import call
from ._errors import IncompleteError, InputError

HEADINGS = ("Metric", "Mean", "95% interval", "Rows", "Errors", "Skipped")


class Result:
    """What `run --json` prints, with the rows behind it. With several variants, pick one: `result["v2"]`."""

    def __init__(self, report: dict[str, Any]) -> None:
        #: All of `run --json`.
        self.report = report

    @property
    def summary(self) -> dict[str, Any]:
        """The run's `summary.json`."""
        if len(self.report["runs"]) > 1:
            names = list(self.variants)
            raise InputError(f"this result has the variants {names}. Pick one, as in result[{names[0]!r}]")
        return dict(self.report["runs"][0])

    @property
    def id(self) -> str:
        return str(self.summary["id"])

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """Each score's `mean`, `ci`, `n`, `errors` and `skipped`, as in `summary.json`."""
        return dict(self.summary["metrics"])

    @property
    def gates(self) -> list[dict[str, Any]]:
        return list(self.report["gates"])

    @property
    def comparisons(self) -> list[dict[str, Any]]:
        return list(self.report["comparisons"])

    @property
    def folder(self) -> Path:
        """The run's folder in the store, with its summary and sources."""
        return Path(self.report["folders"][self.report["runs"].index(self.summary)])

    @cached_property
    def variants(self) -> dict[str, Result]:
        def narrowed(run: dict[str, Any], folder: str) -> Result:
            comparisons = [run["comparison"]] if "comparison" in run else []
            own = {"runs": [run], "folders": [folder], "gates": run.get("gates", [])}
            return Result({**own, "comparisons": comparisons})

        runs = zip(self.report["runs"], self.report["folders"])
        return {run["variant"]: narrowed(run, folder) for run, folder in runs if run["variant"]}

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """The lines of `eval_results.jsonl`, read on first use."""
        with tempfile.TemporaryDirectory() as out:
            [folder] = call(["export", str(self.folder), f"--out={out}"])["folders"]
            with Path(folder, "eval_results.jsonl").open("rb") as lines:
                return [json.loads(line) for line in lines]

    def to_pandas(self) -> Any:
        """The rows as a DataFrame. Several variants are stacked, under a `variant` index level."""
        import pandas

        if len(self.report["runs"]) == 1:
            return pandas.DataFrame(self.rows)
        frames = {name: own.to_pandas() for name, own in self.variants.items()}
        return pandas.concat(frames, names=["variant", None])

    @property
    def passed(self) -> bool:
        """Whether every run is complete and every gate passed."""
        return not self._faults()

    def assert_gates(self) -> None:
        """Raises `AssertionError`, with the reasons, unless there are gates and the result has `passed`."""
        __tracebackhide__ = True
        if not self.gates and not self._faults():
            raise AssertionError("no gate was checked, so nothing could fail. Add one under `gates`")
        if faults := self._faults():
            raise AssertionError("\n".join(faults))

    def _faults(self) -> list[str]:
        variants = {run["id"]: f" of {run['variant']}" for run in self.report["runs"] if run["variant"]}
        gates = [
            f"gate {gate['outcome']}: {gate['metric']}{variants.get(gate['run'], '')}: " + describe(gate)
            for gate in self.gates
            if gate["outcome"] != "passed"
        ]
        return gates + [f"incomplete: {problem}" for problem in problems(self.report)]

    def __getitem__(self, key: str) -> Any:
        """A variant, or `metrics`, `rows` or `studio_url` in the shape that Azure's `evaluate` gives."""
        if key in self.variants:
            return self.variants[key]
        if key == "metrics":
            return self._azure_metrics()
        if key == "rows":
            names = self._azure_names()
            return [
                {names.get(name, f"inputs.{name}"): own for name, own in row.items()} for row in self.rows
            ]
        if key == "studio_url":
            return (self.summary["tracking"] or {}).get("url")
        raise KeyError(key)

    def _azure_metrics(self) -> dict[str, Any]:
        names, figures = self._azure_names(), {}
        for name, own in self.metrics.items():
            short = names[name].removeprefix("outputs.")
            figures.update({short: own["mean"], f"{short}_defect_rate": own.get("defect_rate")})
        for key, more in self.report.get("aggregates", {}).items():
            figures.update({f"{key}.{name}": value for name, value in more.items()})
        return {name: value for name, value in figures.items() if value is not None}

    def _azure_names(self) -> dict[str, str]:
        given = self.report.get("target_columns", ())
        names = {name: f"outputs.{name}" for name in given}
        for name, own in self.metrics.items():
            key = own["metric"] or "target"
            short = self.report.get("score_names", {}).get(name, name.removeprefix(f"{key}."))
            key = self.report.get("bundles", {}).get(key, key)
            names.update({f"{name}{end}": f"outputs.{key}.{short}{end}" for end in ("", "_reason", "_error")})
        return names

    def _tables(self) -> list[tuple[str, list[tuple[str, ...]]]]:
        def line(name: str, own: dict[str, Any]) -> tuple[str, ...]:
            mean = "" if own["mean"] is None else f"{own['mean']:.4g}"
            interval = "{:.4g} to {:.4g}".format(*own["ci"]) if own["ci"] else ""
            return (name, mean, interval, *(str(own[count]) for count in ("n", "errors", "skipped")))

        return [
            (
                f"{run['variant'] or run['experiment']}: run {run['id']} ({run['status']})",
                [HEADINGS, *(line(name, own) for name, own in run["metrics"].items())],
            )
            for run in self.report["runs"]
        ]

    def __repr__(self) -> str:
        lines = []
        for title, table in self._tables():
            widths = [max(map(len, column)) for column in zip(*table)]
            lines += [title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)]
        return "\n".join(lines + self._faults())

    def _repr_html_(self) -> str:
        def tagged(tag: str, *texts: str) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        parts = []
        for title, (headings, *rows) in self._tables():
            body = "".join(f"<tr>{tagged('td', *row)}</tr>" for row in rows)
            parts.append(f"<table>{tagged('caption', title)}<tr>{tagged('th', *headings)}</tr>{body}</table>")
        return "".join(parts) + tagged("p", *self._faults())


def describe(gate: dict[str, Any]) -> str:
    """A gate's reason, and each case that it keeps."""
    lines = [gate["reason"]]
    for case in gate.get("cases", []):
        texts = [("input", case["query"]), ("answer", case["response"])]
        texts += [("check", fault) for fault in case["faults"]]
        lines += [f"  {case['name']}", *(f"    {label}: {text}" for label, text in texts if text is not None)]
    return "\n".join(lines)


def problems(report: dict[str, Any]) -> list[str]:
    runs = [run for run in report["runs"] if run["status"] == "incomplete"]
    return list(dict.fromkeys(problem for run in runs for problem in run.get("problems", ["unfinished"])))


def checked(report: dict[str, Any], allow_incomplete: bool) -> Result:
    """Means over only some of the rows mislead, so an incomplete run is an exception unless allowed."""
    result = Result(report)
    if report.get("tracking_error"):
        message = f"not tracked: {report['tracking_error']}. `evalpipe sync` sends the run later"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    if problems(report) and not allow_incomplete:
        causes = (own.get("first_error") for run in report["runs"] for own in run["metrics"].values())
        examples = [f"for example: {cause}" for cause in causes if cause][:1]
        remedy = "This exception's `result` has what was scored, and `resume=True` redoes the rest"
        error = IncompleteError("\n".join([*problems(report), *examples, remedy]))
        error.result = result
        raise error
    return result
