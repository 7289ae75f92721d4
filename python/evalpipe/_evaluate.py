"""`evaluate`, in the forms of both generations of Azure's SDK."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Callable

from ._aggregates import aggregates
from ._azure import AIClient
from ._binary import call, flags, literal
from ._commands import RunLike, StrPath, overrides, reference
from ._data import as_path, in_memory, plain
from ._errors import InputError
from ._evaluators import Bundle, Evaluator
from ._models import model_table
from ._pipeline import ROLES, Pipeline, name_of
from ._result import Result, checked

TASK_TYPES = (None, "qa", "chat")
AZURE_KEYS = ("rows", "metrics", "studio_url")


def evaluate(
    *,
    data: Any,
    evaluation_name: str | None = None,
    task_type: str | None = None,
    metrics_list: Iterable[Any] = (),
    evaluators: Mapping[str, Any] | None = None,
    evaluator_config: Mapping[str, Mapping[str, Any]] | None = None,
    target: Callable[..., Any] | None = None,
    model_config: Any = None,
    output_path: StrPath | None = None,
    tracking_uri: str | None = None,
    azure_ai_project: Mapping[str, Any] | None = None,
    tags: Mapping[str, str] | None = None,
    fail_on_evaluator_errors: bool | None = None,
    columns: Mapping[str, str] | None = None,
    gates: Mapping[str, Any] | None = None,
    baseline: RunLike | None = None,
    settings: Mapping[str, Any] | None = None,
    concurrency: int | None = None,
    limit: int | None = None,
    resume: bool | str = False,
    no_cache: bool = False,
    quiet: bool = False,
    version: str | None = None,
) -> Result:
    """Scores rows, stores the run, compares it with its baseline, decides its gates and tracks it.

    Args:
        data: A path, glob or URL, a list of dicts, or a pandas, Polars or Arrow table.
        evaluation_name: The experiment. Baselines are looked for among runs of the same name.
        task_type: `qa` or `chat`. Either works without it, since the columns tell.
        metrics_list: Functions, built-in names and `PromptMetric`s, each under its own name.
        evaluators: The same by column name. A dict is taken as a table of a pipeline's `[metrics]`.
        evaluator_config: A `column_mapping` for each evaluator, or for the `default` one.
        target: The application, which is called on each row and gives the response.
        model_config: The judges' model. By default it comes from the environment.
        output_path: A folder or URL for the result files, or a `.json` file for Azure's one.
        tracking_uri: The MLflow server. By default `MLFLOW_TRACKING_URI`.
        azure_ai_project: The arguments of an `AIClient`, whose server is then used.
        tags: Tags for the run on that server.
        fail_on_evaluator_errors: True raises on any failed row, and False never does. By default,
            `IncompleteError` is raised when over 1% of a metric's rows fail.
        columns: For a role, the column or dotted path that holds it.
        gates: As a pipeline's `[gates]`. `Result.assert_gates` raises unless all passed.
        baseline: A result or run reference to compare with.
        settings: Any other keys of a pipeline, as in `{"data.slice_by": ["language"]}`.
        concurrency: How many calls of each function may overlap. 1 suits code that is not thread-safe.
        limit: Use only the first rows.
        resume: Continue the latest unfinished run, or the one with this id.
        no_cache: Ask judges afresh.
        quiet: Print no progress.
    """
    if task_type not in TASK_TYPES:
        raise InputError(f"`task_type` is `qa` or `chat`, not {task_type!r}")
    if azure_ai_project and not tracking_uri:
        if not isinstance(azure_ai_project, Mapping):
            raise InputError("give `azure_ai_project` as a dict with `project_name`, or give `tracking_uri`")
        tracking_uri = AIClient(**azure_ai_project).tracking_uri
    is_unnamed = not evaluation_name and not isinstance(data, (str, os.PathLike))
    if is_unnamed and baseline is None and '"max_drop"' in json.dumps(gates, default=str):
        raise InputError("a `max_drop` gate needs `evaluation_name`, by which it finds its baseline")
    pipeline = Pipeline(target, concurrency)
    pipeline.columns.update({ROLES.get(role, role): path for role, path in (columns or {}).items()})
    if model_config is not None:
        pipeline.models["default"] = model_table(model_config, pipeline.env)
    add_metrics(pipeline, metrics_list, evaluators or {}, evaluator_config or {})

    is_azure_file = output_path is not None and os.fspath(output_path).lower().endswith(".json")
    options = flags(
        out=None if is_azure_file else output_path,
        set=overrides(settings),
        baseline=reference(baseline),
        limit=limit,
        resume=resume,
        no_cache=no_cache,
        quiet=quiet,
    )
    with as_path(data) as path:
        if is_azure_file and os.path.realpath(path) == os.path.realpath(output_path or ""):
            raise InputError(f"`output_path` would overwrite the input {path}. Name another file")
        tables = {
            "name": evaluation_name and literal(evaluation_name),
            "max_error_rate": 0 if fail_on_evaluator_errors else None,
            "data": {"path": literal(path), "columns": pipeline.columns},
            **pipeline.tables(),
            "gates": {column_of(name, pipeline): gate for name, gate in (gates or {}).items()},
            "tracking": given({"uri": tracking_uri and literal(tracking_uri), "tags": tags}),
        }
        as_json = json.loads(json.dumps(given(tables), default=plain))
        order = {"pipeline": as_json, "functions": pipeline.greetings(version)}
        env = {**pipeline.env, "EVALPIPE_INTERFACE": "evaluate", **in_memory(data, path)}
        report = call(["run", *options], order=order, functions=pipeline.functions, env=env)
    pipeline.remember_shapes(Path(report["folders"][0]), report["runs"][0]["status"] == "finished")
    report["target_columns"] = sorted(pipeline.target.columns) if pipeline.target else []
    report["score_names"], report["bundles"] = pipeline.score_names, pipeline.bundles
    report["aggregates"] = aggregates(pipeline, Result(report))
    if output_path is not None and is_azure_file:
        write_azure_file(Result(report), Path(output_path))
    return checked(report, allow_incomplete=fail_on_evaluator_errors is False)


def column_of(name: str, pipeline: Pipeline) -> str:
    """The column that Azure's `evaluator.score` stands for, where the evaluator is a built-in."""
    key, _, score = name.partition(".")
    columns = (own for own, known in pipeline.score_names.items() if known == score)
    return next((column for column in columns if pipeline.bundles.get(column, column) == key), name)


def given(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value not in (None, "", {})}


def add_metrics(
    pipeline: Pipeline,
    listed: Iterable[Any],
    named: Mapping[str, Any],
    config: Mapping[str, Mapping[str, Any]],
) -> None:
    bundles: dict[str, Bundle] = {}

    def mapping(key: str) -> Any:
        own = config.get(key, config.get("default", {}))
        return own.get("column_mapping", own)

    unnamed = [(None, item) for item in ([listed] if isinstance(listed, str) else listed)]
    for given_key, metric in [*unnamed, *named.items()]:
        key = name_of(metric, pipeline.metrics) if given_key is None else given_key
        if isinstance(metric, type) and issubclass(metric, (Evaluator, Bundle)):
            metric = metric()
        if isinstance(metric, Bundle):
            bundles[key] = metric
        else:
            pipeline.add_metric(key, metric, mapping(key))
    # Last, so that their parts take no name that the caller chose.
    for key, bundle in bundles.items():
        pipeline.add_bundle(key, bundle, mapping(key))
    if not pipeline.metrics:
        raise InputError('there are no metrics. Name some, as in metrics_list=["f1_score"]')
    for key in config.keys() - pipeline.metrics.keys() - bundles.keys() - {"default"}:
        raise InputError(
            f"`evaluator_config` names `{key}`, which is not among {[*pipeline.metrics, *bundles]}"
        )


def write_azure_file(result: Result, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({key: result[key] for key in AZURE_KEYS}, default=plain, ensure_ascii=False), "utf-8"
    )
