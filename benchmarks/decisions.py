"""Calls per decision: races and early passes replayed through the binary, and how soon `--watch` answers.

usage: decisions.py EVALPIPE GRID.csv.gz... [--seeds N]

A grid has an `id` column, and each variant's recorded score on each row.
"""

from __future__ import annotations

import argparse
import csv
import gzip
import json
import random
import shutil
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from timing import measure, mock_model, write_rows

Grid = list[list[float]]


def races(binary: Path, grid: Grid, seeds: range, top: str = "") -> Iterator[dict[str, Any]]:
    """Each variant is a column of the data, so an answer stands for a call and costs nothing."""
    variants = range(len(grid[0]))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lines: list[list[Any]] = [
            ["query", *(f"v{at}" for at in variants)],
            *([at, *row] for at, row in enumerate(grid)),
        ]
        (folder / "rows.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
        tables = "".join(f'[variants.{at}]\ncolumn = "v{at}"\n' for at in variants)
        metric = 'score = { expr = "response | float", scale = [0, 1] }'
        (folder / "pipeline.toml").write_text(
            f'{top}\n[data]\npath = "rows.csv"\n[metrics]\n{metric}\n{tables}'
        )
        for seed in seeds:
            command = [str(binary), "run", "--race", "score", "--json", "--set", f"data.seed={seed}"]
            yield json.loads(measure(command, folder).output)["race"]
            shutil.rmtree(folder / ".evalpipe")


def race_on_grid(binary: Path, path: Path, seeds: int) -> None:
    with gzip.open(path, "rt") as file:
        grid = [list(map(float, row[1:])) for row in list(csv.reader(file))[1:]]
    means = [statistics.fmean(column) for column in zip(*grid, strict=True)]
    cells = len(grid) * len(means)
    for label, top in (("no budget", ""), ("a tenth as the budget", f"max_requests = {cells // 10}")):
        found = list(races(binary, grid, range(seeds), top))
        behind = [max(means) - means[int(race["winner"])] for race in found]
        best, near = (sum(gap <= most for gap in behind) for most in (0, 0.01))
        share = statistics.fmean(race["answers"] for race in found) / cells
        print(
            f"{path.name}, {label}: best {best}, within a point {near} of {seeds}; {share:.1%} of the calls"
        )


def equal_variants(binary: Path, seeds: int) -> None:
    sole = 0
    for seed in range(seeds):
        rng = random.Random(seed)
        grid = [[float(rng.random() < 0.7) for _ in range(3)] for _ in range(500)]
        sole += not next(races(binary, grid, range(seed, seed + 1)))["tied"]
    print(f"Three equal variants, 500 rows: a sole winner in {sole} of {seeds}")


def early_pass(binary: Path, seeds: int) -> None:
    """Each row has a chance of its own to be right, so about one in eight flips between runs."""
    application = (
        "import os, random\n"
        "def answer(query):\n"
        "    chance = random.Random(query).betavariate(0.8, 0.2) * float(os.environ['SKILL'])\n"
        "    return 'yes' if random.Random(query + os.environ['SEED']).random() < chance else 'no'\n"
    )
    pipeline = (
        '[data]\npath = "rows.csv"\n[variants.app]\npython = "app.py:answer"\n'
        "[metrics]\nexact_match = {}\n[gates]\nexact_match = { max_drop = 0.05 }\n"
    )
    runs: dict[str, list[dict[str, Any]]] = {"1": [], "0.9": []}
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "app.py").write_text(application)
            (folder / "pipeline.toml").write_text(pipeline)
            (folder / "rows.csv").write_text(
                "query,ground_truth\n" + "".join(f"q{n},yes\n" for n in range(2000))
            )
            measure([binary, "run"], folder, {"SKILL": "1", "SEED": f"first {seed}"})
            for skill, found in runs.items():
                command = f'"$0" run --early-stop --json --set data.seed={seed} || [ $? = 1 ] || [ $? = 3 ]'
                cost = measure(
                    ["sh", "-c", command, binary], folder, {"SKILL": skill, "SEED": f"{skill} {seed}"}
                )
                found.append(json.loads(cost.output))
    for label, found in zip(("Unchanged", "Eight points worse"), runs.values(), strict=True):
        passed = sum(report["gates"][0]["outcome"] == "passed" for report in found)
        share = statistics.fmean(report["runs"][0]["metrics"]["exact_match"]["n"] for report in found) / 2000
        print(f"{label}, 2,000 rows, --early-stop: passed {passed} of {seeds}; {share:.1%} of the calls")


def against_a_slow_model(binary: Path) -> None:
    with tempfile.TemporaryDirectory() as name, mock_model("--latency-ms", "200") as url:
        folder = Path(name)
        write_rows(folder / "rows.jsonl", 300, words=5)
        for number in range(8):
            (folder / f"{number}.txt").write_text(f"{number} {{{{query}}}}")
        prompts = json.dumps([f"{number}.txt" for number in range(8)])
        (folder / "pipeline.toml").write_text(
            f'[data]\npath = "rows.jsonl"\n[models.default]\nmodel = "m"\nbase_url = "{url}"\n'
            "concurrency = 32\n"
            f'[metrics]\nscore = {{ expr = "response | int" }}\n[variants.v]\nprompt = {prompts}\n'
        )
        measure([binary, "run", "--race", "score"], folder)
        with urllib.request.urlopen(url.replace("/v1", "/stats")) as reply:
            seen = json.load(reply)
        print(f"A race keeps the endpoint at {0.2 * seen['answered'] / 32 / seen['busy_seconds']:.0%}")
        print(f"--watch answers {1000 * watch_delay(binary, folder, url):.0f} ms after the last reply")


def watch_delay(binary: Path, folder: Path, url: str) -> float:
    """The median of five edits to one of eight prompts."""
    delays, log = [], url.replace("/v1", "/stats")
    command = [str(binary), "run", "--watch", "--limit", "32"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as watching:
        assert watching.stderr
        for edit in range(6):
            next(line for line in watching.stderr if line.startswith(b"Watching"))
            shown = time.monotonic()
            with urllib.request.urlopen(log) as reply:
                delays.append(shown - json.load(reply)["last_answer"])
            (folder / "0.txt").write_text(f"Edit {edit} {{{{query}}}}")
        watching.kill()
    return float(statistics.median(delays[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda path: Path(path).resolve())
    parser.add_argument("grids", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=100)
    given = parser.parse_args()
    against_a_slow_model(given.binary)
    for grid in given.grids:
        race_on_grid(given.binary, grid, given.seeds)
    equal_variants(given.binary, given.seeds)
    early_pass(given.binary, given.seeds)


if __name__ == "__main__":
    main()
