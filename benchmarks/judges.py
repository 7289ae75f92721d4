"""Times one judge a row against the mock model server, beside promptfoo and Inspect. Needs Linux.

    python3 benchmarks/judges.py target/release/evalpipe PEERS

The peers are installed into PEERS if they are not there; that needs uv and micromamba. Every figure is a
whole process at concurrency 64, with no cached replies and results on disk.
"""

from __future__ import annotations

import json
import math
import shutil
import sys
import tempfile
import urllib.request
from pathlib import Path

from peer_tools import CONCURRENCY, isolate, promptfoo
from timing import Cost, measure, mock_model, write_rows

JOBS = Path(__file__).resolve().parent / "judge_peers"
# What each tool's own parser takes for a verdict.
REPLIES = {
    "evalpipe": '{"reason": "mock", "score": {score}}',
    "evalpipe, Responses": '{"reason": "mock", "score": {score}}',
    "promptfoo": '{"reason": "mock", "pass": true, "score": 0.{score}}',
    "inspect": "Mock reasoning. GRADE: C",
}
# The mock's options, the rows, the least time that they allow, and whether the peers run too.
CASES: list[tuple[str, int, float | None, bool]] = [
    ("", 3, None, True),
    ("", 1000, None, True),
    ("", 20_000, None, False),
    ("--latency-ms 200", 1000, math.ceil(1000 / CONCURRENCY) * 0.2, True),
    ("--latency-ms 200 --spread 1", 1000, 1000 / CONCURRENCY * 0.2, False),
    ("--rps 50", 1000, 1000 / 50, False),
    ("--fail 0.1 --drop 0.05 --hang 0.01", 1000, None, False),
]


def time_tool(tool: str, binary: Path, peers: Path, rows: Path, url: str, hangs: bool) -> Cost:
    folder = rows.parent
    env = {"OPENAI_API_KEY": "mock", "OPENAI_BASE_URL": url}
    if tool.startswith("evalpipe"):
        settings = ["max_error_rate=0", f"models.default={{model='mock', concurrency={CONCURRENCY}}}"]
        settings += ["models.default.timeout='2s'"] if hangs else []
        settings += ["models.default.api='responses'"] if tool.endswith("Responses") else []
        options = [part for setting in settings for part in ("--set", setting)]
        return measure([binary, "run", rows, "-m", "correctness", "--out", "out", *options], folder, env)
    if tool == "inspect":
        shutil.copy(JOBS / "inspect_job.py", folder)
        options = f"--model openai-api/mock/mock --max-connections {CONCURRENCY} --display plain".split()
        command = [str(peers / "inspect/bin/inspect"), "eval", "inspect_job.py@judge", "-T", f"rows={rows}"]
        return measure(command + options, folder, {**env, "MOCK_API_KEY": "mock", "MOCK_BASE_URL": url})
    env.update(PEER_ROWS=str(rows), PEER_BASE_URL=url)
    return promptfoo(peers, JOBS / "promptfoo_job.js", folder, env)


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    binary, peers = (Path(argument).resolve() for argument in sys.argv[1:3])
    isolate(peers)
    print(
        "| Server | Rows | Tool | Wall s | Of the limit | CPU ms a row | Peak MB | 429s |\n"
        + "|---" * 8
        + "|"
    )
    for server, count, least, with_peers in CASES:
        for tool in (
            REPLIES if with_peers and "--alone" not in sys.argv else ["evalpipe", "evalpipe, Responses"]
        ):
            options = ("--reply", REPLIES[tool], *server.split())
            with tempfile.TemporaryDirectory() as folder, mock_model(*options) as url:
                rows = write_rows(Path(folder, "rows.jsonl"), count, words=55)
                cost = time_tool(tool, binary, peers, rows, url, "--hang" in server)
                with urllib.request.urlopen(url.replace("/v1", "/stats")) as reply:
                    seen = json.load(reply)
            if seen["distinct_answered"] < count:
                sys.exit(f"{tool} got answers for only {seen['distinct_answered']} of {count} rows")
            share = f"{least / cost.wall:.0%}" if least else ""
            figures = f"{cost.wall:.3f} | {share} | {1000 * cost.cpu / count:.3f} | {cost.peak_mb:.0f}"
            print(
                f"| {server or 'no latency'} | {count} | {tool} | {figures} | {seen['throttled']} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
