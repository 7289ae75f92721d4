"""Variants, comparisons, baselines and gates."""

import json
import random
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import pytest
from scipy import stats

VALUE = 'value = { expr = "response | float", scale = [0, 10] }'


def noisy(count, shift=0.0, seed=0):
    rng = random.Random(seed)
    return [round(min(10, max(0, 5 + (n % 5) / 2 + shift + rng.gauss(0, 0.5))), 3) for n in range(count)]


def stored(evalpipe, values, *more, gate="value = { max_drop = 0.1 }", metric=VALUE, code=0):
    rows = [{"id": n, "odd": n % 2, "response": value} for n, value in enumerate(values)]
    evalpipe.write("d.jsonl", rows)
    evalpipe.write(
        "p.toml", f'[data]\npath = "d.jsonl"\nslice_by = ["odd"]\n[metrics]\n{metric}\n[gates]\n{gate}'
    )
    return evalpipe.json("run", "p.toml", *more, code=code)


def test_a_gate_passes_first_then_fails_a_drop_and_keeps_its_baseline(evalpipe):
    first = stored(evalpipe, noisy(100))
    assert "no baseline yet" in first["gates"][0]["reason"]
    for _ in range(2):
        worse = stored(evalpipe, noisy(100, -0.6, seed=1), code=1)
        assert worse["comparisons"][0]["baseline"] == first["runs"][0]["id"]
    stored(evalpipe, noisy(100, 1.0), "--limit", 50)
    assert stored(evalpipe, noisy(100))["comparisons"][0]["baseline"] == first["runs"][0]["id"]


def test_a_comparison_agrees_with_scipy(evalpipe):
    before, after = noisy(12), noisy(12, -0.3, seed=1)
    stored(evalpipe, before, "--out", "a", gate="")
    stored(evalpipe, after, "--out", "b", gate="")
    found = evalpipe.json("compare", "a", "b")["metrics"]["value"]
    exact = stats.permutation_test((after, before), lambda x, y: (x - y).mean(), permutation_type="samples")
    assert (found["delta"], found["p"]) == pytest.approx((exact.statistic, exact.pvalue))
    assert found["worse"] == sum(new < old for old, new in zip(before, after))


def test_rows_without_a_pair_leave_a_gate_undecided(evalpipe):
    stored(evalpipe, noisy(100))
    gate = stored(evalpipe, [None] * 10 + noisy(100)[10:], code=3)["gates"][0]
    assert gate["outcome"] == "undecided" and "10 of 100 rows" in gate["reason"]


def test_a_drop_on_too_few_rows_is_undecided(evalpipe):
    stored(evalpipe, [5, 6, 7])
    assert "too few" in stored(evalpipe, [1, 2, 3], code=3)["gates"][0]["reason"]


def test_gates_follow_direction_pass_rates_and_slices(evalpipe):
    metric = 'value = { expr = "response | float", higher_is_better = false, threshold = 7.5 }'
    gates = """value = [
        { max_drop = 0.1, slice = { odd = 0 } }, { max_drop = 0.1, slice = { odd = 1 } },
        { min = 0.9, of = "pass_rate" }, { max = 8 }]"""
    before = noisy(100)
    stored(evalpipe, before, metric=metric, gate=gates)
    after = [value + 3 * (n % 2) - 1 for n, value in enumerate(before)]
    report = stored(evalpipe, after, metric=metric, gate=gates, code=1)
    assert [gate["outcome"] for gate in report["gates"]] == ["passed", "failed", "failed", "passed"]
    slices = report["comparisons"][0]["slices"]["odd"]
    assert (slices["0"]["value"]["verdict"], slices["1"]["value"]["verdict"]) == ("better", "worse")


def test_a_changed_metric_rescores_the_baseline_and_compare_leaves_it_out(evalpipe):
    stored(evalpipe, noisy(50))
    report = stored(evalpipe, noisy(50), metric='value = { expr = "response | float / 2" }')
    assert report["comparisons"][0]["metrics"]["value"]["delta"] == 0
    assert "changed" in evalpipe.json("compare", "latest~1", "latest")["left_out"]["value"]
    assert (
        evalpipe.json("compare", "latest~1", "latest", "--include-changed")["metrics"]["value"]["delta"] < 0
    )


def test_a_pinned_baseline_stays_whatever_is_accepted(evalpipe):
    stored(evalpipe, noisy(50))
    evalpipe("pin", "latest")
    stored(evalpipe, noisy(50, -0.16), code=1)
    evalpipe("accept")
    stored(evalpipe, noisy(50, -0.16))
    stored(evalpipe, noisy(50, -0.16), "--baseline", "pinned", code=1)


def test_a_feature_branch_s_run_never_becomes_the_baseline(evalpipe):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *arguments], cwd=evalpipe.folder, check=True)

    git("init", "-q", "-b", "main")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    on_main = stored(evalpipe, noisy(50))["runs"][0]["id"]
    git("checkout", "-q", "-b", "feature")
    stored(evalpipe, noisy(50, 1.0))
    assert stored(evalpipe, noisy(50))["comparisons"][0]["baseline"] == on_main


def test_runs_with_no_ids_in_common_are_refused(evalpipe):
    stored(evalpipe, noisy(10), gate="")
    evalpipe.write("other.jsonl", [{"query": "q", "odd": 0, "response": 1}])
    evalpipe("run", "p.toml", "--data", "other.jsonl")
    assert "Only one of them has an `id`" in evalpipe("compare", "latest~1", "latest", code=2).stderr


def test_every_form_keeps_a_model_s_text_as_text(evalpipe):
    hostile = "<img src=x> | ![a](b) @team \x1b[2J " + "long words " * 30
    rows = [{"id": n, "old": "fine", "new": hostile, "reference": "fine"} for n in range(10)]
    evalpipe.write("d.jsonl", rows)
    variants = '[variants.a]\ncolumn = "old"\n[variants.b]\ncolumn = "new"\n[variants.c]\ncolumn = "old"'
    gates = "[gates]\nbleu = { max_drop = 1 }"
    evalpipe.write("p.toml", f'[data]\npath = "d.jsonl"\n{variants}\n[metrics]\nbleu = {{}}\n{gates}')
    text = evalpipe(
        "run", "p.toml", "--details", "--markdown", "pr.md", "--junit", "gates.xml", code=1
    ).stdout
    assert max(map(len, text.splitlines())) <= 80 and "\x1b" not in text and "long words" in text
    markdown = (evalpipe.folder / "pr.md").read_text()
    assert "<img" not in markdown and "![a]" not in markdown and "@team" not in markdown
    assert len(ElementTree.parse(evalpipe.folder / "gates.xml").findall(".//failure")) == 1
    assert evalpipe.json("compare", "latest/a", "latest/c")["metrics"]["bleu"]["verdict"] == "no_evidence"


APP = """
import pathlib, random
def count():
    with pathlib.Path("calls").open("a") as calls:
        calls.write(".")
def retrieve(question):
    return [f"about {question}"]
def answer(question, context):
    count()
    if question == "q3":
        raise RuntimeError("the application is broken")
    return {"answer": context[0].upper(), "used": 1}
def rate(id, shift):
    count()
    return min(10, max(0, 5 + shift + random.gauss(0, 1)))
"""


def calls(evalpipe):
    return len((evalpipe.folder / "calls").read_text())


def test_a_chain_s_response_wins_and_can_be_scored_again_for_free(evalpipe):
    evalpipe.write("app.py", APP)
    rows = [{"question": f"q{n}", "response": "stale", "answer": "stale"} for n in range(5)]
    evalpipe.write("d.jsonl", rows)
    evalpipe.write(
        "p.toml",
        """max_error_rate = 0.5
[data]
path = "d.jsonl"
[variants.rag]
repeats = 2
steps = [{ python = "app.py:retrieve", output = "context" }, { python = "app.py:answer" }]
[metrics]
fresh = { expr = "answer == context[0].upper()" }
""",
    )
    run = evalpipe.json("run", "p.toml", "--out", "out")["runs"][0]
    assert [run["metrics"]["fresh"][key] for key in ("mean", "n", "errors")] == [1, 4, 1]
    first, broken = (evalpipe.results("out/rag")[n] for n in (0, 3))
    assert (first["response"], first["input.response"], len(first["repeats"])) == ("ABOUT Q0", "stale", 2)
    assert first["latency"] > 0 and "broken" in broken["fresh_error"]

    again = evalpipe.json("run", "p.toml", "--responses", "latest", "--set", "metrics.n.expr=used")["runs"][0]
    assert (again["variant"], again["metrics"]["n"]["n"], again["metrics"]["fresh"]["errors"]) == (
        "rag",
        4,
        1,
    )
    assert calls(evalpipe) == 10
    evalpipe("run", "p.toml")
    assert calls(evalpipe) == 20


def rated(evalpipe, rows, shift, variants=("new",)):
    evalpipe.write("app.py", APP)
    evalpipe.write("d.jsonl", [{"id": n} for n in range(rows)])
    tables = "".join(
        f'[variants.{name}]\npython = "app.py:rate"\nargs = {{ shift = {shift if name == "new" else 0} }}\n'
        for name in variants
    )
    gates = "[gates]\nvalue = { max_drop = 0 }"
    evalpipe.write("p.toml", f'[data]\npath = "d.jsonl"\n{tables}[metrics]\n{VALUE}\n{gates}')


def test_early_stopping_saves_most_calls_on_a_clear_drop(evalpipe):
    rated(evalpipe, 2000, -2, variants=("old", "new"))
    report = evalpipe.json("run", "p.toml", "--early-stop", code=1)
    assert report["runs"][1]["status"] == "stopped_early" and "saved" in report["runs"][1]["notes"][0]
    assert calls(evalpipe) < 0.15 * 4000


def test_a_scheduled_failure_is_confirmed_by_a_rerun(evalpipe):
    rated(evalpipe, 50, 0)
    evalpipe("run", "p.toml", "--scheduled")
    rated(evalpipe, 50, -3)
    gate = evalpipe.json("run", "p.toml", "--scheduled", code=1)["gates"][0]
    assert "two runs in a row" in gate["reason"] and calls(evalpipe) == 150


def test_lists_of_models_expand_and_the_pairwise_judge_asks_both_orders(evalpipe, mock_model):
    model = mock_model("--reply", '{"reason": "first", "winner": "A"}')
    evalpipe.write("d.jsonl", [{"query": f"q{n}", "a": "one", "b": "two"} for n in range(4)])
    variants = '[variants.m]\ntemplate = "{{query}}"\nmodel = ["small", "large"]'
    evalpipe.write("p.toml", f'[data]\npath = "d.jsonl"\n{model.table}{variants}\n[metrics]\nlength = {{}}')
    runs = evalpipe.json("run", "p.toml")["runs"]
    assert [(run["variant"], run["metrics"]["output_tokens"]["mean"]) for run in runs] == [
        ("m-small", 8),
        ("m-large", 8),
    ]
    variants = '[variants.a]\ncolumn = "a"\n[variants.b]\ncolumn = "b"'
    evalpipe.write("p.toml", f'[data]\npath = "d.jsonl"\n{model.table}{variants}\n[metrics]\npairwise = {{}}')
    metrics = evalpipe.json("run", "p.toml")["runs"][1]["metrics"]
    assert (metrics["pairwise"]["mean"], metrics["pairwise_flipped"]["mean"]) == (0.5, 1)


def test_an_http_variant_sends_text_as_text_and_a_dead_one_is_no_regression(evalpipe):
    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
            body = json.dumps({"out": [{"text": sent["q"], "path": self.path}]}).encode()
            self.send_response(200 if self.headers["x-key"] == "planted-secret-value" else 401)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    evalpipe.write("d.jsonl", [{"query": 'a "b" &c=/{{x}}'}])
    evalpipe.write(
        "p.toml",
        """[data]
path = "d.jsonl"
[variants.app.http]
url = "${APP}/ask?q={{query}}"
headers = { x-key = "${PASS}" }
body = { q = "{{query}}" }
response = "out.0.text"
context = "out[0].path"
[metrics]
same = { expr = "response == query" }
[gates]
same = { min = 1 }
""",
    )
    env = {"APP": f"http://127.0.0.1:{server.server_port}", "PASS": "planted-secret-value"}
    # A proxy is never used for this machine.
    env["http_proxy"] = "http://127.0.0.1:9"
    try:
        evalpipe("run", "p.toml", "--out", "out", env=env)
        assert evalpipe.results("out/app")[0]["context"] == "/ask?q=a%20%22b%22%20%26c%3D%2F%7B%7Bx%7D%7D"
        evalpipe("run", "p.toml", env={**env, "PASS": "wrong"}, code=2)
    finally:
        server.shutdown()
        server.server_close()
    assert "cannot connect" in evalpipe("run", "p.toml", env=env, code=3).stderr


def test_stored_responses_are_scored_against_the_edited_file(evalpipe):
    evalpipe.write("d.csv", "id,question,answer,reference\n1,a,old,x\n2,b,old,x\n3,c,old,x\n")
    evalpipe.write("app.py", "def answer(query): return query * 2")
    tables = '[variants.v]\npython = "app.py:answer"\n[metrics]\nexact_match = {}'
    evalpipe.write("p.toml", f'[data]\npath = "d.csv"\n{tables}')
    evalpipe("run", "p.toml")
    evalpipe.write("app.py", "def answer(query): raise ValueError")
    evalpipe.write("d.csv", "id,question,answer,reference,human\n2,new,edit,bb,5\n1,a,edit,aa,4\n4,d,,dd,3\n")
    assert "1 of the 3 rows" in evalpipe("run", "p.toml", "--responses", "latest", "--out", "out").stderr
    found = [(row["response"], row["exact_match"], row.get("human")) for row in evalpipe.results("out/v")]
    assert found == [("aa", 1, "4"), ("bb", 0, None), ("cc", 0, None)]
    (evalpipe.folder / "d.csv").unlink()
    assert evalpipe.json("run", "p.toml", "--responses", "latest")["runs"][0]["rows"] == 3


def reworded(evalpipe, reference, answer="It ships today"):
    rows = [{"query": f"q{n}", "answer": answer, "reference": reference} for n in range(20)]
    evalpipe.write("d.jsonl", rows)


EDITED = """[data]
path = "d.jsonl"
[metrics]
f1_score = {}
doubled = { expr = "2 * f1_score" }
[gates]
doubled = { max_drop = 0 }
"""


def test_an_edited_reference_is_no_change_in_the_application(evalpipe):
    evalpipe.write("pipeline.toml", EDITED)
    reworded(evalpipe, "It ships today")
    first = evalpipe.json("run")["runs"][0]["id"]
    reworded(evalpipe, "It is sent today")
    assert evalpipe.json("run", "--responses", first)["comparisons"][0]["metrics"]["f1_score"]["delta"] == 0
    assert "`reference` has changed in 20 rows" in evalpipe("run").stderr
    assert "edited references" in evalpipe("compare", first, "latest", code=None).stdout

    # Nor does it hide one.
    reworded(evalpipe, "It ships today or tomorrow", answer="It ships on some other day")
    found = evalpipe.json("run", "--baseline", first, code=1)["comparisons"][0]["metrics"]
    assert found["f1_score"]["baseline"] == pytest.approx(0.75)
    assert found["doubled"]["verdict"] == "worse"


@pytest.mark.parametrize(("has_ids", "has_context"), [(False, False), (False, True), (True, True)])
def test_a_row_that_moved_never_takes_another_s_reference(evalpipe, has_ids, has_context):
    def write(documents, is_broken):
        rows = [
            {"query": "The total?", "reference": f"t{n}", "answer": "no" if is_broken and n % 2 else f"t{n}"}
            | ({"context": f"Invoice {n}"} if has_context else {})
            | ({"id": place} if has_ids else {})
            for place, n in enumerate(documents)
        ]
        evalpipe.write("d.jsonl", rows)

    evalpipe.write("pipeline.toml", EDITED)
    write(range(40), is_broken=False)
    evalpipe("run")
    write(range(1, 40), is_broken=True)
    done = evalpipe("run", "--json", code=1)
    assert json.loads(done.stdout)["comparisons"][0]["metrics"]["f1_score"]["baseline"] == 1
    assert ("in 39 rows the reference differs" in done.stderr) == has_ids


def test_merged_shards_are_compared_on_the_edited_references(evalpipe):
    evalpipe.write("pipeline.toml", EDITED)
    reworded(evalpipe, "It ships today")
    evalpipe("run")
    reworded(evalpipe, "It is sent today")
    for shard in (1, 2):
        evalpipe("run", "--shard", f"{shard}/2", "--out", f"shards/{shard}")
    assert evalpipe.json("merge", "shards")["comparisons"][0]["metrics"]["f1_score"]["delta"] == 0


def test_the_calls_that_score_a_baseline_again_are_counted(evalpipe, mock_model):
    model = mock_model()
    evalpipe.write("pipeline.toml", EDITED)
    reworded(evalpipe, "It ships today", answer="No")
    evalpipe("run")
    reworded(evalpipe, "It ships today")
    judge = "own = { template = 'Rate {{query}} {{response}}', scale = [1, 5] }"
    table = f'[models.default]\nmodel = "m"\nbase_url = "{model.url}"\n'
    evalpipe.write("pipeline.toml", table + EDITED.replace("[gates]", f"{judge}\n[gates]"))
    assert evalpipe.json("run")["runs"][0]["usage"]["requests"] == 40
