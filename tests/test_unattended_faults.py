"""Kills, full disks, unwritable folders and closed pipes, in merge, monitor, simulate and labelling."""

import ctypes
import itertools
import os
import random
import resource
import subprocess
import threading
import time
from http.client import HTTPException

import pytest
from web_fixtures import Site

PIPELINE = """
[data]
path = "d.jsonl"
[metrics]
value = { expr = "number", scale = [1, 5] }
[monitor]
export = "out/low.jsonl"
"""
SIMULATION = """
[simulate]
tasks = ["endless"]
count = 30
max_turns = 3
[variants.app]
template = "{{session_id}} {{query}}"
"""
COMMANDS = {
    "merge": ("merge", "shards", "--out", "out"),
    "monitor": ("monitor", "--once"),
    "simulate": ("simulate", "typos.toml", "--out", "out"),
}


def project(evalpipe, rows, command=""):
    data = [{"id": n, "query": f"Where is parcel {n}?", "number": 1 + n % 5} for n in range(rows)]
    evalpipe.write("d.jsonl", data)
    evalpipe.write("pipeline.toml", PIPELINE)
    evalpipe.write("typos.toml", '[simulate]\nparaphrases = 0\nqueries = "d.jsonl"')
    for index in (1, 2) if command == "merge" else ():
        evalpipe("run", "--shard", f"{index}/2", "--out", f"shards/{index}")


def assert_whole(evalpipe, command, rows):
    if command == "merge":
        assert [row["id"] for row in evalpipe.results()] == list(range(rows))
    elif command == "simulate":
        assert len(evalpipe.rows("out/simulated.jsonl")) == 2 * rows
    else:
        standing = evalpipe.json("monitor", "--once")
        assert (standing["rows"], standing["metrics"]["value"]["mean"]) == (rows, 3)
        assert [line["window"] for line in evalpipe.rows(standing["history"])] == [*range(1, rows // 100 + 1)]
        assert [row["id"] for row in evalpipe.rows("out/low.jsonl")] == [n for n in range(rows) if n % 5 < 2]


def full_at(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


def kill_after(process, seconds):
    time.sleep(seconds)
    process.kill()
    process.communicate()


def test_a_killed_merge_leaves_a_whole_run_or_none(evalpipe):
    project(evalpipe, 3000, "merge")
    started = time.monotonic()
    evalpipe("merge", "shards", "--out", "whole")
    takes, draw = time.monotonic() - started, random.Random(0)
    for _ in range(10):
        kill_after(evalpipe.start(*COMMANDS["merge"]), draw.uniform(0, takes))
        if (evalpipe.folder / "out/summary.json").exists():
            assert_whole(evalpipe, "merge", 3000)
    for run in evalpipe.json("runs")["runs"]:
        assert run["status"] in ("finished", "interrupted")
        if run["status"] == "finished" and not run["data"].get("shard"):
            assert run["metrics"]["value"]["n"] == 3000
    evalpipe(*COMMANDS["merge"])
    assert_whole(evalpipe, "merge", 3000)


def test_a_killed_simulation_pays_again_only_for_calls_in_flight(evalpipe, scripted_model):
    model, draw = scripted_model(), random.Random(0)
    evalpipe.write("p.toml", model.table + "concurrency = 2\n" + SIMULATION)
    script, due, kills = model.script, threading.Event(), sorted(draw.sample(range(1, 120), 5))

    def counting(request):
        if kills and len(model.requests) >= kills[0]:
            due.set()
            # Slow, so that a late kill still finds the simulation running.
            time.sleep(0.05)
        return script(request)

    model.script = counting
    while kills:
        process = evalpipe.start("simulate", "p.toml", "--resume")
        assert due.wait(120)
        kill_after(process, draw.random() / 10)
        kills.pop(0)
        time.sleep(0.1)
        due.clear()
        assert not (evalpipe.folder / "simulated.jsonl").exists()
    assert evalpipe.json("simulate", "p.toml", "--resume")["failed"] == 0
    rows = evalpipe.rows("simulated.jsonl")
    assert len({row["id"] for row in rows}) == len(rows) == 30 and {row["turns"] for row in rows} == {3}
    # Six calls a conversation. A kill may catch two on their way, and two being saved.
    assert len(model.requests) <= 30 * 6 + 5 * 4


@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_is_named_and_the_same_command_then_finishes(evalpipe, command):
    project(evalpipe, 2000, command)
    for size in (0, 5_000, 60_000):
        assert "File too large" in evalpipe(*COMMANDS[command], code=70, **full_at(size)).stderr
        assert command == "monitor" or not list(evalpipe.folder.glob("out/*"))
    evalpipe(*COMMANDS[command])
    assert_whole(evalpipe, command, 2000)


@pytest.mark.may_skip
def test_an_export_that_a_full_disk_cut_short_is_completed(evalpipe):
    project(evalpipe, 100)
    export = evalpipe.write("out/low.jsonl", "\n" * 99_000)
    assert "low.jsonl" in evalpipe(*COMMANDS["monitor"], code=70, **full_at(100_000)).stderr
    assert export.stat().st_size == 100_000
    evalpipe(*COMMANDS["monitor"])
    export.write_text(export.read_text().lstrip())
    assert_whole(evalpipe, "monitor", 100)


def read_only(folder):
    """Options for a process that cannot write there. Root gives up its power to ignore that."""
    folder.mkdir(exist_ok=True)
    folder.chmod(0o555)
    if os.geteuid():
        return {}
    drop_from_bounding_set, override_permissions = 24, 1

    def drop():
        if ctypes.CDLL(None).prctl(drop_from_bounding_set, override_permissions, 0, 0, 0):
            raise PermissionError

    try:
        subprocess.run(["true"], preexec_fn=drop)
    except subprocess.SubprocessError:
        pytest.skip("root can write anywhere")
    return {"preexec_fn": drop}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("folder", ["out", "store"])
def test_a_read_only_folder_is_named(evalpipe, command, folder):
    project(evalpipe, 100, command)
    evalpipe.env["EVALPIPE_STORE"] = "store"
    refusal = evalpipe(*COMMANDS[command], code=70, **read_only(evalpipe.folder / folder)).stderr
    assert "cannot write" in refusal and folder in refusal.replace(str(evalpipe.folder), "")
    (evalpipe.folder / folder).chmod(0o755)
    evalpipe(*COMMANDS[command])
    assert_whole(evalpipe, command, 100)


@pytest.mark.parametrize("command", COMMANDS)
def test_closed_pipes_lose_nothing(evalpipe, command):
    project(evalpipe, 200, command)
    reading, writing = os.pipe()
    os.close(reading)
    evalpipe(*COMMANDS[command], stdout=writing, stderr=writing)
    os.close(writing)
    assert_whole(evalpipe, command, 200)


def queued(evalpipe, rows):
    project(evalpipe, rows)
    run, site = evalpipe.json("run")["runs"][0]["id"], Site(evalpipe)
    queue = site.queue(run, metric="value", size=rows)
    site.process.terminate()
    site.process.wait()
    return queue


def label(site, queue, at, status=200):
    return site.post("/api/labels", status, queue=queue, at=at, reviewer="a", value=1 + at % 5)


def labelled(evalpipe):
    return evalpipe.json("calibrate", "-m", "value")["n"]


def test_a_server_killed_amid_labels_keeps_each_that_it_acknowledged(evalpipe):
    queue, draw, done = queued(evalpipe, 2000), random.Random(0), 0
    for _ in range(5):
        site = Site(evalpipe)
        label(site, queue, done)
        killer = threading.Timer(draw.random() / 10, site.process.kill)
        killer.start()
        # The label whose answer was lost is given again, as a reviewer would.
        with pytest.raises((OSError, HTTPException)):
            for at in itertools.count(done + 1):
                done = at
                label(site, queue, at)
        site.process.communicate()
        assert labelled(evalpipe) in (done, done + 1)


def test_a_label_that_cannot_be_written_is_refused(evalpipe):
    queue = queued(evalpipe, 100)
    site, done = Site(evalpipe, **full_at(100_000)), 0
    site.process.stdout.close()
    site.process.stderr.close()
    with pytest.raises(AssertionError, match="cannot write"):
        for done in range(100):
            label(site, queue, done)
    site.process.kill()
    site.process.wait()
    assert labelled(evalpipe) == done > 0

    site = Site(evalpipe, **read_only(evalpipe.folder / ".evalpipe/labels"))
    assert "labels.db" in label(site, queue, done, 500)["error"]
    (evalpipe.folder / ".evalpipe/labels").chmod(0o755)
    label(site, queue, done)
    assert labelled(evalpipe) == done + 1
