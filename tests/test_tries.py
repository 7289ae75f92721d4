"""Several tries of one task: `repeats`, `trials_by`, pass@k, pass^k and `on_error`."""

from math import comb

import pytest

# The first `good` tries of a row succeed. With `crash`, the others raise.
APP = """
import collections, threading
seen, lock = collections.Counter(), threading.Lock()
def answer(query, good, crash=False, lose=0):
    with lock:
        seen[query] += 1
        number = seen[query]
    if number <= good - lose:
        return "yes"
    if crash:
        raise ValueError("stuck")
    return "no"
"""


def project(evalpipe, goods, variant="", tables="", metric="{ expr = \"response == 'yes'\" }"):
    evalpipe.write("app.py", APP)
    rows = [{"query": f"q{at}", "good": good, "ground_truth": "yes"} for at, good in enumerate(goods)]
    evalpipe.write("rows.jsonl", rows)
    evalpipe.write(
        "pipeline.toml",
        f"""repeats = 4
[data]
path = "rows.jsonl"
[variants.a]
python = "app.py:answer"
concurrency = 1
{variant}
[metrics]
success = {metric}
{tables}""",
    )


def expected(goods, tries=4):
    figures = {}
    for k in range(1, tries + 1):
        figures[f"pass@{k}"] = sum(1 - comb(tries - c, k) / comb(tries, k) for c in goods) / len(goods)
        figures[f"pass^{k}"] = sum(comb(c, k) / comb(tries, k) for c in goods) / len(goods)
    return figures


def passes(metric):
    return {key: value for key, value in metric.items() if key[:5] in ("pass@", "pass^") and "_ci" not in key}


def test_repeats_give_pass_figures_and_keep_each_try(evalpipe):
    goods = [0, 1, 2, 3, 4, 4]
    project(evalpipe, goods)
    metric = evalpipe.json("run", "--out", "out")["runs"][0]["metrics"]["success"]
    assert passes(metric) == pytest.approx(expected(goods))
    assert metric["pass^2_ci"][0] < metric["pass^2"] < metric["pass^2_ci"][1]
    tries = evalpipe.results("out/a")[1]["repeats"]
    assert sorted((one["response"], one["scores"]["success"]) for one in tries) == [("no", 0)] * 3 + [
        ("yes", 1)
    ]
    again = evalpipe.json("run", "--responses", "latest")["runs"][0]["metrics"]["success"]
    assert passes(again) == passes(metric)


def test_shards_merge_to_the_same_figures(evalpipe):
    goods = [0, 1, 2, 3, 4, 4, 2, 1]
    project(evalpipe, goods, 'on_error = "fail"\nargs = { crash = true }')
    for shard in (1, 2):
        evalpipe("run", "--shard", f"{shard}/2", "--out", f"shards/{shard}")
    run = evalpipe.json("merge", "shards")["runs"][0]
    assert passes(run["metrics"]["success"]) == pytest.approx(expected(goods))
    assert run["failed_tries"]["scored_worst"] == 4 * len(goods) - sum(goods)


def test_the_tries_of_a_row_that_failed_whole_count_as_failed(evalpipe):
    project(evalpipe, [0, 3, 3, 3, 3] + [4] * 95, "args = { crash = true }")
    assert "8 of 400 tries failed" in evalpipe.json("run", code=3)["runs"][0]["problems"][0]


def test_a_crashed_try_leaves_the_others_and_is_never_a_pass(evalpipe):
    project(evalpipe, [3, 4, 4, 4], "args = { crash = true }")
    run = evalpipe.json("run", "--out", "out", code=3)["runs"][0]
    assert (run["metrics"]["success"]["n"], run["metrics"]["success"]["errors"]) == (4, 0)
    assert "1 of 16 tries failed" in run["problems"][0]
    errors = [one.get("error") for one in evalpipe.results("out/a")[0]["repeats"]]
    assert errors.count(None) == 3 and "ValueError: stuck" in errors


@pytest.mark.parametrize(
    ("metric", "column"),
    [
        ("{ expr = \"response == 'yes'\" }", "success"),
        ('{ type = "exact_match" }', "success"),
        ('{ python = "check.py:named" }', "right"),
    ],
)
def test_on_error_fail_counts_a_crash_as_a_failure(evalpipe, metric, column):
    goods = [0, 1, 3, 4]
    project(evalpipe, goods, 'on_error = "fail"\nargs = { crash = true }', metric=metric)
    evalpipe.write(
        "check.py", "def named(response):\n    return {'right': response == 'yes', 'short': True}\n"
    )
    for options in ([], ["--responses", "latest"]):
        metrics = evalpipe.json("run", *options)["runs"][0]["metrics"]
        assert passes(metrics[column]) == pytest.approx(expected(goods))
        assert metrics[column]["mean"] == 0.5


def test_a_worst_score_that_is_not_known_is_not_guessed(evalpipe):
    variant = 'on_error = "fail"\nargs = { crash = true }'
    project(evalpipe, [0, 4], variant, metric='{ expr = "response | length", higher_is_better = false }')
    assert "Give it a `scale`" in evalpipe("run", code=3).stderr


def test_gates_and_comparisons_use_the_pass_figures(evalpipe):
    gates = '[gates]\nsuccess = [{ min = 0.5, of = "pass@3" }, { max_drop = 0.1, of = "pass^3" }]'
    project(evalpipe, [4] * 30, tables=gates)
    evalpipe("run")
    report = evalpipe.json("run", "--set", "variants.a.args.lose=2", code=1)
    assert [gate["outcome"] for gate in report["gates"]] == ["passed", "failed"]
    comparison = report["comparisons"][0]
    assert comparison["metrics"]["success"]["passes"]["pass^3"]["delta"] == -1
    example = comparison["regressed"][0]
    assert (example["baseline"], example["candidate"], example["failed_try"][1]) == ("yes", "no", 4)
    assert "needs 5 tries" in evalpipe("run", "--set", 'gates.success={min=0.5, of="pass^5"}', code=2).stderr


def test_trials_by_gives_the_published_figures(evalpipe, cases):
    data = cases / "agents/tau-airline.jsonl.gz"
    evalpipe.write(
        "pipeline.toml",
        f"""[data]
path = "{data}"
trials_by = "task"
[metrics]
solved = {{ expr = "success" }}
[gates]
solved = {{ min = 0.21, of = "pass^3" }}""",
    )
    metric = evalpipe.json("run")["runs"][0]["metrics"]["solved"]
    assert [round(metric[f"pass^{k}"], 3) for k in range(1, 5)] == [0.42, 0.273, 0.22, 0.2]
    assert [round(metric[f"pass@{k}"], 3) for k in range(1, 5)] == [0.42, 0.567, 0.66, 0.72]
    evalpipe("run", "--set", "gates.solved.min=0.23", code=1)


def test_reuse_keeps_the_crashes_that_were_scored(evalpipe):
    goods = [0, 1, 2, 3, 4, 4]
    project(evalpipe, goods, 'on_error = "fail"\nargs = { crash = true }')
    evalpipe("run")
    for _ in range(2):
        [run] = evalpipe.json("run", "--reuse")["runs"]
        assert passes(run["metrics"]["success"]) == pytest.approx(expected(goods))
        assert "24 of 24 results are reused" in " ".join(run["notes"])
    [run] = evalpipe.json("run", "--reuse", "--set", "variants.a.timeout=600")["runs"]
    assert "14 of 24 results are reused" in " ".join(run["notes"])


def test_reuse_asks_again_for_the_crashes_that_were_left_out(evalpipe):
    project(evalpipe, [2] * 6, "args = { crash = true }")
    evalpipe("run", code=3)
    [run] = evalpipe.json("run", "--reuse")["runs"]
    assert "12 of 24 results are reused" in " ".join(run["notes"])
