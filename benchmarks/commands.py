"""Times evalpipe's commands, input formats and kinds of metric as whole processes. Needs Linux.

    uv run --with pyarrow --with openpyxl benchmarks/commands.py target/release/evalpipe [PART...]

The parts are formats, metrics, kinds, commands and growth. The rows are made up, with 17 words a text.
"""

from __future__ import annotations

import csv
import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from timing import Cost, made_up_rows, measure, mock_model, write_rows

WORDS = 17
SMALL, USUAL, LARGE = 3, 100_000, 1_000_000
COMMAND = """import json, sys
for line in sys.stdin:
    request = json.loads(line)
    print(json.dumps({"id": request["id"], "result": len(request["row"]["response"])}), flush=True)"""
FUNCTIONS = "def size(response): return len(response)\ndef echo(ground_truth): return ground_truth"


class Bench:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary, self.folder = binary, folder
        (folder / "own.py").write_text(FUNCTIONS)
        (folder / "program.py").write_text(COMMAND)

    def rows(self, count: int) -> Path:
        path = self.folder / f"{count}.jsonl"
        return path if path.exists() else write_rows(path, count, WORDS)

    def time(self, what: str, rows: int, *arguments: str | Path, keep_store: bool = False) -> None:
        """Prints the best of a few turns where a turn is quick."""
        costs: list[Cost] = []
        while len(costs) < 5 and sum(cost.wall for cost in costs) < 1.5:
            if not keep_store:
                shutil.rmtree(self.folder / ".evalpipe", ignore_errors=True)
            env = {"EVALPIPE_PYTHON": sys.executable, "EVALPIPE_STORE": ".evalpipe"}
            costs.append(measure([self.binary, *arguments], self.folder, env))
        best = min(costs, key=lambda cost: cost.wall)
        print(f"| {what} | {rows:,} | {best.wall:.3f} | {best.cpu:.3f} | {best.peak_mb:.0f} |", flush=True)

    def run(self, what: str, rows: int, *settings: str, keep_store: bool = False) -> None:
        options = [part for setting in settings for part in ("--set", setting)]
        self.time(what, rows, "run", self.rows(rows), *options, keep_store=keep_store)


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
        for count in (SMALL, USUAL):
            path = bench.folder / f"data.{extension}"
            write(path, list(made_up_rows(count, WORDS)))
            bench.time(
                f"`exact_match` on .{extension}", count, "run", path, "-m", "exact_match", "--out", "out"
            )


def metrics(bench: Bench) -> None:
    """Each code metric that takes these rows with no options."""
    for metric in json.loads(subprocess.check_output([bench.binary, "metrics", "--json"])):
        trial: list[str | Path] = [bench.binary, "run", bench.rows(SMALL), "-m", metric["name"]]
        is_local = "model" not in metric["options"].get("properties", {})
        if is_local and subprocess.run(trial, cwd=bench.folder, capture_output=True).returncode == 0:
            for count in (SMALL, USUAL):
                bench.run(f"`{metric['name']}`", count, f"metrics.{metric['name']}={{}}")


def judged(url: str) -> list[str]:
    model = f"models.default={{model='mock', base_url='{url}', concurrency=64}}"
    return [model, "metrics.own={template='Rate {{query}} {{response}}', scale=[1, 5]}"]


def kinds(bench: Bench) -> None:
    program = json.dumps([sys.executable, "program.py"])
    for count in (SMALL, USUAL):
        bench.run("an expression", count, "metrics.own.expr=response | length")
        bench.run("a Python metric", count, "metrics.own.python=own.py:size")
        bench.run("a command metric", count, f"metrics.own.command={program}")
        bench.run("a Python variant", count, "variants.v.python=own.py:echo", "metrics.exact_match={}")
        with mock_model() as url:
            bench.run("a judge", count, *judged(url))
            bench.run("a judge, cached", count, *judged(url), keep_store=True)


def commands(bench: Bench) -> None:
    five = [f"metrics.{name}={{}}" for name in ("bleu", "rouge1", "rouge2", "rougeL", "f1_score")]
    variants = ["variants.a.column=ground_truth", "variants.b.column=response"]
    for count in (SMALL, USUAL):
        bench.run("`run`: two variants, five metrics", count, *variants, *five)
        for command in ("compare latest/a latest/b", "show latest/b", "report latest --out r.html"):
            bench.time(f"`{command}`", count, *command.split(), keep_store=True)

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
    for count in (USUAL, LARGE):
        bench.run(
            "`bleu`, `rougeL` and `f1_score`",
            count,
            *(f"metrics.{m}={{}}" for m in ("bleu", "rougeL", "f1_score")),
        )
        bench.run("a Python variant", count, "variants.v.python=own.py:echo", "metrics.exact_match={}")
        with mock_model() as url:
            bench.run("a judge", count, *judged(url))


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print("| What | Rows | Wall s | CPU s | Peak MB |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(sys.argv[1]).resolve(), Path(folder))
        for part in (formats, metrics, kinds, commands, growth):
            if part.__name__ in sys.argv[2:] or len(sys.argv) == 2:
                part(bench)


if __name__ == "__main__":
    main()
