"""The `history` part of a store fixture, and the services that it talks to.

A store holds the addresses of its servers, and a test's ports change. So the pipelines name `.test`
hosts, and a proxy on loopback answers for them.
"""

import json
import signal
import tempfile
from urllib.parse import urlsplit

from mlflow_gateway import Gateway, forward
from mlflow_servers import Mlflow
from web_fixtures import Site
from webhooks import wait_until

APP = """import os


def answer(id):
    with open("calls.log", "a") as log:
        log.write(f"{id}\\n")
    if id < int(os.environ.get("DOWN", 0)):
        raise ConnectionError("backend down")
    return f"no idea about {id}" if id < int(os.environ.get("BROKEN", 0)) else f"the answer is number {id}"


def chat(messages):
    answer(int(messages[0]["content"]))
    return "noted"
"""
DATA = '[data]\npath = "rows.jsonl"\n'
APPLICATION = '[variants.app]\npython = "app.py:answer"\n'
PIPELINES = {
    "nightly": f"{DATA}{APPLICATION}[metrics]\nexact_match = {{}}\nbleu = {{}}\n"
    '[gates]\nexact_match = { max_drop = 0.02 }\n[notify]\nwebhook = "${HOOK}"\n'
    '[schedule]\ncron = "0 0 1 1 *"\n',
    "repeats": f'repeats = 2\n{DATA}{APPLICATION}[variants.other]\npython = "app.py:answer"\n'
    '[metrics]\nexact_match = {}\nsize = { python = "size.py:size" }\n',
    "tracked": f'{DATA}columns.response = "ground_truth"\n[metrics]\nf1_score = {{}}\n'
    '[tracking]\nuri = "http://mlflow.test"\ntraces = 0\n',
    "sharded": f'{DATA}[variants.app]\ncolumn = "ground_truth"\n[metrics]\nbleu = {{}}\n',
    "batched": f'batch_wait = "100ms"\n{DATA}sample = 3\ncolumns.response = "ground_truth"\n'
    '[models.default]\nprovider = "anthropic"\nmodel = "mock"\nbase_url = "http://provider.test"\n'
    'batch = true\n[metrics]\nown = { template = "Rate {{response}}", scale = [1, 5] }\n',
    "simulated": '[simulate]\nstarters = ["0", "1", "2"]\nmax_turns = 1\nout = "chats.jsonl"\n'
    '[variants.app]\npython = "app.py:chat"\n',
}


class Services(Gateway):
    """A proxy that plays a webhook and Anthropic's batch API, and leads to `mlflow` if there is one."""

    def __init__(self, mlflow=None, batch=()):
        super().__init__(self.answer)
        self.mlflow, self.batch, self.notices = mlflow, list(batch), []
        self.is_batch_ready = False
        self.refuses = lambda request: False
        self.env = {"HTTP_PROXY": self.url, "HOOK": "http://hook.test/in", "ANTHROPIC_API_KEY": "none"}

    def answer(self, request):
        address = urlsplit(request.target)
        if self.refuses(request):
            return 403, {"error_code": "PERMISSION_DENIED", "message": "not now"}
        if address.hostname == "mlflow.test":
            return forward(request, self.mlflow, request.target.removeprefix("http://mlflow.test"))
        if address.hostname == "hook.test":
            self.notices.append(request.json["event"])
            return 200, {}
        message = {"content": [{"type": "text", "text": "4"}], "stop_reason": "end_turn"}
        if address.path.endswith("messages"):
            return 200, message
        if request.method == "POST":
            self.batch += [entry["custom_id"] for entry in request.json["requests"]]
        if not address.path.endswith("results"):
            return 200, {"id": "b", "processing_status": "ended" if self.is_batch_ready else "in_progress"}
        result = {"type": "succeeded", "message": message}
        return 200, "\n".join(json.dumps({"custom_id": id, "result": result}) for id in self.batch).encode()


def play_history(evalpipe, services):
    """Gives the ids that the tests need."""

    def run(*arguments, **options):
        return evalpipe.json("run", *arguments, **options)["runs"][0]["id"]

    ids = {"first": run("nightly.toml", "--scheduled"), "passed": run("nightly.toml", "--scheduled")}
    services.refuses = lambda request: "hook.test" in request.target
    ids["failed"] = run("nightly.toml", env={"BROKEN": "10"}, code=1)
    schedule = evalpipe.start("schedule", "nightly.toml")
    wait_until(lambda: list(evalpipe.folder.glob(".evalpipe/schedules/*.json")))
    schedule.send_signal(signal.SIGTERM)
    schedule.communicate()

    services.refuses = lambda request: False
    ids["complete"] = run("tracked.toml")
    services.refuses = lambda request: request.path.endswith("results.parquet")
    ids["half sent"] = run("tracked.toml", code=4)
    services.refuses = lambda request: "mlflow.test" in request.target
    ids["owed"] = run("tracked.toml", code=4)

    ids["repeats"] = run("repeats.toml", env={"DOWN": "8"}, code=3)
    ids["shards"] = [run("sharded.toml", "--shard", f"{index}/2") for index in (1, 2)]
    run("batched.toml", code=3)
    evalpipe("simulate", "simulated.toml", env={"DOWN": "1"}, code=3)
    site = Site(evalpipe)
    site.post("/api/feedback", run=ids["first"], row="3", value=False, comment="Too terse", user="u17")
    site.process.send_signal(signal.SIGTERM)
    site.process.communicate()
    return {**ids, "batch": services.batch}


def write_history(evalpipe):
    rows = [{"id": n, "query": f"q{n}", "ground_truth": f"the answer is number {n}"} for n in range(20)]
    evalpipe.write("rows.jsonl", rows)
    evalpipe.write("app.py", APP)
    evalpipe.write("size.py", "def size(response):\n    return len(response.split())\n")
    for stem, text in PIPELINES.items():
        evalpipe.write(f"{stem}.toml", text)
    with tempfile.TemporaryDirectory() as folder, Mlflow(folder) as mlflow, Services(mlflow) as services:
        evalpipe.env.update(services.env)
        evalpipe.write("ids.json", json.dumps(play_history(evalpipe, services), indent=2) + "\n")
