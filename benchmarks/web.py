"""Times the web UI's pages and the report on a large run, and the grid of an experiment with many variants.

    python benchmarks/web.py target/release/evalpipe --rows 1000000

Each page is asked for five times. A search uses a new word each time, so none is answered from memory.
The slowest time of a page is usually its first, before the server holds anything of that run.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

PIPELINE = """
[data]
path = "data.jsonl"
slice_by = "topic"
[metrics]
f1_score = {}
rougeL = {}
exact_match = {}
"""
REPEATS = 5
GRID_ROWS = 1000


def write_data(path: Path, rows: int) -> None:
    source = random.Random(0)
    words = [f"{source.getrandbits(24):x}" for _ in range(5000)]
    with path.open("w") as file:
        for row in range(rows):
            text = source.choices(words, k=45)
            query, response, reference = (
                " ".join(part) for part in (text[:10], text[10:30], text[10 + row % 16 :][:20])
            )
            cells = {
                "id": f"r{row}",
                "topic": f"t{row % 8}",
                "query": query,
                "response": response,
                "reference": reference,
            }
            file.write(json.dumps(cells) + "\n")


def write_grid(folder: Path, variants: int) -> None:
    source = random.Random(1)
    words = [f"{source.getrandbits(24):x}" for _ in range(200)]
    names = [f"v{number}" for number in range(variants)]
    with (folder / "grid.jsonl").open("w") as file:
        for row in range(GRID_ROWS):
            cells = {name: " ".join(source.choices(words, k=20)) for name in ["query", "reference", *names]}
            file.write(json.dumps({"id": f"r{row}", **cells}) + "\n")
    tables = "".join(f'{name} = {{ column = "{name}" }}\n' for name in names)
    pipeline = f'[data]\npath = "grid.jsonl"\n[variants]\n{tables}[metrics]\nf1_score = {{}}\n'
    (folder / "grid.toml").write_text(pipeline)


def milliseconds(url: str) -> float:
    start = time.perf_counter()
    with urllib.request.urlopen(url) as reply:
        reply.read()
    return 1000 * (time.perf_counter() - start)


def time_run(run_url: str, rows: int) -> None:
    print(f"{'first page, which loads the scores':36} {milliseconds(run_url + '/rows'):6.0f} ms")
    pages = {
        "overview": "",
        "last page": f"/rows?page={rows // 50}",
        "sorted, middle page": f"/rows?sort=f1_score&order=desc&page={rows // 100}",
        "filtered and sorted": "/rows?slice=topic%3Dt3&metric=rougeL&min=0.3&sort=f1_score",
        "any score failed": "/rows?state=failed",
        "search, rare text": "/rows?q=r4321{turn}&sort=f1_score",
        "search, common text": "/rows?q=a{turn}&sort=f1_score",
        "one row": f"/row?at={rows - 1}",
        "one row of a sorted list": f"/row?at={rows // 2}&sort=f1_score",
    }
    time_pages(run_url, pages)


def time_grid(experiment_url: str, variants: int) -> None:
    pages = {
        f"grid of {variants} variants": "/rows?page=2",
        "where scores differ": "/rows?show=scores",
        "where answers differ": "/rows?show=answers",
        "its decision table": "",
    }
    time_pages(experiment_url, pages)


def time_pages(url: str, pages: dict[str, str]) -> None:
    for name, path in pages.items():
        times = [milliseconds(url + path.format(turn=turn)) for turn in range(REPEATS)]
        print(f"{name:36} {statistics.median(times):6.0f} ms, slowest {max(times):.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--variants", type=int, default=50)
    options = parser.parse_args()
    binary = options.binary.resolve()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        env = {
            **os.environ,
            "EVALPIPE_STORE": str(folder / "store"),
            "MLFLOW_TRACKING_URI": "",
            "EVALPIPE_TOKEN": "",
        }
        write_data(folder / "data.jsonl", options.rows)
        (folder / "pipeline.toml").write_text(PIPELINE)
        write_grid(folder, options.variants)
        grid, run = (
            json.loads(subprocess.check_output([binary, "run", file, "-q", "--json"], cwd=folder, env=env))[
                "runs"
            ][0]
            for file in ("grid.toml", "pipeline.toml")
        )
        print(f"{options.rows:,} rows, {(folder / 'data.jsonl').stat().st_size / 1e6:.0f} MB of data")

        start = time.perf_counter()
        report = json.loads(subprocess.check_output([binary, "report", "--json"], cwd=folder, env=env))
        print(f"report: {report['bytes'] / 1e6:.1f} MB in {time.perf_counter() - start:.2f} s")

        command = [binary, "serve", "--port", "0", "--json"]
        with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                url = json.loads(server.stdout.readline())["url"]
                time_run(f"{url}/runs/{run['id']}", options.rows)
                time_grid(f"{url}/experiments/{grid['group']['id']}", options.variants)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
