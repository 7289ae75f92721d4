"""Times simulated conversations against the limit that latency and concurrency set.

    cargo build --release && python benchmarks/conversations.py

The simulated user and the application share one mock model, so each turn is two calls. The time is
the whole command's, from its start to the written dataset.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONVERSATIONS, TURNS, LATENCY_MS, CONCURRENCY = 640, 5, 200, 64
REPLY = json.dumps({"done": False, "message": "Tell me more about option {score}."})
PIPELINE = f"""
[simulate]
tasks = "tasks.txt"
max_turns = {TURNS}

[variants.app]
template = "{{{{ messages }}}}"

[models.default]
model = "mock"
concurrency = {CONCURRENCY}
"""


def measure(binary: Path, url: str, folder: Path) -> str:
    (folder / "pipeline.toml").write_text(f'{PIPELINE}base_url = "{url}"\n')
    (folder / "tasks.txt").write_text("".join(f"Ask about order {n}\n" for n in range(CONVERSATIONS)))
    before, started = os.times(), time.perf_counter()
    command = [str(binary), "simulate", "--json", "--quiet"]
    made = json.loads(subprocess.check_output(command, cwd=folder, env={"EVALPIPE_STORE": "store"}))
    wall, after = time.perf_counter() - started, os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    with urllib.request.urlopen(url.removesuffix("/v1") + "/stats") as reply:
        served = json.load(reply)
    calls = 2 * TURNS * CONVERSATIONS
    if (made["made"], made["failed"], served["answered"]) != (CONVERSATIONS, 0, calls):
        raise SystemExit(f"the work was not all done: {made} {served}")
    limit = calls * LATENCY_MS / 1000 / CONCURRENCY
    peak = served["peak_in_flight"]
    return f"| {calls:,} | {peak} | {limit:.1f} | {wall:.2f} | {limit / wall:.1%} | {cpu:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/evalpipe")
    binary = parser.parse_args().binary.resolve()
    mock = [sys.executable, str(ROOT / "tests/mock_model.py"), f"--latency-ms={LATENCY_MS}", "--reply", REPLY]
    with subprocess.Popen(mock, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            with tempfile.TemporaryDirectory() as folder:
                row = measure(binary, server.stdout.readline().split()[1], Path(folder))
        finally:
            server.kill()
    print(
        "| Calls | Most at once | Limit s | Wall s | Share of the limit | CPU s |\n|---|---|---|---|---|---|"
    )
    print(row)


if __name__ == "__main__":
    main()
