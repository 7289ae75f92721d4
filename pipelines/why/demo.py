"""Shows `evalpipe why` on a project in which one of eight commits breaks the retriever.

    python pipelines/why/demo.py [FOLDER]

It needs git and no key: a stand-in model on loopback answers with the passage that it is given. The
project is made in FOLDER, which must be new, or else in a temporary folder.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PRODUCTS = ["helmet", "bell", "lamp", "lock", "pump", "seat", "tyre", "chain", "pedal", "bag", "horn", "rack"]
# For each topic, a question and the passage that answers it.
TOPICS = {
    "delivery": ("When is the delivery of a {}?", "The delivery of a {} takes {} days."),
    "warranty": ("What warranty has a {}?", "The warranty of a {} lasts {} months."),
    "fitting": ("What is the fitting fee of a {}?", "The fitting fee of a {} is {} euros."),
    "returns": ("How soon must I return a {}?", "You must return a {} within {} days."),
}
# Each commit's subject and file, and the text that it replaces there. With none, it appends.
HISTORY = [
    ("Describe the project", "README.md", "", "A bot for a bicycle shop.\n"),
    ("Ask for a friendly tone", "answer.txt", "alone.", "alone. Be friendly."),
    ("Say who keeps the passages", "README.md", "", "The shop keeps the passages.\n"),
    ("Read digits as words too", "search.py", "[a-z]+", "[a-z0-9]+"),
    ("Leave headings out of the index", "search.py", ".splitlines()", ".splitlines()[:-12]"),
    ("Add a licence", "LICENSE", "", "MIT\n"),
    ("Name the first step", "bot.py", "The first step", "Retrieval, the first step"),
    ("Say how to run the checks", "README.md", "", "Run `evalpipe run`.\n"),
]


class StandInModel(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        passage = re.findall(r"Passage: (.*)", request["messages"][-1]["content"])[0]
        choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": passage}}
        body = json.dumps({"choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


def write_project(folder: Path) -> None:
    shutil.copytree(Path(__file__).parent, folder, ignore=shutil.ignore_patterns("demo.py", "__pycache__"))
    rows: list[dict[str, str]] = []
    passages = []
    for topic, (question, passage) in TOPICS.items():
        for product in PRODUCTS:
            fact = str(10 + len(rows))
            rows.append(
                {"id": f"{topic}-{product}", "topic": topic, "query": question.format(product), "fact": fact}
            )
            passages.append(passage.format(product, fact))
    (folder / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "passages.txt").write_text("\n".join(passages) + "\n")
    (folder / ".gitignore").write_text("__pycache__\n")


def demonstrate(folder: Path, model_url: str) -> int:
    env = {**os.environ, "DEMO_MODEL_URL": model_url, "EVALPIPE_STORE": str(folder / ".evalpipe")}
    env.pop("MLFLOW_TRACKING_URI", None)

    def git(*arguments: str) -> None:
        author = ["-c", "user.name=Demo", "-c", "user.email=demo@example.com", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *author, *arguments], cwd=folder, check=True)

    def commit(subject: str) -> None:
        git("add", "--all")
        git("commit", "--quiet", "--message", subject)

    def evalpipe(*arguments: str) -> int:
        print(f"\n$ evalpipe {' '.join(arguments)}", flush=True)
        return subprocess.run(
            [env.get("EVALPIPE_BINARY", "evalpipe"), *arguments], cwd=folder, env=env
        ).returncode

    write_project(folder)
    git("init", "--quiet", "--initial-branch=main")
    commit("Start the bot")
    evalpipe("run")
    for subject, name, old, new in HISTORY:
        file = folder / name
        text = file.read_text() if file.exists() else ""
        file.write_text(text.replace(old, new) if old else text + new)
        commit(subject)
    evalpipe("run")
    return evalpipe("why")


if __name__ == "__main__":
    with Server(("127.0.0.1", 0), StandInModel) as server, tempfile.TemporaryDirectory() as scratch:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project = Path(sys.argv[1] if len(sys.argv) > 1 else f"{scratch}/shop").resolve()
        sys.exit(demonstrate(project, f"http://127.0.0.1:{server.server_port}/v1"))
