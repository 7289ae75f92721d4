"""Pruning the store, and opening those that released versions wrote."""

import json
import shutil

import pytest
from conftest import ROOT

STORES = [store.parent for store in sorted(ROOT.glob("tests/stores/*/store"))]
ROWS = [{"id": n, "response": f"answer {n}"} for n in range(3)]


def test_pruning_keeps_baselines_and_what_a_server_lacks(evalpipe, mock_model):
    evalpipe.write("d.jsonl", ROWS)
    evalpipe.write("p.toml", f'[data]\npath = "d.jsonl"\n{mock_model().table}[metrics]\nfluency = {{}}')

    def run(*more, **options):
        return evalpipe.json("run", "p.toml", *more, **options)["runs"][0]["id"]

    plain, pinned = run(), run()
    evalpipe("pin", pinned)
    gone = mock_model()
    gone.stop()
    unsynced = run(env={"MLFLOW_TRACKING_URI": gone.root}, code=4)
    passed, partial = run(), run("--limit", 1)

    assert evalpipe.json("store", "prune", "--older-than", "1d")["removed"] == []
    assert len(evalpipe.json("store", "prune", "--older-than", "0s", "--dry-run")["removed"]) == 2
    assert evalpipe.json("store")["runs"] == 5
    pruned = evalpipe.json("store", "prune", "--older-than", "0s")
    # Three verdicts, and what was learnt about the model.
    assert (pruned["removed"], pruned["removed_replies"]) == ([partial, plain], 4)
    assert [run["id"] for run in evalpipe.json("runs")["runs"]] == [passed, unsynced, pinned]


@pytest.mark.parametrize("released", STORES, ids=lambda path: path.name)
def test_a_released_store_opens_whole(evalpipe, mock_model, released):
    """Each holds the quickstart's two variants, pinned, and a judged run that its budget cut short."""
    shutil.copytree(released, evalpipe.folder, dirs_exist_ok=True)
    (evalpipe.folder / "store").rename(evalpipe.folder / ".evalpipe")
    assert [run["status"] for run in evalpipe.json("runs")["runs"]] == ["incomplete", "finished", "finished"]
    pinned = evalpipe.json("show", "pinned/v1")["id"]
    found = evalpipe.json("compare", pinned, "latest~1/v2")
    assert (found["metrics"]["has_fact"]["worse"], found["regressed"][0]["id"]) == (11, "q09")
    assert found["slices"]["topic"]["returns"]["has_fact"]["verdict"] == "worse"

    model = mock_model("--reply", "5")
    run = evalpipe.json("run", "judged.toml", "--resume", env={"OPENAI_BASE_URL": model.url})["runs"][0]
    assert (run["metrics"]["own"]["mean"], model.stats()["requests"]) == (3, 2)


@pytest.mark.parametrize("released", STORES, ids=lambda path: path.name)
def test_a_released_stores_labels_and_monitor_go_on(evalpipe, released):
    """Two reviewers labelled four rows, one under two spellings. The monitor stopped within a window."""
    shutil.copytree(released, evalpipe.folder, dirs_exist_ok=True)
    (evalpipe.folder / "store").rename(evalpipe.folder / ".evalpipe")
    found = evalpipe.json("calibrate", "pinned/v1", "-m", "has_fact")
    (pair,) = found["reviewers"]
    assert (found["n"], sorted(pair["reviewers"]), pair["n"], pair["kappa"]) == (4, ["first", "second"], 4, 1)
    assert ["a correction"] in [row["comments"] for row in found["disagreements"]]

    with (evalpipe.folder / "monitored.jsonl").open("a") as log:
        log.write('{"id": 0, "number": 1}\n' * 5)
    standing = evalpipe.json("monitor", "monitored.toml", "--once")
    assert [standing[key] for key in ("rows", "malformed", "windows", "exported")] == [30, 1, 3, 15]
    assert (standing["metrics"]["value"]["reference"], standing["metrics"]["value"]["mean"]) == (3, 80 / 30)
    assert [line["window"] for line in evalpipe.rows(standing["history"])] == [1, 2, 3]


@pytest.mark.parametrize(
    "released", sorted(ROOT.glob("tests/stores/*/features")), ids=lambda p: p.parent.name
)
def test_tries_traces_files_races_and_causes_are_kept(evalpipe, released):
    """`kept.json` has each run's summary and rows, as the release gave them."""
    shutil.copytree(released / "store", evalpipe.folder / ".evalpipe")
    for run, kept in json.loads((released / "kept.json").read_text()).items():
        assert holds(evalpipe.json("show", run), kept["summary"])
        files = sorted(evalpipe.exported(run).rglob("*.jsonl"))
        assert files and holds([evalpipe.rows(path) for path in files], kept["rows"])
        evalpipe("report", run, "--out", "report.html")
        assert all(text in (evalpipe.folder / "report.html").read_text() for text in kept["reported"])
    assert "the first race" in evalpipe("runs").stdout


def holds(found, kept):
    """Later versions may add fields."""
    if isinstance(kept, dict):
        return all(name in found and holds(found[name], value) for name, value in kept.items())
    if isinstance(kept, list):
        return len(found) == len(kept) and all(map(holds, found, kept))
    return found == kept
