"""Measures how often `evalpipe why` names a planted cause, and what that costs, beside `git bisect run`.

    python benchmarks/why.py target/release/evalpipe [--histories 108] [--noise 40] [--seed 0]

Each history has 400 rows and 5 to 30 commits: notes, harmless edits of the code and the prompt, and now
and then a commit that cannot run. One cause hits 10% to 25% of the rows. A history of noise alone has no
cause, and its second run is the worst of twenty. The model and the judge are made up, in why_world.py.
Cost is the requests that reach the model server, over those of one full run.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import why_world
from why_world import BAD_LINE, STRICT_JUDGE, WEAK_MODEL, World

ROWS = 400
# What is planted, and the kind that `why` should give it.
CAUSES = {
    "commit": "commit",
    "prompt": "prompt",
    "model": "model",
    "provider": "model",
    "judge": "judge",
    "data": "data",
}
PIPELINE = """
[models.default]
model = "large-1"
base_url = "{url}"
[models.judge]
model = "judge-1"
base_url = "{url}"
[data]
path = "rows.jsonl"
[variants.app]
steps = [{{ python = "app.py:retrieve" }}, {{ prompt = "answer.txt" }}]
[metrics]
quality = {metric}
"""
FILES = {
    ".gitignore": "__pycache__\n",
    "app.py": "from search import passage\ndef retrieve(query):\n    return {'context': passage(query)}\n",
    "search.py": "LOST = []\ndef passage(query):\n    return 'nothing' if int(query[9:]) in LOST else 'it'\n",
    "answer.txt": "Answer from the passage.\nPassage: {{context}}\n{{query}}\n",
    "judge.txt": "Give 1 if they agree, else 0.\nResponse: {{response}}\nReference: {{ground_truth}}\n",
    "notes.md": "",
}


class Provider(ThreadingHTTPServer):
    request_queue_size = 128
    world: World
    requests = 0
    lock = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Provider

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        prompt, world = "\n".join(message["content"] for message in request["messages"]), self.server.world
        with self.server.lock:
            self.server.requests += 1
            is_judge = request["model"] == "judge-1"
            text = str(int(world.judge(prompt))) if is_judge else world.answer(request["model"], prompt)
        choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        body = json.dumps({"choices": [choice]}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))


@dataclasses.dataclass
class Result:
    cause: str
    is_noisy: bool
    is_right: bool
    cost: float
    is_bisect_right: bool
    bisect_cost: int


class History:
    """One project, with a run before its commits and one after."""

    def __init__(self, binary: Path, folder: Path, server: Provider, seed: int, cause: str, is_noisy: bool):
        self.binary, self.folder, self.server, self.cause = binary, folder / "project", server, cause
        self.draw = draw = random.Random(seed)
        chances = [draw.random() ** 0.3 if is_noisy else float(draw.random() < 0.8) for _ in range(ROWS)]
        hit = draw.sample(range(ROWS), draw.randint(ROWS // 10, ROWS // 4))
        self.world = server.world = World(seed, chances, hit, 0.1 if is_noisy else 0, is_noisy)
        self.is_judged = cause == "judge" or draw.random() < 0.15
        self.env = {name: os.environ[name] for name in ["PATH", "HOME", "TMPDIR"] if name in os.environ}
        self.env.update(EVALPIPE_PYTHON=sys.executable, EVALPIPE_STORE=str(folder / "store"))
        self.env["PYTHONDONTWRITEBYTECODE"] = "1"

    def git(self, *arguments: str) -> str:
        command = ["git", "-c", "user.name=B", "-c", "user.email=b@example.com", *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True
        ).stdout.strip()

    def evalpipe(self, *arguments: str) -> Any:
        command = [str(self.binary), *arguments, "--json"]
        ended = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert ended.returncode in (0, 3), ended.stderr
        return json.loads(ended.stdout)

    def mean_of_a_run(self) -> float:
        return float(self.evalpipe("run", "--no-cache")["runs"][0]["metrics"]["quality"]["mean"])

    def edit(self, name: str, old: str, new: str) -> None:
        file = self.folder / name
        file.write_text(file.read_text().replace(old, new, 1))

    def write_rows(self, edited: list[int]) -> None:
        rows = [
            {
                "id": row,
                "query": f"Question {row}",
                "ground_truth": f"{'reply' if row in edited else 'answer'} {row}",
            }
            for row in range(ROWS)
        ]
        (self.folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def start(self) -> None:
        self.folder.mkdir()
        metric = '{ prompt = "judge.txt", scale = [0, 1] }' if self.is_judged else '{ type = "exact_match" }'
        pipeline = PIPELINE.format(url=f"http://127.0.0.1:{self.server.server_port}/v1", metric=metric)
        for name, text in {**FILES, "pipeline.toml": pipeline}.items():
            (self.folder / name).write_text(text)
        self.write_rows([])
        self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-qm", "Start")

    def plant(self) -> bool:
        """Says whether the cause is in a commit."""
        if self.cause == "commit":
            self.edit("search.py", "LOST = []", f"LOST = {self.world.hit}")
        elif self.cause == "prompt":
            self.edit("answer.txt", "Passage:", f"Be kind.\n{BAD_LINE}\nBe exact.\nPassage:")
        elif self.cause == "model":
            self.edit("pipeline.toml", "large-1", WEAK_MODEL)
        elif self.cause == "data":
            self.write_rows(self.world.hit)
        elif self.cause == "judge" and self.draw.random() < 0.5:
            self.edit("judge.txt", "Response:", f"{STRICT_JUDGE}\nResponse:")
        else:
            self.world.has_drifted, self.world.is_judge_harsher = (
                self.cause == "provider",
                self.cause == "judge",
            )
            return False
        return True

    def make_commits(self) -> str | None:
        """Gives the guilty commit, if there is one."""
        count, guilty = self.draw.randint(5, 30), None
        planted, broken = self.draw.randrange(count), self.draw.randrange(3 * count)
        # Next to a commit that cannot run, no method could tell which is guilty.
        if broken >= count - 1 or planted in (broken, broken + 1):
            broken = -2
        for number in range(count):
            name = self.draw.choice(
                ["notes.md", "notes.md", "search.py", "search.py", "app.py", "answer.txt"]
            )
            self.edit(name, "", f"Hint {number}.\n" if name == "answer.txt" else f"# Change {number}\n")
            if number in (broken, broken + 1):
                self.edit("search.py", *(["def ", "dfe "] if number == broken else ["dfe ", "def "]))
            is_guilty = number == planted and self.plant()
            self.git("commit", "-qam", f"Change {number}")
            guilty = self.git("rev-parse", "HEAD") if is_guilty else guilty
        return guilty

    def bisect(self, first: str, least: float) -> tuple[str | None, int]:
        """The commit that `git bisect run` blames, and its number of full runs."""
        state, log = self.folder.with_name("world.json"), self.folder.with_name("runs.log")
        state.write_text(json.dumps(dataclasses.asdict(self.world)))
        log.write_text("")
        self.git("bisect", "start", "HEAD", first)
        said = self.git(
            "bisect", "run", sys.executable, "-S", why_world.__file__, str(state), str(least), str(log)
        )
        found = re.search(r"(\w{40}) is the first '?bad'? commit", said)
        return found[1] if found else None, len(log.read_text())

    def measure(self) -> tuple[Result, Any]:
        self.start()
        first, before = self.git("rev-parse", "HEAD"), self.mean_of_a_run()
        guilty = self.make_commits()
        if self.cause == "noise":
            nights = [[self.draw.random() < chance for chance in self.world.chances] for _ in range(20)]
            self.world.fixed = min(nights, key=sum)
        self.server.requests = 0
        after = self.mean_of_a_run()
        self.world.fixed, full, self.server.requests = [], self.server.requests, 0
        found = self.evalpipe("why")
        blamed = [cause for cause in found["causes"] if cause["kind"] != "noise"]
        top = blamed[0] if blamed else {}
        is_right = top.get("kind") == CAUSES.get(self.cause)
        if is_right and self.cause == "commit":
            is_right = top["name"] == guilty and not top["among"]
        elif is_right and self.cause == "prompt":
            is_right = top["lines"] == [f"+{BAD_LINE}"]
        elif is_right and self.cause in ("model", "provider"):
            is_right = top["type"] == self.cause
        bisected, runs = self.bisect(first, (before + after) / 2)
        cost = self.server.requests / full
        return Result(self.cause, self.world.is_noisy, is_right, cost, bisected == guilty, runs), found


def report(title: str, results: list[Result]) -> float:
    """Prints a line of the table, and gives the share of right answers."""
    if not results:
        return 1
    right, costs = sum(result.is_right for result in results), sorted(result.cost for result in results)
    cells = [title, len(results), right, f"{statistics.median(costs):.2f}", f"{costs[-1]:.2f}"]
    cells += [
        sum(result.is_bisect_right for result in results),
        statistics.median(result.bisect_cost for result in results),
    ]
    print("| " + " | ".join(map(str, cells)) + " |")
    return right / len(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=lambda text: Path(text).resolve())
    parser.add_argument("--histories", type=int, default=108, help="with a planted cause")
    parser.add_argument("--noise", type=int, default=40, help="histories of noise alone")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    planned = [(list(CAUSES)[at // 2 % len(CAUSES)], at % 2 == 1) for at in range(options.histories)]
    results = []
    with Provider(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for seed, (cause, is_noisy) in enumerate(planned + [("noise", True)] * options.noise, options.seed):
            with tempfile.TemporaryDirectory() as folder:
                result, found = History(options.binary, Path(folder), server, seed, cause, is_noisy).measure()
            results.append(result)
            print(seed, result, "" if result.is_right else json.dumps(found), file=sys.stderr)

    print("| Histories | Number | `why` right | Its median cost | Highest | Bisect right | Its median cost |")
    print("|---" * 7 + "|")
    planted = results[: options.histories]
    steady = report("Steady", [result for result in planted if not result.is_noisy])
    noisy = report("Noisy", [result for result in planted if result.is_noisy])
    quiet = report("Noise alone", results[options.histories :])
    for cause in CAUSES:
        report(f"Cause: {cause}", [result for result in planted if result.cause == cause])
    cost = statistics.median(result.cost for result in results)
    return int(steady < 0.95 or noisy < 0.85 or quiet < 0.95 or cost >= 1)


if __name__ == "__main__":
    sys.exit(main())
