"""The commands that take files, each as one function."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Union

from ._binary import call, flags
from ._data import as_path, in_memory, plain
from ._result import Result, checked

StrPath = Union[str, "os.PathLike[str]"]
#: A result, or the name of a run as the command line takes it.
RunLike = Union[Result, StrPath]
NO_FUNCTIONS: dict[str, Any] = {"functions": {}}


def reference(run: RunLike | None) -> str | None:
    if isinstance(run, Result):
        return str(run.folder) if len(run.report["runs"]) == 1 else run.report["runs"][0]["group"]["id"]
    return None if run is None else os.fspath(run)


def toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{toml(key)} = {toml(own)}" for key, own in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, default=plain, ensure_ascii=False)


def overrides(settings: Mapping[str, Any] | None) -> list[str]:
    return [f"{key}={toml(value)}" for key, value in (settings or {}).items()]


def run(
    pipeline: StrPath = "pipeline.toml",
    *,
    data: Any = None,
    out: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    limit: int | None = None,
    failed: bool = False,
    filter: str | None = None,
    variants: Sequence[str] = (),
    baseline: RunLike | None = None,
    responses: RunLike | None = None,
    shard: str | None = None,
    resume: bool | str = False,
    note: str | None = None,
    no_cache: bool = False,
    early_stop: bool = False,
    race: str | None = None,
    reuse: bool = False,
    scheduled: bool = False,
    allow_incomplete: bool = False,
    quiet: bool = False,
) -> Result:
    """`evalpipe run`. `data` is as for `evaluate`, and `settings` is `--set`: `{"data.sample": 100}`."""
    with contextlib.nullcontext() if data is None else as_path(data) as path:
        options = flags(
            data=path,
            out=out,
            set=overrides(settings),
            limit=limit,
            failed=failed,
            filter=filter,
            variant=variants,
            baseline=reference(baseline),
            responses=reference(responses),
            shard=shard,
            resume=resume,
            note=note,
            no_cache=no_cache,
            early_stop=early_stop,
            race=race,
            reuse=reuse,
            scheduled=scheduled,
            quiet=quiet,
        )
        report = call(
            ["run", *options, "--", os.fspath(pipeline)], order=NO_FUNCTIONS, env=in_memory(data, path)
        )
    return checked(report, allow_incomplete)


def merge(
    *shards: RunLike,
    out: StrPath | None = None,
    baseline: RunLike | None = None,
    pipeline: StrPath | None = None,
    scheduled: bool = False,
    allow_incomplete: bool = False,
) -> Result:
    """`evalpipe merge`."""
    options = flags(out=out, baseline=reference(baseline), pipeline=pipeline, scheduled=scheduled)
    return checked(
        call(["merge", *options, "--", *(str(reference(shard)) for shard in shards)]), allow_incomplete
    )


def accept(run: RunLike) -> list[str]:
    """`evalpipe accept`: makes the run the baseline. Gives the id of each of its variants."""
    return list(call(["accept", "--", str(reference(run))])["accepted"])


def compare(
    baseline: RunLike, candidate: RunLike, *, alpha: float | None = None, include_changed: bool = False
) -> dict[str, Any]:
    """What `evalpipe compare --json` prints: under `metrics`, each `delta`, `ci`, `p` and `verdict`."""
    options = flags(alpha=alpha, include_changed=include_changed)
    return dict(call(["compare", *options, "--", str(reference(baseline)), str(reference(candidate))]))


def why(
    run: RunLike = "latest",
    *,
    baseline: RunLike | None = None,
    metric: str | None = None,
    themes: bool = False,
    dry_run: bool = False,
    max_calls: int | None = None,
    fresh: bool = False,
) -> dict[str, Any]:
    """What `evalpipe why --json` prints: the `finding`, the `answer` in words, and the `causes`."""
    options = flags(
        baseline=reference(baseline),
        metric=metric,
        themes=themes,
        dry_run=dry_run,
        max_calls=max_calls,
        fresh=fresh,
    )
    return dict(call(["why", *options, "--", str(reference(run))]))


def prompt(file: StrPath, /, **inputs: Any) -> Any:
    """Runs a prompt file, and gives the reply's text, or its tool calls if it made any."""
    with tempfile.TemporaryDirectory(prefix="evalpipe-") as folder:
        path = Path(folder, "inputs.json")
        path.write_text(json.dumps(inputs, default=plain), encoding="ascii")
        reply = call(["prompt", *flags(inputs=path), "--", os.fspath(file)])
    return reply["tool_calls"] or reply["text"]
