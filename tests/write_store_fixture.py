"""Writes the fixture of a store format, with the binary that is to be released.

EVALPIPE_BINARY=path/to/evalpipe python tests/write_store_fixture.py tests/stores/format-N
"""

import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from conftest import ROOT, Evalpipe, MockModel
from released_store import write_history
from repositories import Repository
from test_traces import EXPORTING
from web_fixtures import Site

KEPT_FIELDS = ("variant", "status", "metrics", "gates")
TRACED = """
def answer(query):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look_up"}
    trace.get_tracer("app").start_span("look_up", attributes=attributes).end()
    return "done"
"""
RACE = """[data]
path = "race.jsonl"
[variants]
good = { column = "ground_truth" }
poor = { column = "query" }
worse = { column = "id" }
[metrics]
exact_match = {}
"""


def write_basics(evalpipe):
    """The quickstart's runs with labels, a judged run that was cut short, and a monitor."""
    for name in ("judged.toml", "judged.jsonl", "monitored.toml", "monitored.jsonl"):
        shutil.copy(ROOT / "tests/stores/format-1" / name, evalpipe.folder)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "pipelines", folder, dirs_exist_ok=True)
        run = evalpipe.json("run", "quickstart.toml", cwd=folder)["runs"][0]["id"]
    evalpipe("pin", "latest")
    site = Site(evalpipe)
    queue = site.queue(run, metric="has_fact", size=4, form="thumbs")
    for at, value in enumerate([0, 1, 0, 1]):
        site.post("/api/labels", queue=queue, at=at, reviewer="first", value=1 if at == 0 else value)
        site.post("/api/labels", queue=queue, at=at, reviewer="second", value=value)
    site.post("/api/labels", queue=queue, at=0, reviewer="First", value=0, comment="a correction")
    site.process.send_signal(signal.SIGTERM)
    site.process.communicate()
    model = MockModel("--reply", "1")
    evalpipe("run", "judged.toml", env={"OPENAI_BASE_URL": model.url}, code=3)
    model.stop()
    evalpipe("monitor", "monitored.toml", "--once")
    (evalpipe.folder / "low.jsonl").unlink()


def write_features(evalpipe):
    """Runs with tries, files, traces and a race, and one whose cause was found."""
    reported = {}

    def run(folder, *arguments):
        runs = evalpipe.json("run", *arguments, cwd=folder, code=None)["runs"]
        reported.update({each["id"]: [] for each in runs})
        return runs[0]["id"]

    with tempfile.TemporaryDirectory() as name:
        project = Evalpipe(Path(name))
        shutil.copytree(ROOT / "pipelines/guides", name, dirs_exist_ok=True)
        run(project.folder / "agent")
        run(project.folder / "extraction")
        project.write("race.jsonl", [{"id": n, "query": "No", "ground_truth": "Yes"} for n in range(40)])
        project.write("race.toml", RACE)
        run(name, "race.toml", "--race", "exact_match", "--note", "the first race")
        project.write("traced.py", EXPORTING + TRACED)
        variant = "variants.app={python='traced.py:answer', trace=true}"
        run(name, "race.jsonl", "--limit", 3, "--set", variant, "--set", "metrics.step_budget.max=2")

        shop = Evalpipe(project.folder / "nightly")
        repository = Repository(shop)
        repository.commit("Start", {".gitignore": "__pycache__\n"})
        run(shop.folder)
        search = (shop.folder / "search.py").read_text().replace("splitlines()", "splitlines()[:36]")
        repository.commit("Keep the index small", {"search.py": search})
        fallen = run(shop.folder)
        evalpipe("why", cwd=shop.folder)
        reported[fallen].append("explains 100%")

    kept = {}
    for run_id, texts in reported.items():
        summary, exported = evalpipe.json("show", run_id), evalpipe.exported(run_id)
        kept[run_id] = {
            "summary": {name: summary[name] for name in KEPT_FIELDS if name in summary},
            "rows": [evalpipe.rows(path) for path in sorted(exported.rglob("*.jsonl"))],
            "reported": texts,
        }
        shutil.rmtree(exported)
    evalpipe.write("kept.json", json.dumps(kept) + "\n")


def main(destination):
    for part, write in {".": write_basics, "history": write_history, "features": write_features}.items():
        with tempfile.TemporaryDirectory() as name:
            write(Evalpipe(Path(name)))
            Path(name, ".evalpipe").rename(Path(name, "store"))
            ignored = shutil.ignore_patterns("__pycache__", "calls.log", ".gitignore")
            shutil.copytree(name, destination / part, ignore=ignored, dirs_exist_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
