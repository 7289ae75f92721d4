"""From a data file and a pipeline to results on disk."""

import json
import shutil

import jsonschema
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tomllib
from conftest import ROOT

ROWS = [
    {"question": "Capital of Peru?", "answer": "It is Lima.", "reference": "Lima", "lang": "en"},
    {"question": "Capital of Chad?", "answer": "Niamey", "reference": "N'Djamena", "lang": "en"},
    {"question": "Hauptstadt?", "answer": "Bern", "lang": "de"},
    {"question": "Noch eine?", "reference": "Wien", "lang": "de"},
]


def test_equal_scores_claim_no_certainty(evalpipe):
    evalpipe.write("qa.jsonl", [{"id": n, "answer": "Lima", "reference": "Lima"} for n in range(20)])
    metrics = evalpipe.json("run", "qa.jsonl", "-m", "f1_score", "-m", "exact_match")["runs"][0]["metrics"]
    assert [metric["ci"] for metric in metrics.values()] == [pytest.approx([0.8389, 1], abs=1e-4)] * 2


def test_a_missing_score_is_skipped_or_failed_and_never_zero(evalpipe):
    evalpipe.write("qa.jsonl", ROWS)
    report = evalpipe.json("run", "qa.jsonl", "-m", "f1=f1_score", "--out", "out", code=3)
    run = report["runs"][0]
    assert {key: run["metrics"]["f1"][key] for key in ("mean", "n", "errors", "skipped")} == {
        "mean": 0.25,
        "n": 2,
        "errors": 1,
        "skipped": 1,
    }
    assert run["status"] == "incomplete"
    assert json.loads((evalpipe.folder / "out/summary.json").read_text()) == run
    assert evalpipe.results() == [
        {**ROWS[0], "f1": 0.5},
        {**ROWS[1], "f1": 0},
        {**ROWS[2], "f1": None},
        {**ROWS[3], "f1": None, "f1_error": "the row has no response"},
    ]


def test_parquet_columns_have_natural_types(evalpipe):
    rows = [
        {"response": "a", "n": 1, "x": 1, "tags": ["t"], "mixed": 1, "flag": True},
        {"response": "bb", "n": 2, "x": 2.5, "tags": [], "mixed": "one", "late": {"k": 1}},
    ]
    evalpipe.write("rows.jsonl", rows)
    evalpipe("run", "rows.jsonl", "--set", 'metrics.size.expr="response | length"', "--out", "out")
    table = pq.read_table(evalpipe.folder / "out/results.parquet")
    types = {field.name: field.type for field in table.schema}
    assert [types[name] for name in ("n", "x", "flag", "size")] == [
        pa.int64(),
        pa.float64(),
        pa.bool_(),
        pa.int64(),
    ]
    assert table["tags"].to_pylist() == [["t"], []]
    assert table["mixed"].to_pylist() == ["1", '"one"']
    assert types["mixed"].extension_name == "arrow.json"


def test_slices_thresholds_labels_and_derived_scores(evalpipe):
    evalpipe.write("qa.jsonl", ROWS[:2] + [{**ROWS[2], "reference": "Bern"}])
    evalpipe.write(
        "p.toml",
        """[data]
path = "qa.jsonl"
slice_by = ["lang"]
[metrics]
double = { expr = "f1_score * 2" }
f1_score = { threshold = 0.5 }
kind = { expr = "'long' if answer | length > 5 else 'short'" }
""",
    )
    run = evalpipe.json("run", "p.toml")["runs"][0]
    assert run["metrics"]["double"]["mean"] == 1
    assert run["metrics"]["f1_score"]["pass_rate"] == pytest.approx(2 / 3)
    assert run["metrics"]["kind"]["labels"] == {"long": 2, "short": 1}
    assert run["slices"]["lang"]["de"]["metrics"]["f1_score"]["mean"] == 1


def test_clusters_widen_the_interval(evalpipe):
    evalpipe.write("d.jsonl", [{"response": "x" * (1 + n // 10), "doc": n // 10} for n in range(60)])
    arguments = ("run", "d.jsonl", "--set", 'metrics.size.expr="response | length"')

    def width(*more):
        low, high = evalpipe.json(*arguments, *more)["runs"][0]["metrics"]["size"]["ci"]
        return high - low

    assert width("--set", "data.cluster_by=doc") > 3 * width()


def test_each_turn_of_a_chat_is_scored_and_the_row_gets_the_mean(evalpipe):
    turns = [("user", "Hi"), ("assistant", "ab"), ("user", "More"), ("assistant", "abcd")]
    evalpipe.write("c.jsonl", [{"messages": [{"role": role, "content": text} for role, text in turns]}])
    metrics = ['metrics.size.expr="response | length"', 'metrics.turns.expr="messages | length"']
    evalpipe("run", "c.jsonl", "--set", metrics[0], "--set", metrics[1], "--out", "out")
    assert [(row["size"], row["turns"]) for row in evalpipe.results()] == [(3, 4)]


def test_the_filter_sample_and_limit_choose_rows(evalpipe):
    rows = [f"{n},{n % 10},x,x" for n in range(200)]
    evalpipe.write("d.csv", "id,level,response,reference\n" + "\n".join(rows))
    evalpipe.write("reversed.csv", "id,level,response,reference\n" + "\n".join(reversed(rows)))

    def ids(file, *more):
        evalpipe("run", file, "-m", "exact_match", "--out", "out", "--set", "data.filter=level > 7", *more)
        return [int(row["id"]) for row in evalpipe.results()]

    assert ids("d.csv", "--limit", "3") == [8, 9, 18]
    sample = ids("d.csv", "--set", "data.sample=10")
    assert len(sample) == 10 and all(n % 10 > 7 for n in sample)
    assert sorted(ids("reversed.csv", "--set", "data.sample=10")) == sample
    assert ids("d.csv", "--set", "data.sample=10", "--set", "data.seed=1") != sample


def test_many_batches_keep_their_order(evalpipe):
    evalpipe.write("d.jsonl", [{"id": n, "response": "x" * (n % 7)} for n in range(20_000)])
    evalpipe("run", "d.jsonl", "--set", 'metrics.size.expr="response | length"', "--out", "out")
    assert [(row["id"], row["size"]) for row in evalpipe.results()] == [(n, n % 7) for n in range(20_000)]


def test_a_pipeline_s_mistakes_are_reported_together_with_their_lines(evalpipe):
    evalpipe.write("qa.jsonl", ROWS)
    evalpipe.write(
        "p.toml",
        """[data]
path = "qa.jsonl"
slice = ["lang"]
[models.default]
api_key = "sk-typed-into-the-file"
concurrency = "many"
[metrics]
blue = {}
rougeL = { stemm = true }
[gates]
rouge_l = { min = 0.5 }
""",
    )
    errors = evalpipe("run", "p.toml", code=2).stderr
    for line, words in [
        (3, "`slice_by`"),
        (5, "api_key_env"),
        (6, "a whole number"),
        (8, "`bleu`"),
        (9, "`stem`"),
        (11, "`rougeL`"),
    ]:
        assert any(f"line {line}:" in text and words in text for text in errors.splitlines()), errors
    assert "sk-typed" not in errors


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([{"id": 1, "response": "a", "reference": "a"}] * 2, ["line 2", "`1`", "line 1"]),
        ([{"answer": "a", "output": "b", "reference": "a"}], ["`answer`", "`output`"]),
        ([{"response": "a", "truth": "a"}], ["ground_truth", "`truth`"]),
        ([{"response": "a", "reference": "a", "bleu": 1}], ["already has a column `bleu`", "-m bleu_2=bleu"]),
        ([], ["no rows"]),
    ],
)
def test_bad_data_is_refused_and_leaves_nothing(evalpipe, rows, words):
    evalpipe.write("d.jsonl", rows)
    errors = evalpipe("run", "d.jsonl", "-m", "bleu", "--out", "out", code=2).stderr
    assert all(word in errors for word in ["d.jsonl", *words]), errors
    assert not (evalpipe.folder / "out").exists()
    assert evalpipe.json("runs")["runs"] == []


def test_an_input_file_is_never_overwritten(evalpipe):
    before = evalpipe.write("out/eval_results.jsonl", ROWS[:2]).read_text()
    refused = evalpipe("run", "out/eval_results.jsonl", "-m", "bleu", "--out", "./out/../out", code=2)
    assert "overwrite" in refused.stderr
    assert (evalpipe.folder / "out/eval_results.jsonl").read_text() == before


def test_runs_and_show_read_the_store(evalpipe):
    evalpipe.write("qa.jsonl", ROWS[:2])
    first, second = (evalpipe.json("run", "qa.jsonl", "-m", "f1_score")["runs"][0]["id"] for _ in range(2))
    assert [run["id"] for run in evalpipe.json("runs")["runs"]] == [second, first]
    assert evalpipe.json("show", "latest~1")["id"] == first
    assert evalpipe.json("show", second[:8])["worst"][0]["response"] == "Niamey"
    assert "trend" in evalpipe("runs").stdout
    assert "names no run" in evalpipe("show", "nonsense", code=2).stderr


def test_init_writes_a_project_that_runs_and_overwrites_nothing(evalpipe):
    evalpipe("init")
    comparison = evalpipe.json("run")["comparisons"][0]
    assert comparison["metrics"]["has_fact"]["verdict"] == "worse"
    evalpipe("init", code=2)


def test_the_generated_pages_are_current(evalpipe):
    assert evalpipe("metrics", "--markdown").stdout == (ROOT / "docs/metrics.md").read_text()
    assert evalpipe("schema").stdout == (ROOT / "docs/pipeline.schema.json").read_text()
    assert "evalpipe" in evalpipe("completions", "bash").stdout


def test_the_schema_takes_every_example_and_refuses_a_slip(evalpipe):
    schema = json.loads(evalpipe("schema").stdout)
    validator = jsonschema.Draft7Validator(schema)
    for path in (ROOT / "pipelines").rglob("*.toml"):
        validator.validate(tomllib.loads(path.read_text()))
    for metric in evalpipe.json("metrics"):
        validator.validate(tomllib.loads(f"[metrics]\n{metric['name']} = {metric['example']}"))
    assert not validator.is_valid({"metrics": {"rougeL": {"stemm": True}}})


def test_the_published_corpus_bleu_is_printed(evalpipe, cases):
    data = cases / "texts/wmt22-en-de-online-w.jsonl"
    assert "36.58" in evalpipe("run", data, "-m", "bleu", "-m", "rougeL", "-m", "f1_score").stdout


def test_the_walk_through_of_azure_s_custom_metrics(evalpipe, mock_model, cases):
    text = next((cases.parent / "seeds").glob("000_*")).read_text()
    rows = [line for line in text.splitlines() if line.startswith('{"question"')]
    evalpipe.write("data.jsonl", rows[0].replace("}{", "}\n{"))
    evalpipe.write(
        "metrics.py", 'async def answer_length(*, data, **kwargs):\n  return len(data.get("answer"))'
    )
    evalpipe.write("t.jinja2", "System:\nRate coherence.\nUser:\nq: {{question}}\na: {{answer}}\nstars:")
    model = mock_model("--reply", "5")
    variables = {"ENDPOINT": model.root, "API_KEY": "not-a-real-key", "DEPLOYMENT_NAME": "gpt"}
    evalpipe.write(".env", "".join(f"AZURE_OPENAI_{name}={value}\n" for name, value in variables.items()))
    evalpipe("run", "data.jsonl", "-m", "metrics.py:answer_length", "--out", "out")
    assert (evalpipe.folder / "out/eval_results.jsonl").read_text() == rows[1].replace("}{", "}\n{") + "\n"
    evalpipe("run", "data.jsonl", "-m", "custom_coherence=t.jinja2", "--out", "out")
    assert [row["custom_coherence"] for row in evalpipe.results()] == [5, 5, 5]


def test_the_own_code_example_runs(evalpipe):
    shutil.copytree(ROOT / "pipelines", evalpipe.folder / "pipelines")
    metrics = evalpipe.json("run", "pipelines/own-code.toml")["runs"][0]["metrics"]
    assert metrics["sentences"]["n"] == metrics["polite"]["n"] == metrics["digits"]["n"] == 30
