"""The space that repeated runs take in the store, and the memory that listing them takes. Needs Linux.

usage: store.py EVALPIPE

The rows are made up and all differ. Each variant is a Python function whose answers are new in every run.
"""

from __future__ import annotations

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from bench import WORDS, options
from timing import measure

APP = """import random
def answer(ground_truth):
    words = ground_truth.split()
    return " ".join(random.sample(words, len(words)))
"""
METRICS = ["metrics.f1_score={}", "metrics.rougeL={}"]
ENV = {"EVALPIPE_PYTHON": sys.executable, "EVALPIPE_STORE": ".evalpipe"}


def write_data(folder: Path, rows: int, context_words: int) -> int:
    """Gives the file's size."""
    draw = random.Random(7)
    vocabulary = ["".join(draw.choices("aeiounrstlmdkp", k=draw.randint(2, 9))) for _ in range(5000)]
    lengths = {"query": 10, "response": WORDS, "ground_truth": WORDS, "context": context_words}
    with (folder / "rows.jsonl").open("w") as out:
        for number in range(rows):
            texts = {name: " ".join(draw.choices(vocabulary, k=words)) for name, words in lengths.items()}
            out.write(json.dumps({"id": number, "topic": f"t{number % 1000}", **texts}) + "\n")
        return out.tell()


def run_often(binary: Path, folder: Path, times: int, *settings: str) -> int:
    """Gives the store's size."""
    for _ in range(times):
        measure([binary, "run", "rows.jsonl", *options(*METRICS, *settings)], folder, ENV)
    return sum(path.stat().st_size for path in (folder / ".evalpipe").rglob("*") if path.is_file())


def eight_variants(binary: Path, folder: Path, context_words: int) -> float:
    (folder / "app.py").write_text(APP)
    size = write_data(folder, 2000, context_words)
    variants = [f"variants.v{number}.python=app.py:answer" for number in range(8)]
    times = run_often(binary, folder, 5, *variants) / size
    print(
        f"Five runs of eight variants, with {context_words} words of context: {times:.1f} times the dataset"
    )
    return times


def reruns(binary: Path, folder: Path) -> float:
    size = write_data(folder, 21_500, 300) / 1e6
    stored = run_often(binary, folder, 20) / 1e6
    print(f"Twenty runs on {size:.0f} MB: {stored:.0f} MB")
    return stored


def listing(binary: Path, folder: Path) -> None:
    write_data(folder, 5000, 0)
    run_often(binary, folder, 100, "data.slice_by=['topic']")
    command, env = [str(binary), "serve", "--port", "0", "--json"], {"PATH": os.environ["PATH"], **ENV}
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            urllib.request.urlopen(json.loads(server.stdout.readline())["url"]).read()
            peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0]
        finally:
            server.kill()
    print(f"`serve` on 100 runs with 1,000 slices: {int(peak) / 1024:.0f} MB")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    binary = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as name:

        def folder() -> Path:
            return Path(tempfile.mkdtemp(dir=name))

        times = eight_variants(binary, folder(), 300)
        eight_variants(binary, folder(), 0)
        stored = reruns(binary, folder())
        listing(binary, folder())
    sys.exit(times >= 3 or stored >= 100)


if __name__ == "__main__":
    main()
