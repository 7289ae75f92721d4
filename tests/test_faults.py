"""The machine misbehaving, and input past the limits. Each ends in a right result or a clear error."""

import gzip
import os
import random
import resource
import time

import pyarrow as pa
import pytest

SIZE = ("--set", "metrics.size.expr=response | length")


def rows(count):
    return [{"id": n, "response": "x" * (n % 50)} for n in range(count)]


def test_a_kill_at_any_moment_leaves_whole_results_or_none(evalpipe):
    evalpipe.write("d.jsonl", rows(5000))
    started = time.monotonic()
    evalpipe("run", "d.jsonl", *SIZE, "--out", "whole")
    takes, rng = time.monotonic() - started, random.Random(0)
    for attempt in range(12):
        running = evalpipe.start("run", "d.jsonl", *SIZE, "--out", f"out{attempt}")
        time.sleep(rng.uniform(0, takes))
        running.kill()
        running.communicate()
        if (evalpipe.folder / f"out{attempt}/eval_results.jsonl").exists():
            assert evalpipe.results(f"out{attempt}") == evalpipe.results("whole")
    for run in evalpipe.json("runs")["runs"]:
        assert run["status"] in ("finished", "interrupted")
        if run["status"] == "finished":
            assert evalpipe.json("compare", "whole", run["id"])["metrics"]["size"]["n"] == 5000


def test_a_full_disk_stops_the_calls_and_the_run_resumes(evalpipe, mock_model):
    def fill_at_300_kb():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    model = mock_model()
    evalpipe.write("d.jsonl", rows(2000))
    metrics = 'own = { template = "Rate {{id}} {{response}}", scale = [1, 5] }'
    evalpipe.write("p.toml", f'[data]\npath = "d.jsonl"\n{model.table}[metrics]\n{metrics}')
    failed = evalpipe("run", "p.toml", "--out", "out", code=70, preexec_fn=fill_at_300_kb)
    assert "cannot write" in failed.stderr and not (evalpipe.folder / "out").exists()
    assert model.stats()["requests"] < 1000
    assert evalpipe.json("run", "p.toml", "--resume")["runs"][0]["metrics"]["own"]["n"] == 2000


def test_a_store_that_cannot_be_written_is_named(evalpipe):
    store = evalpipe.write("d.jsonl", rows(3)) / "store"
    assert str(store) in evalpipe("run", "d.jsonl", *SIZE, env={"EVALPIPE_STORE": str(store)}, code=70).stderr


def test_closed_pipes_do_not_fail_a_run(evalpipe):
    evalpipe.write("d.jsonl", rows(3))
    reading, writing = os.pipe()
    os.close(reading)
    evalpipe("run", "d.jsonl", *SIZE, "--out", "out", stdout=writing, stderr=writing)
    os.close(writing)
    assert len(evalpipe.results()) == 3


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "row.jsonl.gz",
            lambda: gzip.compress(b'{"response": "a"}\n{"response": "' + b"x" * 70_000_000, 1),
            "64 MiB",
        ),
        (
            "row.csv.zst",
            lambda: pa.compress(b'response\n"' + (b"x" * 999 + b"\n") * 70_000, "zstd", True),
            "64 MiB",
        ),
        ("deep.jsonl", lambda: b'{"response": ' + b"[" * 101 + b"]" * 101 + b"}", "100 levels"),
        (
            "wide.jsonl",
            lambda: b"".join(b'{"response": "a", "k%d": 1}\n' % n for n in range(5000)),
            "4096 columns",
        ),
    ],
    ids=["long row", "unclosed quote", "nesting", "columns"],
)
def test_input_past_a_limit_is_refused_with_the_limit(evalpipe, name, content, words):
    (evalpipe.folder / name).write_bytes(content())
    assert words in evalpipe("run", name, *SIZE, code=2).stderr


def test_a_runaway_expression_costs_its_row(evalpipe):
    evalpipe.write("d.jsonl", rows(1))
    evalpipe("run", "d.jsonl", "--set", "metrics.big.expr=('x' * 10 ** 12) | length", "--out", "out", code=3)
    assert "too much work" in evalpipe.results()[0]["big_error"]
