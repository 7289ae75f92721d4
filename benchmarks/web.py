"""Times the web UI's pages and the report on a large run.

    python benchmarks/web.py target/release/evalpipe --rows 1000000

Each page is asked for five times. A search uses a new word each time, so none is answered from memory.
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


def milliseconds(url: str) -> float:
    start = time.perf_counter()
    with urllib.request.urlopen(url) as reply:
        reply.read()
    return 1000 * (time.perf_counter() - start)


def time_pages(run_url: str, rows: int) -> None:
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
    }
    for name, path in pages.items():
        times = [milliseconds(run_url + path.format(turn=turn)) for turn in range(REPEATS)]
        print(f"{name:36} {statistics.median(times):6.0f} ms, slowest {max(times):.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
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
        run = json.loads(subprocess.check_output([binary, "run", "-q", "--json"], cwd=folder, env=env))[
            "runs"
        ][0]
        results = next(folder.glob("store/runs/*/eval_results.jsonl"))
        print(f"{options.rows:,} rows, {results.stat().st_size / 1e6:.0f} MB of results")

        start = time.perf_counter()
        report = json.loads(subprocess.check_output([binary, "report", "--json"], cwd=folder, env=env))
        print(f"report: {report['bytes'] / 1e6:.1f} MB in {time.perf_counter() - start:.2f} s")

        command = [binary, "serve", "--port", "0", "--json"]
        with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                time_pages(f"{json.loads(server.stdout.readline())['url']}/runs/{run['id']}", options.rows)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
