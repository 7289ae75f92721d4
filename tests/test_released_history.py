"""Work that a released version left in its store goes on. `write_store_fixture.py` made the fixtures."""

import json
import shutil
import signal

import pytest
from conftest import ROOT
from released_store import Services
from webhooks import wait_until


@pytest.fixture(params=sorted(ROOT.glob("tests/stores/*/history")), ids=lambda path: path.parent.name)
def ids(evalpipe, request):
    shutil.copytree(request.param, evalpipe.folder, dirs_exist_ok=True)
    (evalpipe.folder / "store").rename(evalpipe.folder / ".evalpipe")
    return json.loads((evalpipe.folder / "ids.json").read_text())


@pytest.fixture
def services(evalpipe, ids):
    with Services(batch=ids["batch"]) as proxy:
        evalpipe.env.update(proxy.env)
        yield proxy


def calls(evalpipe):
    return len((evalpipe.folder / "calls.log").read_text().split())


def test_gates_corpus_scores_and_the_baseline_are_kept(evalpipe, ids, services):
    failed = evalpipe.json("show", ids["failed"])
    assert [gate["outcome"] for gate in failed["gates"]] == ["failed"]
    bleu = evalpipe.json("compare", ids["passed"], ids["failed"])["metrics"]["bleu"]
    assert (round(bleu["corpus"]["baseline"]), bleu["corpus"]["verdict"]) == (100, "worse")
    report = evalpipe.json("run", "nightly.toml", env={"BROKEN": "10"}, code=1)
    # In format 1, each run that passed replaced the baseline.
    assert report["comparisons"][0]["baseline"] == ids["passed" if failed["format"] == 1 else "first"]


def test_a_notice_that_was_not_delivered_is_sent_once(evalpipe, ids, services):
    evalpipe("run", "nightly.toml", env={"BROKEN": "10"}, code=1)
    evalpipe("run", "nightly.toml")
    assert services.notices == ["regression", "recovery"]


def test_a_schedule_makes_the_run_that_it_missed(evalpipe, ids, services):
    (state,) = evalpipe.folder.glob(".evalpipe/schedules/*.json")
    before = state.read_text()
    state.write_text(json.dumps({**json.loads(before), "served": "2020-01-02T00:00:00Z"}))
    schedule = evalpipe.start("schedule", "nightly.toml", "--json")
    assert json.loads(schedule.stdout.readline())["exit_code"] == 0
    wait_until(lambda: "2020" not in state.read_text())
    schedule.send_signal(signal.SIGTERM)
    schedule.communicate()


def test_only_the_runs_that_the_server_lacks_are_sent(evalpipe, ids, services, mlflow3):
    services.mlflow = mlflow3
    sent = evalpipe.json("sync")["runs"]
    assert [(run["id"], run["error"]) for run in sent] == [(ids["half sent"], None), (ids["owed"], None)]
    assert [run.data.tags["evalpipe.complete"] for run in mlflow3.runs("tracked")[-2:]] == ["true"] * 2


def test_variants_with_repeats_resume_from_their_journals(evalpipe, ids):
    runs = evalpipe.json("run", "repeats.toml", "--resume")["runs"]
    assert (runs[0]["id"], calls(evalpipe)) == (ids["repeats"], 8 * 2 * 2)
    assert [(run["metrics"]["size"]["n"], run["metrics"]["size"]["mean"]) for run in runs] == [(20, 5)] * 2


def test_shards_merge(evalpipe, ids):
    bleu = evalpipe.json("merge", *ids["shards"])["runs"][0]["metrics"]["bleu"]
    assert (bleu["n"], round(bleu["corpus"])) == (20, 100)


def test_a_batch_is_collected_and_not_submitted_again(evalpipe, ids, services):
    services.is_batch_ready = True
    assert evalpipe.json("run", "batched.toml", "--resume")["runs"][0]["metrics"]["own"]["mean"] == 4
    assert {request.method for request in services.requests} == {"GET"}


def test_a_simulation_resumes(evalpipe, ids):
    assert evalpipe.json("simulate", "simulated.toml", "--resume")["failed"] == 0
    assert (calls(evalpipe), len(evalpipe.rows("chats.jsonl"))) == (1, 3)


def test_feedback_keeps_its_run(evalpipe, ids):
    assert evalpipe.json("store", "prune", "--older-than", "0s")["kept"][ids["first"]] == "labelled"
