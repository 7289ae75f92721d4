"""Times `evalpipe.evaluate` beside the command line, and beside azure-ai-evaluation.

usage: python_api.py EVALPIPE_BINARY [--azure PYTHON] [--rows N] [--repeats N]

Each contender is a whole process, from start to result files. CPU time includes its children.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUILT_IN = ["f1_score", "bleu", "rougeL"]
# The same script serves both packages.
TRIVIAL = """
from {package} import evaluate

def answer_length(*, response):
    return {{"length": len(response)}}

if __name__ == "__main__":
    result = evaluate(data="rows.jsonl", evaluators={{"own": answer_length}}, output_path="{output}")
    open("mean.txt", "w").write(str(result["metrics"]["own.length"]))
"""


def write_rows(path: Path, count: int) -> float:
    """Returns the responses' mean length."""
    choices = random.Random(0)
    words = ["".join(choices.choices("etaoinshrdlu", k=choices.randint(2, 9))) for _ in range(3000)]
    lengths = []
    with path.open("w") as file:
        for number in range(count):
            truth = choices.choices(words, k=30)
            response = " ".join(word if choices.random() < 0.7 else choices.choice(words) for word in truth)
            row = {"query": f"Question {number}?", "response": response, "ground_truth": " ".join(truth)}
            file.write(json.dumps(row) + "\n")
            lengths.append(len(response))
    return statistics.mean(lengths)


def timed(command: list[str], folder: Path, env: dict[str, str]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=os.path.abspath)
    parser.add_argument("--azure", help="a Python with azure-ai-evaluation, which is run once")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    built_in = (
        f"import evalpipe; evalpipe.evaluate(data='rows.jsonl', metrics_list={BUILT_IN}, output_path='out')"
    )
    contenders = {
        "command line, built-ins": [
            given.binary,
            "run",
            "rows.jsonl",
            "--out=out",
            *(f"-m{m}" for m in BUILT_IN),
        ],
        "evaluate(), built-ins": [sys.executable, "-c", built_in],
        "evaluate(), a function": [sys.executable, "ours.py"],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        env = {
            "PATH": os.environ["PATH"],
            "HOME": name,
            "PYTHONPATH": str(Path(__file__).resolve().parent.parent / "python"),
            "EVALPIPE_BINARY": given.binary,
            "EVALPIPE_STORE": str(folder / "store"),
            "DO_NOT_TRACK": "1",
        }
        mean = write_rows(folder / "rows.jsonl", given.rows)
        (folder / "ours.py").write_text(TRIVIAL.format(package="evalpipe", output="out"))
        (folder / "theirs.py").write_text(TRIVIAL.format(package="azure.ai.evaluation", output="out.json"))

        def check_mean() -> None:
            if abs(float((folder / "mean.txt").read_text()) - mean) > 1e-6:
                raise SystemExit("the function's mean is wrong")
            (folder / "mean.txt").unlink()

        rounds = [
            [timed(contender, folder, env) for contender in contenders.values()] for _ in range(given.repeats)
        ]
        check_mean()
        times = dict(zip(contenders, zip(*rounds)))
        if given.azure:
            times["azure-ai-evaluation, a function"] = (timed([given.azure, "theirs.py"], folder, env),)
            check_mean()
    print(f"| {given.rows:,} rows | Median seconds | Median CPU seconds |\n|---|---|---|")
    for title, own in times.items():
        wall, cpu = map(statistics.median, zip(*own))
        print(f"| {title} | {wall:.2f} | {cpu:.2f} |")


if __name__ == "__main__":
    main()
