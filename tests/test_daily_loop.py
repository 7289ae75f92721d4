"""Matrices, the decision table, --reuse, --watch, --race and the early pass."""

import csv
import gzip
import random
import signal
import sqlite3
import subprocess
import sys
import zlib

import pytest
from agent_model import completion

SKILL = {"small": 50, "large": 90, "twin": 90}
PRICES = {"small": 0.1, "large": 10, "twin": 2}
RETRIEVER = """
import words

def find(query, k=1):
    with open("calls.log", "a") as log:
        log.write(query + "\\n")
    return f"{words.PREFIX} {k} {open('index.txt').read()}"
"""


def skilled(request):
    """Right on a known share of the queries. The prompt `Guess` costs 30 points."""
    text = request["messages"][-1]["content"]
    limit = SKILL.get(request["model"], 100) - 30 * text.startswith("Guess")
    return completion("yes" if int(text.split("#")[1].split()[0]) % 100 < limit else "no", tokens=(1000, 0))


def project(evalpipe, model, variants, rows=100, top=""):
    cases = [{"id": f"r{n}", "query": f"#{n}", "ground_truth": "yes"} for n in range(rows)]
    evalpipe.write("rows.jsonl", cases)
    evalpipe.write("think.txt", "Think {{query}}")
    evalpipe.write("guess.txt", "Guess {{query}}")
    models = "".join(
        f'[models.{name}]\nmodel = "{name}"\nbase_url = "{model.url}"\n'
        f"input_price = {price}\noutput_price = 0\n"
        for name, price in PRICES.items()
    )
    head = f'{top}\n[data]\npath = "rows.jsonl"\n{model.table}{models}'
    evalpipe.write("pipeline.toml", f"{head}[metrics]\nexact_match = {{}}\n{variants}\n")
    return cases


def calls(evalpipe, model, *options, **more):
    before = len(model.requests)
    report = evalpipe.json("run", *options, **more)
    return len(model.requests) - before, report


MATRIX = '[variants.v]\nprompt = ["think.txt", "guess.txt"]\nmodel = ["small", "large", "twin"]'


def test_a_matrix_is_one_table_with_costs_ties_and_the_effect_of_each_axis(evalpipe, scripted_model):
    project(evalpipe, scripted_model(skilled), MATRIX)
    report = evalpipe.json("run", "--markdown", "comment.md")
    ranks = {rank["variant"]: rank for rank in report["ranking"]}
    assert {name for name, rank in ranks.items() if rank["is_tied_for_best"]} == {
        "v-think-large",
        "v-think-twin",
    }
    assert [name for name, rank in ranks.items() if rank["is_cheapest"]] == ["v-think-twin"]
    assert ranks["v-think-twin"]["cost_per_1000_rows"] == pytest.approx(2)
    assert ranks["v-guess-small"]["metrics"] == {"exact_match": pytest.approx(0.2)}
    effects = {effect["value"]: effect["delta"] for effect in report["effects"]}
    assert effects == pytest.approx(
        {"think.txt": 0, "guess.txt": -0.3, "small": 0, "large": 0.4, "twin": 0.4}
    )

    shown = evalpipe("show").stdout.splitlines()
    assert shown[0].startswith("v-think-large ranks first of 6 variants, tied with v-think-twin")
    assert len(shown) <= 24 and max(map(len, shown)) <= 110
    assert len((evalpipe.folder / "comment.md").read_text().splitlines()) <= 24
    assert len(evalpipe("show", "--details").stdout.splitlines()) > 100


def test_a_comparison_opens_with_what_happened(evalpipe, scripted_model):
    variants = '[variants.old]\nprompt = "think.txt"\n[variants.new]\nprompt = "guess.txt"'
    project(evalpipe, scripted_model(skilled), variants)
    first = evalpipe("run").stdout.splitlines()[0]
    assert first.startswith("new") and "is worse than old" in first and "exact_match (1 → 0.700)" in first


def chain(evalpipe, model):
    evalpipe.write("app.py", RETRIEVER)
    evalpipe.write("words.py", "PREFIX = 'a'\n")
    evalpipe.write("index.txt", "one")
    steps = """[variants.v]
steps = [
  { python = "app.py:find", args = [{ k = 1 }, { k = 2 }], output = "context" },
  { prompt = "answer.txt", parameters = { temperature = [0, 1] } },
]"""
    evalpipe.write("answer.txt", "{{query}} {{context}}")
    return project(evalpipe, model, steps, rows=10)


def retrievals(evalpipe):
    log = evalpipe.folder / "calls.log"
    count = len(log.read_text().splitlines())
    log.write_text("")
    return count


def test_a_step_that_variants_share_runs_once_a_row(evalpipe, scripted_model):
    model = scripted_model(skilled)
    chain(evalpipe, model)
    made, report = calls(evalpipe, model)
    assert (made, retrievals(evalpipe)) == (40, 20)
    assert report["runs"][3]["variant"] == "v-k_2-temperature_1"
    sent = {
        (body["messages"][0]["content"], body["temperature"]) for body in (r["body"] for r in model.requests)
    }
    assert len(sent) == 40


def test_reuse_pays_only_for_what_an_edit_changed(evalpipe, scripted_model):
    model = scripted_model(skilled)
    rows = chain(evalpipe, model)

    def paid():
        return calls(evalpipe, model, "--reuse")[0], retrievals(evalpipe)

    assert paid() == (40, 20)
    assert paid() == (0, 0)
    evalpipe.write("answer.txt", "{{query}} Use: {{context}}")
    assert paid() == (40, 0)
    evalpipe.write("rows.jsonl", [{**rows[0], "query": "#77"}, {**rows[1], "ground_truth": "no"}, *rows[2:]])
    assert paid() == (4, 2)
    # An edit that leaves the context as it was asks no model again.
    evalpipe.write("words.py", "PREFIX = 'a'  # as before\n")
    assert paid() == (0, 20)
    evalpipe.write("words.py", "PREFIX = 'b'  # as before\n")
    assert paid() == (40, 20)
    evalpipe.write("index.txt", "two")
    assert paid() == (40, 20)
    assert calls(evalpipe, model)[0] == 40


@pytest.mark.parametrize(
    ("reads", "edit"),
    [
        ("open('../data/kb.txt').read()", "open('data/kb.txt', 'w').write('no')"),
        ("'no' if os.listdir('../docs')[1:] else 'yes'", "open('docs/b.md', 'w')"),
        (
            "sqlite3.connect('file:../kb.db?mode=ro', uri=True).execute('select * from kb').fetchone()[0]",
            "sqlite3.connect('kb.db').executescript('update kb set text = 0')",
        ),
    ],
)
def test_reuse_sees_files_outside_the_folder_listed_folders_and_databases(evalpipe, monkeypatch, reads, edit):
    monkeypatch.chdir(evalpipe.folder)
    sqlite3.connect("kb.db").executescript("create table kb as select 'yes' as text")
    evalpipe.write("data/kb.txt", "yes")
    evalpipe.write("docs/a.md", "")
    evalpipe.write("evals/app.py", f"import os, sqlite3\ndef answer(query): return {reads}")
    evalpipe.write("evals/rows.jsonl", [{"query": "Q", "ground_truth": "yes"}])
    tables = 'data.path = "rows.jsonl"\nmetrics.exact_match = {}\nvariants.app.python = "app.py:answer"'
    evalpipe.write("evals/pipeline.toml", tables)
    evalpipe("run", cwd=evalpipe.folder / "evals")
    evalpipe.write("evals/notes.txt", "")
    assert "1 of 1 results are reused" in evalpipe("run", "--reuse", cwd=evalpipe.folder / "evals").stdout
    subprocess.run([sys.executable, "-c", f"import sqlite3; {edit}"], check=True)
    [run] = evalpipe.json("run", "--reuse", cwd=evalpipe.folder / "evals")["runs"]
    assert run["metrics"]["exact_match"]["mean"] == 0


@pytest.mark.parametrize(
    ("reads", "sees_new_files"), [("os.listdir('.')", True), ("import_module('wave')", False)]
)
def test_reuse_follows_the_own_folder_only_if_the_function_lists_it(evalpipe, reads, sees_new_files):
    imports = "import os\nfrom importlib import import_module, invalidate_caches\n"
    evalpipe.write("app.py", f"{imports}def answer(query): return invalidate_caches() or {reads} and 'yes'")
    evalpipe.write("rows.jsonl", [{"query": "Q", "ground_truth": "yes"}])
    tables = 'data.path = "rows.jsonl"\nmetrics.exact_match = {}\nvariants.app.python = "app.py:answer"'
    evalpipe.write("pipeline.toml", tables)
    evalpipe("run")
    assert "1 of 1 results are reused" in evalpipe("run", "--reuse").stdout
    evalpipe.write("notes.txt", "")
    assert ("results are reused" not in evalpipe("run", "--reuse").stdout) == sees_new_files


@pytest.mark.parametrize("options", [[], ["--race", "exact_match"]])
def test_a_variant_that_crashes_on_the_hard_rows_ranks_last(evalpipe, options):
    evalpipe.write("rows.jsonl", [{"query": f"{n % 10} {n}", "ground_truth": "yes"} for n in range(100)])
    evalpipe.write(
        "app.py",
        """def answer(query, skill):
    is_hard = int(query[0]) >= (skill or 5)
    assert skill or not is_hard
    return "no" if is_hard else "yes"
""",
    )
    variants = '[variants.v]\npython = "app.py:answer"\nargs = [{ skill = 5 }, { skill = 0 }, { skill = 9 }]'
    evalpipe.write("pipeline.toml", f'data.path = "rows.jsonl"\nmetrics.exact_match = {{}}\n{variants}')
    ranking = evalpipe.json("run", *options, code=3)["ranking"]
    assert ranking[0]["variant"].endswith("9") and ranking[0]["metrics"]["exact_match"] == pytest.approx(0.9)
    assert [rank["is_tied_for_best"] for rank in ranking] == [True, False, False]


def test_a_reused_run_says_so_and_is_never_a_baseline(evalpipe, scripted_model):
    model = scripted_model(skilled)
    project(evalpipe, model, '[variants.v]\nprompt = "guess.txt"\n[gates]\nexact_match = { max_drop = 0.05 }')
    first = evalpipe.json("run")["runs"][0]
    made, report = calls(evalpipe, model, "--reuse")
    assert made == 0 and "100 of 100 results are reused" in " ".join(report["runs"][0]["notes"])
    assert report["runs"][0]["metrics"]["exact_match"]["mean"] == pytest.approx(0.7)
    assert not report["runs"][0]["metrics"].get("cost", {}).get("errors")
    assert evalpipe.json("show", "baseline")["id"] == first["id"]
    assert "--reuse" in evalpipe("accept", code=2).stderr
    evalpipe("run", "--reuse", "--scheduled", code=2)


def test_watch_runs_again_after_each_edit_and_outlives_a_mistake(evalpipe, scripted_model):
    model = scripted_model(skilled)
    project(
        evalpipe, model, '[variants.a]\nprompt = "think.txt"\n[variants.b]\nprompt = "guess.txt"', rows=10
    )
    watching = evalpipe.start("run", "--watch")

    def until_watching():
        said = []
        for line in watching.stderr:
            if line.startswith("Watching"):
                return "".join(said)
            said.append(line)
        raise AssertionError("".join(said))

    until_watching()
    assert len(model.requests) == 20
    evalpipe.write("guess.txt", "Guess {{query")
    assert "guess.txt" in until_watching()
    evalpipe.write("guess.txt", "Try {{query}}")
    until_watching()
    assert len(model.requests) == 30
    watching.send_signal(signal.SIGINT)
    assert watching.communicate(timeout=60)[0].count("scores the same as") == 2


def test_a_race_finds_the_best_on_a_fraction_of_the_calls(evalpipe, scripted_model):
    model = scripted_model(skilled)
    project(evalpipe, model, MATRIX.replace(', "twin"', ""), rows=2000)
    made, report = calls(evalpipe, model, "--race", "exact_match")
    assert (report["race"]["winner"], report["race"]["tied"]) == ("v-think-large", [])
    assert made == report["race"]["answers"] < 800
    assert evalpipe("show").stdout.startswith("v-think-large is the best on exact_match")
    assert all(run["metrics"]["exact_match"]["errors"] == 0 for run in report["runs"])


def test_a_race_reports_a_tie(evalpipe, scripted_model):
    project(evalpipe, scripted_model(skilled), MATRIX, rows=200)
    race = evalpipe.json("run", "--race", "exact_match")["race"]
    assert {race["winner"], *race["tied"]} == {"v-think-large", "v-think-twin"}


def test_a_race_keeps_within_its_budget(evalpipe, scripted_model):
    model = scripted_model(skilled)
    project(evalpipe, model, MATRIX, rows=2000, top="max_requests = 300")
    made, report = calls(evalpipe, model, "--race", "exact_match")
    assert 250 < made <= 300 and report["race"]["winner"] in ("v-think-large", "v-think-twin")


def test_a_killed_race_resumes_without_asking_twice(evalpipe, scripted_model):
    def script(request):
        if len(model.requests) == 30:
            racing.kill()
        return skilled(request)

    model = scripted_model(script)
    project(evalpipe, model, MATRIX.replace(', "twin"', ""), rows=2000)
    one_at_a_time = [f"--set=models.{name}.concurrency=1" for name in ("small", "large")]
    racing = evalpipe.start("run", "--race", "exact_match", *one_at_a_time)
    racing.wait()
    assert evalpipe.json("run", "--race", "exact_match", "--resume")["race"]["winner"] == "v-think-large"
    asked = [(sent["body"]["model"], sent["body"]["messages"][0]["content"]) for sent in model.requests]
    assert len(asked) - len(set(asked)) <= 4


@pytest.mark.parametrize(
    ("variants", "metric", "message"),
    [
        (MATRIX, "exact_mach", "Did you mean `exact_match`"),
        ('[variants.a]\nprompt = "think.txt"', "exact_match", "two"),
    ],
)
def test_a_race_that_cannot_be_run_is_refused_before_any_call(
    evalpipe, scripted_model, variants, metric, message
):
    model = scripted_model(skilled)
    project(evalpipe, model, variants)
    assert message in evalpipe("run", "--race", metric, code=2).stderr and not model.requests


def test_a_race_on_real_scores_finds_the_best_variant(evalpipe, cases):
    with gzip.open(cases / "grids/llmbar.csv.gz", "rt") as file:
        grid = list(csv.DictReader(file))
    names = list(grid[0])[1:]
    rows = [{"query": row["id"], **{f"c{at}": row[name] for at, name in enumerate(names)}} for row in grid]
    evalpipe.write("rows.jsonl", rows)
    variants = "".join(f'[variants.c{at}]\ncolumn = "c{at}"\n' for at in range(len(names)))
    metric = 'score = { expr = "response | float", scale = [0, 1] }'
    evalpipe.write("pipeline.toml", f'[data]\npath = "rows.jsonl"\n[metrics]\n{metric}\n{variants}')
    race = evalpipe.json("run", "--race", "score")["race"]
    best = max(range(len(names)), key=lambda at: sum(float(row[names[at]]) for row in grid))
    assert race["winner"] == f"c{best}" and race["answers"] < 0.4 * race["all_answers"]


def test_early_stop_passes_a_run_that_is_clearly_fine_and_keeps_its_baseline(evalpipe, scripted_model):
    def noisy(request):
        text = request["messages"][-1]["content"]
        is_right = zlib.crc32(text.encode()) % 10 < 8 and random.Random(len(model.requests)).random() < skill
        return "yes" if is_right else "no"

    model, skill = scripted_model(noisy), 0.99
    gated = '[variants.v]\nprompt = "think.txt"\n[gates]\nexact_match = { max_drop = 0.05 }'
    project(evalpipe, model, gated, rows=2000)
    first = evalpipe.json("run")["runs"][0]
    made, report = calls(evalpipe, model, "--early-stop")
    assert made < 2000 / 3 and [gate["outcome"] for gate in report["gates"]] == ["passed"]
    assert evalpipe.json("show", "baseline")["id"] == first["id"]
    skill = 0.7
    made, report = calls(evalpipe, model, "--early-stop", code=1)
    assert made < 2000 / 3 and report["gates"][0]["outcome"] == "failed"
