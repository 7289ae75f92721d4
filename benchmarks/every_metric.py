"""Times each built-in metric as a whole process, with the options of its example. Needs Linux.

    PEERS/venv/bin/python benchmarks/every_metric.py target/release/evalpipe [METRIC...]

PEERS is that of code_metrics.py. The rows are made up to suit each metric. Judges ask a mock server, and
local models are downloaded first. Each code metric is timed beside its script in script_peers.py.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench import SMALL, USUAL, WORDS, Bench, options, served_by
from script_peers import SCRIPTS, SLOW
from timing import hub_variables, made_up_rows, measure, mock_model

Row = dict[str, Any]
JUDGED_ROWS, ENCODED_ROWS, SLOWLY_SCRIPTED_ROWS = 3000, 100, 5000
LABELS = ["billing", "shipping", "returns"]
TOOL = {"name": "find", "parameters": {"type": "object", "properties": {"text": {"type": "string"}}}}


def labelled(choices: list[str]) -> Callable[[str, str], Row]:
    def label(text: str) -> str:
        return choices[len(text) % len(choices)]

    return lambda said, truth: {"response": label(said), "ground_truth": label(truth)}


def called(text: str) -> list[Row]:
    return [{"name": "find", "arguments": {"text": text}}]


def with_context(said: str, truth: str) -> Row:
    return {"response": f'It says "{said[:40]}".', "context": [truth], "tool_calls": called(said)}


def agent_chat(said: str, truth: str) -> Row:
    messages = [
        {"role": "system", "content": "Look it up before you answer."},
        {"role": "user", "content": truth},
        {"role": "assistant", "tool_calls": called(truth)},
        {"role": "tool", "content": said},
        {"role": "assistant", "content": said},
    ]
    return {"messages": messages, "input_tokens": len(truth), "output_tokens": len(said)}


# From a row's two texts to the columns that some metrics or groups need in their place.
SHAPES: dict[str, Callable[[str, str], Row]] = {
    "json_valid json_schema json_equal": lambda said, truth: {
        "response": json.dumps({"answer": said, "sources": [1, 2]}),
        "ground_truth": json.dumps({"answer": truth, "sources": [1, 2]}),
    },
    "json_fields": lambda said, truth: {
        "response": json.dumps({"total": len(said), "items": said.split()[:4]}),
        "ground_truth": json.dumps({"total": len(truth), "items": truth.split()[:4]}),
    },
    "xml_valid": lambda said, _: {"response": f"<r><answer>{said}</answer><sources><source/></sources></r>"},
    "list_format": lambda said, _: {"response": f"1. {said[:30]}\n2. {said[30:60]}\n3. {said[60:]}"},
    "numeric_match": lambda said, truth: {"response": f"About {len(said)}.5", "ground_truth": len(truth)},
    "choice": labelled(["A", "B", "C"]),
    "checks": lambda _, truth: {"checks": [{"contains": truth.split()[0]}]},
    "token_budget tool_errors goal_reached policy_kept nothing_forgotten": agent_chat,
    "precision recall": labelled(["spam", "fine"]),
    "weighted_error": labelled(["fraud", "fine"]),
    "Classification": labelled(LABELS),
    "Retrieval": lambda said, truth: {"context": said.split()[:10], "ground_truth": truth.split()[:4]},
    "Agents": lambda said, truth: {
        "tool_calls": called(said),
        "ground_truth": called(truth),
        "tool_definitions": [TOOL],
    },
    "exact_quotation Meaning, Judges:": with_context,
}


def write_suitable_rows(path: Path, metric: Row, count: int) -> Path:
    names = (metric["name"], metric["group"].split()[0])
    shapes = [shape for name in names for key, shape in SHAPES.items() if name in key.split()]
    with path.open("w", encoding="utf-8") as out:
        for row in made_up_rows(count, WORDS):
            own = shapes[0](row["response"], row["ground_truth"]) if shapes else {}
            out.write(json.dumps({**row, **own}) + "\n")
    return path


def find_schema(value: Any) -> Row | None:
    if not isinstance(value, dict):
        return None
    return value if "properties" in value else next(filter(None, map(find_schema, value.values())), None)


def time_judge(bench: Bench, metric: Row, data: Path, count: int) -> None:
    settings = [f"metrics.own={{type='{metric['name']}'}}"]
    if metric["name"] == "g_eval":
        settings.append("metrics.own.steps=['Read it.']")
    elif "criteria" in metric["example"]:
        settings.append("metrics.own.criteria=It is polite.")
    if metric["name"] == "pairwise":
        settings += ["variants.a.column=ground_truth", "variants.b.column=response"]
    rehearsal = [str(bench.binary), "run", str(data), *options(*settings), "--dry-run", "--json", "--limit=1"]
    forecast = json.loads(subprocess.check_output(rehearsal, cwd=bench.folder, env=bench.env))
    schema = find_schema(forecast["models"][0])
    with mock_model(*(("--reply-schema", json.dumps(schema)) if schema else ("--reply", "1"))) as url:
        bench.run(f"`{metric['name']}`", count, served_by(url), *settings, data=data)


def time_metric(bench: Bench, metric: Row) -> None:
    name, group = metric["name"], metric["group"]
    is_judge, is_local = group.startswith("Judges"), group.startswith("Meaning")
    many = JUDGED_ROWS if is_judge else ENCODED_ROWS if is_local else USUAL
    for count in (SMALL, SLOWLY_SCRIPTED_ROWS, many) if name in SLOW else (SMALL, many):
        data = write_suitable_rows(bench.folder / "rows.jsonl", metric, count)
        if is_judge:
            time_judge(bench, metric, data, count)
            continue
        has_rival = name in SCRIPTS and not (name in SLOW and count == USUAL)
        rival = bench.script(name, data) if has_rival else None
        if is_local and count == SMALL:
            download = ["run", str(data), *options(f"metrics.{name}={metric['example']}")]
            measure([bench.binary, *download], bench.folder, bench.env)
        bench.run(f"`{name}`", count, f"metrics.{name}={metric['example']}", data=data, rival=rival)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(sys.argv[1]).resolve(), Path(folder), hub_variables())
        for metric in json.loads(subprocess.check_output([bench.binary, "metrics", "--json"])):
            if metric["name"] in sys.argv[2:] or len(sys.argv) == 2:
                time_metric(bench, metric)
        bench.finish()


if __name__ == "__main__":
    main()
