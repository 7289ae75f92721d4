"""Times evalpipe's commands, input formats and kinds of metric as whole processes. Needs Linux.

    uv run --with pyarrow --with openpyxl --with python-calamine \
        benchmarks/commands.py target/release/evalpipe PEERS [PART...]

The parts are formats, kinds, commands and growth. The rows are made up, with 17 words a text. promptfoo,
from the PEERS of judges.py, does the same job on the small inputs, and a script reads each format.
"""

from __future__ import annotations

import csv
import gzip
import json
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from bench import LARGE, SMALL, USUAL, WORDS, Bench, Rival, options, served_by
from peer_tools import isolate, promptfoo
from timing import made_up_rows, mock_model

# As many rows as promptfoo does in reasonable time.
MODEST = 300
FILES = {
    "program.py": """import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = request["row"]["ground_truth"] if sys.argv[1:] else len(request["row"]["response"])
    print(json.dumps({"id": request["id"], "result": result}), flush=True)""",
    "echo.sh": 'echo "$1"',
    "own.py": """def size(response): return len(response)
def echo(ground_truth): return ground_truth
def refuse(query): return "No."
def get_assert(output, context): return len(output) > 0
def call_api(prompt, options, context): return {"output": prompt}""",
    "ask.prompty": "Answer {{query}}",
}
FIVE = [f"metrics.{name}={{}}" for name in ("bleu", "rouge1", "rouge2", "rougeL", "f1_score")]
TWO_VARIANTS = ["variants.a.column=ground_truth", "variants.b.column=response"]
FILLED = {"type": "javascript", "value": "output.length > 0"}


def beside(bench: Bench, data: Path, rows: int, check: object, provider: object = "echo") -> Rival | None:
    if rows > MODEST:
        return None
    job = {"prompts": ["{{response}}"], "providers": [provider], "defaultTest": {"assert": [check]}}
    # In JSON, a case's values lie under `vars`.
    if data.suffix in (".json", ".jsonl"):
        cases = [json.dumps({"vars": row}) for row in made_up_rows(rows, WORDS)]
        data = data.with_stem("cases")
        data.write_text("\n".join(cases) if data.suffix == ".jsonl" else f"[{','.join(cases)}]")
    config = bench.folder / "job.json"
    config.write_text(json.dumps({**job, "tests": f"file://{data}"}))
    return "promptfoo", lambda: promptfoo(
        Path(sys.argv[2]).resolve(), config, bench.folder, {"OPENAI_API_KEY": "none"}
    )


def formats(bench: Bench) -> None:
    def as_csv(path: Path, rows: list[dict[str, str]]) -> None:
        with path.open("w", newline="") as out:
            csv.writer(out).writerows([rows[0], *(row.values() for row in rows)])

    def as_xlsx(path: Path, rows: list[dict[str, str]]) -> None:
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for cells in [rows[0], *(row.values() for row in rows)]:
            sheet.append(list(cells))
        book.save(path)

    writers: dict[str, Callable[[Path, list[dict[str, str]]], object]] = {
        "jsonl": lambda path, rows: shutil.copy(bench.rows(len(rows)), path),
        "jsonl.gz": lambda path, rows: path.write_bytes(gzip.compress(bench.rows(len(rows)).read_bytes(), 1)),
        "json": lambda path, rows: path.write_text(json.dumps(rows)),
        "csv": as_csv,
        "parquet": lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), path),
        "xlsx": as_xlsx,
    }
    for extension, write in writers.items():
        for count in (MODEST, USUAL, LARGE):
            path = bench.folder / f"data.{extension}"
            write(path, list(made_up_rows(count, WORDS)))
            is_read = extension in ("jsonl", "json", "csv", "xlsx")
            rival = beside(bench, path, count, FILLED) if is_read else None
            rival = rival or (bench.script("exact_match", path) if count < LARGE else None)
            bench.run(f"a .{extension} file", count, "metrics.exact_match={}", data=path, rival=rival)


def judged(url: str) -> list[str]:
    return [served_by(url), "metrics.own={template='Rate {{query}} {{response}}', scale=[1, 5]}"]


def kinds(bench: Bench) -> None:
    program, exact = json.dumps([sys.executable, "program.py"]), "metrics.exact_match={}"
    echo = json.dumps([sys.executable, "program.py", "echo"])
    for count in (SMALL, MODEST, USUAL):
        data = bench.rows(count)
        rival = beside(bench, data, count, FILLED)
        bench.run("an expression", count, "metrics.own.expr=response | length", rival=rival)
        rival = beside(bench, data, count, {"type": "python", "value": "file://own.py"})
        bench.run("a Python metric", count, "metrics.own.python=own.py:size", rival=rival)
        rival = beside(bench, data, count, FILLED, "file://own.py")
        bench.run("a Python variant", count, "variants.v.python=own.py:echo", exact, rival=rival)
        bench.run("a command metric", count, f"metrics.own.command={program}")
        rival = beside(bench, data, count, FILLED, "exec: sh echo.sh")
        bench.run("a command variant", count, f"variants.v.command={echo}", exact, rival=rival)
        with mock_model() as url:
            request = f"url='{url}/chat/completions', body={{ask='{{{{query}}}}'}}, response='model'"
            theirs = {"method": "POST", "body": {"ask": "{{query}}"}, "transformResponse": "json.model"}
            rival = beside(bench, data, count, FILLED, {"id": f"{url}/chat/completions", "config": theirs})
            bench.run("an HTTP variant", count, f"variants.v.http={{{request}}}", exact, rival=rival)
            model = {"id": "openai:chat:mock", "config": {"apiBaseUrl": url}}
            rival = beside(bench, data, count, FILLED, model)
            prompted = [served_by(url), "variants.v.prompt=ask.prompty", exact]
            bench.run("a prompt variant", count, *prompted, rival=rival)
            bench.run("a judge", count, *judged(url))
            bench.run("a judge, cached", count, *judged(url), keep_store=True)


def commands(bench: Bench) -> None:
    def time(rows: int, *lines: str) -> None:
        for line in lines:
            bench.time(f"`{line}`", rows, *line.split(), keep_store=True)

    time(0, "metrics", "schema", "prompt ask.prompty --input query=Why --render")
    time(0, "init out", "completions bash")
    (bench.folder / "nightly.toml").write_text(
        'schedule.cron = "0 2 * * *"\ndata.path = "rows.jsonl"\nmetrics.f1_score = {}'
    )
    bench.time("`schedule --next`", 0, "schedule", "nightly.toml", "--next")
    for count in (SMALL, USUAL):
        made = {
            "typos": f"queries = '{bench.rows(count)}'\nparaphrases = 0",
            "probes": f"seeds = '{bench.rows(count)}'\n[variants.app]\npython = 'own.py:refuse'",
        }
        for kind, keys in made.items():
            (bench.folder / "made.toml").write_text(f"[simulate]\nout = 'out/made.jsonl'\n{keys}")
            bench.time(f"`simulate`: {kind}", count, "simulate", "made.toml")
    for count in (SMALL, USUAL, LARGE):
        bench.run("`run`: two variants, five metrics", count, *TWO_VARIANTS, *FIVE)
        time(count, "compare latest/a latest/b", "show latest/b", "report latest --out r.html")
        time(count, "pin latest/a", "store", "store prune --older-than 30d")
        for shard in (1, 2):
            command = [
                "run",
                str(bench.rows(count)),
                *options(*FIVE),
                f"--shard={shard}/2",
                f"--out=shards/{shard}",
            ]
            bench.time(f"`run --shard {shard}/2`", count, *command)
        time(count, "merge shards --out merged")
    for count in (30, USUAL):
        rated = [{**row, "human": len(row["response"]) % 5} for row in made_up_rows(count, WORDS)]
        (bench.folder / "rated.json").write_text(json.dumps(rated))
        rating = "metrics.own={expr='(response | length) % 4', scale=[0, 4]}"
        bench.run("`run` for calibration", count, rating, data=bench.folder / "rated.json")
        time(count, "calibrate latest --metric own --labels human")

    with mock_model() as url:
        bench.run("a judge", SMALL, *judged(url))
        with sqlite3.connect(bench.folder / ".evalpipe/cache/replies.db") as cache:
            cache.execute(
                "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000000) "
                "INSERT INTO replies (key, owner, lasting, value) "
                "SELECT randomblob(32), '', 1, zeroblob(200) FROM n"
            )
        cache.close()
        bench.run("a judge, with 1,000,000 cached replies", SMALL, *judged(url), keep_store=True)
    run = next((bench.folder / ".evalpipe/runs").iterdir())
    for number in range(10_000):
        copy = run.with_name(f"20200101T{number:012}-{number:012x}-000-{number:012x}")
        copy.mkdir()
        shutil.copy(run / "summary.json", copy)
    bench.time("`runs`, with 10,000 stored", 20, "runs", keep_store=True)


def growth(bench: Bench) -> None:
    seven = [*FIVE, "metrics.chrf={}", "metrics.exact_match={}"]
    for count in (USUAL, LARGE):
        bench.run("seven metrics", count, *seven)
        bench.run(
            "two variants, five metrics, a gate", count, *TWO_VARIANTS, *FIVE, "gates.bleu.max_drop=100"
        )
        bench.run("one metric", count, "metrics.exact_match={}")
        tops = {"bleu": 100, "chrf": 100, "rougeL": 1, "f1_score": 1}
        gates = [f"gates.{name}.max_drop={top}" for name, top in tops.items()]
        four = [*TWO_VARIANTS, "variants.c.column=response", "variants.d.column=ground_truth"]
        bench.run("four variants, seven metrics, four gates", count, *four, *seven, *gates)
        bench.run("a Python variant", count, "variants.v.python=own.py:echo", "metrics.exact_match={}")
        with mock_model() as url:
            bench.run("a judge", count, *judged(url))


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    isolate(Path(sys.argv[2]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        bench = Bench(Path(sys.argv[1]).resolve(), Path(folder))
        for part in (formats, kinds, commands, growth):
            if part.__name__ in sys.argv[3:] or len(sys.argv) == 3:
                part(bench)
        bench.finish()


if __name__ == "__main__":
    main()
