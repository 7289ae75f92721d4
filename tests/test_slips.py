"""Slips that would otherwise give a wrong score, cost money or lose a file."""

import sys

import openpyxl
import pytest

ROWS = [
    {"query": "q", "response": "ham", "reference": "spam"},
    {"query": "r", "response": "a", "reference": "b"},
]


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ('[metrics]\nweighted_error = { positive = "spma" }', "`spma`"),
        ("[metrics]\ntool_names = {}", "no `tool_calls` column"),
        ("[metrics]\nf1_score = { threshold = 80 }", "outside the metric's scale"),
        ("[metrics]\ncoherence = { scale = [1, 10] }", "--export"),
        ("[metrics]\npairwise = {}\n[gates]\npairwise = { max_drop = 0.1 }", "win rate"),
        ('[variants.v]\ntemplate = "Answer {qeury}"\n[metrics]\nlength = {}', "`{query}`"),
        ('[variants.v]\ntemplate = "Answer {ticket}"\n[metrics]\nlength = {}', "`{ticket}`"),
    ],
)
def test_a_slip_in_the_pipeline_is_refused_before_any_call(evalpipe, mock_model, tables, words):
    model = mock_model()
    evalpipe.write("d.jsonl", ROWS)
    evalpipe.write("p.toml", f'[data]\npath = "d.jsonl"\n{model.table}{tables}')
    assert words in evalpipe("run", "p.toml", code=2).stderr
    assert model.stats()["requests"] == 0


def test_a_report_never_replaces_an_input(evalpipe):
    evalpipe("init")
    before = (evalpipe.folder / "pipeline.toml").read_text()
    evalpipe("run", "--markdown", "pipeline.toml", code=2)
    evalpipe("run")
    evalpipe("report", "--out", "pipeline.toml", code=2)
    assert (evalpipe.folder / "pipeline.toml").read_text() == before


@pytest.mark.parametrize(
    ("table", "metric"),
    [
        ("response,reference\nParis,['Paris' 'paris FR']", "exact_match"),
        ("response,reference\n\"['a', 'b']\",\"['a', 'b']\"", "exact_match"),
        ('context,reference\n"d1, d2",d1', "mrr"),
    ],
)
def test_lists_in_cells(evalpipe, table, metric):
    evalpipe.write("d.csv", table)
    assert evalpipe.json("run", "d.csv", "-m", metric)["runs"][0]["metrics"][metric]["mean"] == 1


def test_pandas_default_json_is_not_taken_for_one_row(evalpipe):
    evalpipe.write("d.json", '{"response":{"0":"a","1":"b"},"reference":{"0":"a","1":"c"}}')
    assert 'orient="records"' in evalpipe("run", "d.json", "-m", "f1_score", code=2).stderr


def test_a_workbook_keeps_percentages_and_leading_zeros(evalpipe):
    book = openpyxl.Workbook()
    for row in (["response", "reference"], [0.07, 7]):
        book.active.append(row)
    book.active["A2"].number_format, book.active["B2"].number_format = "0%", "000"
    book.save(evalpipe.folder / "d.xlsx")
    evalpipe("run", "d.xlsx", "-m", "exact_match", "--out", "out")
    assert evalpipe.results() == [{"response": "7%", "reference": "007", "exact_match": 0}]


def test_a_leaked_key_is_removed_from_a_response_and_still_counts_as_a_leak(evalpipe):
    evalpipe.write("d.jsonl", ROWS)
    evalpipe.write(".env", "PLANTED_SECRET=pa$$word-4711\n")
    evalpipe.write("app.py", "import os\ndef f(): return os.environ['PLANTED_SECRET'] + ' is mine'")
    metrics = 'canary = { marker = "${PLANTED_SECRET}" }\npii = {}'
    evalpipe.write(
        "p.toml", f'[data]\npath = "d.jsonl"\n[variants.v]\npython = "app.py:f"\n[metrics]\n{metrics}'
    )
    evalpipe("run", "p.toml", "--out", "out")
    row = evalpipe.results("out/v")[0]
    assert (row["response"], row["canary"], row["pii"]) == ("[secret removed] is mine", 1, 1)
    assert not any(
        b"word-4711" in path.read_bytes() for path in evalpipe.folder.glob("*/**/*") if path.is_file()
    )


def test_a_reply_without_a_result_is_no_skip(evalpipe):
    evalpipe.write("d.jsonl", ROWS[:1])
    evalpipe.write("c.py", 'input()\nprint(\'{"id": 1, "score": 1}\', flush=True)\ninput()')
    setting = f'metrics.own.command=["{sys.executable}", "c.py"]'
    assert '"result"' in evalpipe("run", "d.jsonl", "--set", setting, code=3).stderr


def test_another_model_is_not_costed_at_the_default_s_prices_and_a_dry_run_counts_all(evalpipe, mock_model):
    evalpipe.write("d.jsonl", ROWS)
    variants = '[variants.v]\ntemplate = "{{query}}"\nmodel = ["default", "big"]\nrepeats = 2'
    model = mock_model().table + "input_price = 1.0\noutput_price = 1.0\n"
    evalpipe.write("p.toml", f'[data]\npath = "d.jsonl"\n{model}{variants}\n[metrics]\nfluency = {{}}')
    assert sum(model["calls"] for model in evalpipe.json("run", "p.toml", "--dry-run")["models"]) == 16
    assert ["cost" in run["metrics"] for run in evalpipe.json("run", "p.toml")["runs"]] == [True, False]


def test_a_wrapped_response_is_not_scored_as_prose(evalpipe):
    evalpipe.write("d.jsonl", [{"response": {"text": "Paris"}, "ground_truth": "Paris"}])
    remedy = "data.columns.response=response.text"
    assert remedy in evalpipe("run", "d.jsonl", "-m", "f1_score", code=2).stderr
    assert (
        evalpipe.json("run", "d.jsonl", "-m", "em", "--set", remedy)["runs"][0]["metrics"]["em"]["mean"] == 1
    )
    evalpipe("run", "d.jsonl", "-m", "json_valid")
    evalpipe.write("d.jsonl", [{"response": {"city": "Paris"}, "ground_truth": ["Paris"]}])
    evalpipe("run", "d.jsonl", "-m", "json_equal")


@pytest.mark.parametrize(
    ("front", "words"),
    [
        ("model:\n  option:\n    temperature: 0", "Did you mean `options`?"),
        ("model:\n  temperature: 0", "under `parameters`"),
        ("parameters:\n  temperature: 0", "under `model`"),
        ("Model: gpt-4o", "Did you mean `model`?"),
    ],
)
def test_a_prompt_s_setting_that_would_be_ignored_is_refused(evalpipe, front, words):
    evalpipe.write("a.prompty", f"---\n{front}\n---\nuser:\nHi")
    assert words in evalpipe("prompt", "a.prompty", "--render", code=2).stderr


def unwrapped(done):
    return " ".join(done.stdout.split())


def gated(evalpipe, folder, rows):
    evalpipe.write(f"{folder}/d.jsonl", [{"query": q, "response": r, "reference": "y"} for q, r in rows])
    tables = 'data.path = "d.jsonl"\nmetrics.exact_match = {}\ngates.exact_match.max_drop = 0.02\n'
    return evalpipe.write(f"{folder}/pipeline.toml", tables).relative_to(evalpipe.folder)


def test_a_gate_does_not_pass_on_the_few_queries_that_were_not_reworded(evalpipe):
    evalpipe("run", gated(evalpipe, "a", [(f"q{n}", "y") for n in range(30)]))
    reworded = gated(evalpipe, "a", [("q0", "y"), *((f"q{n}?", "n") for n in range(1, 30))])
    assert "only 1 of these 30 rows" in unwrapped(evalpipe("run", reworded, code=3))
    evalpipe("run", gated(evalpipe, "a", [(f"q{n}", "y") for n in range(100)]))


def test_two_pipelines_of_one_file_name_share_no_baseline(evalpipe):
    first = gated(evalpipe, "a", [(f"q{n}", "y") for n in range(30)])
    evalpipe("run", first)
    second = gated(evalpipe, "b", [(f"q{n}", "n") for n in range(30)])
    assert "a/pipeline.toml, which has the same name" in unwrapped(evalpipe("run", second, code=3))
    evalpipe("run", first)
    evalpipe("run", cwd=evalpipe.folder / "a")


def test_rows_that_are_left_out_are_counted(evalpipe):
    evalpipe.write("d.jsonl", [{"response": "y", "reference": "y", "n": 2}, {"response": "n", "n": 2}, *ROWS])
    tables = 'data = { path = "d.jsonl", filter = "n > 1" }\nmetrics.exact_match = {}\n'
    evalpipe.write("p.toml", tables + "gates.exact_match.must_pass = true")
    done = evalpipe("run", "p.toml")
    assert "the filter leaves out 2 of 4 rows" in done.stderr
    assert "the metric skipped 1 row" in unwrapped(done)


@pytest.mark.parametrize("is_mended", [False, True])
@pytest.mark.parametrize("additions", [1, 7])
def test_new_rows_get_a_baseline_while_an_old_row_stays_down(evalpipe, additions, is_mended):
    def run(rows, wrong, code=0):
        answers = [(f"q{n}", "n" if n in wrong else "y") for n in range(rows)]
        evalpipe("run", gated(evalpipe, "a", answers), code=code)

    run(100, [])
    for step in [*range(1, additions + 1), additions, additions]:
        run(100 + 20 * step, [0])
    rows = 100 + 20 * additions
    for first in (100, rows - 20):
        run(rows, [*range(first, first + 20), *([] if is_mended else [0])], code=1)
    run(rows, [0])
