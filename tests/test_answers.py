"""Scoring the answer within a reply: `extract`, `choice` and `json_fields`."""

import pytest
from scripted_model import tagged


def score(evalpipe, rows, metrics, more="", code=0):
    evalpipe.write("d.jsonl", rows)
    evalpipe.write("pipeline.toml", f'[data]\npath = "d.jsonl"\n{more}\n[metrics]\n{metrics}')
    return evalpipe("run", "--out", "out", code=code)


def test_every_kind_of_metric_scores_the_extracted_text_which_is_stored(evalpipe, scripted_model):
    model = scripted_model(lambda _: {"reason": "Fine.", "score": 4})
    evalpipe.write("m.py", "def size(response): return len(response)")
    metrics = """
        whole = { type = "f1_score" }
        part = { type = "f1_score", extract = "answer" }
        again = { type = "f1_score" }
        own = { python = "m.py:size", extract = "answer" }
        rule = { expr = "response == 'Paris'", extract = "answer" }
        fluency = { extract = "answer" }
        none = { type = "exact_match", extract = { regex = 'City: (\\w+)' } }
    """
    rows = [{"response": "Not Lyon. Answer: **Paris**.", "reference": "Paris"}]
    ran = score(evalpipe, rows, metrics, model.table)
    [row] = evalpipe.results()
    assert [row[name] for name in ["whole", "part", "again", "own", "rule", "none"]] == [0.4, 1, 0.4, 5, 1, 0]
    assert {row[f"{name}_extracted"] for name in ["part", "own", "rule", "fluency"]} == {"Paris"}
    assert tagged(model.requests[0]["body"], "response") == "Paris"
    assert "found nothing" in row["none_reason"] and "extracted" not in ran.stdout


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ('length = { extract = "anser" }', '"answer", "json", "code"'),
        ("length = { extract = { regex = '(' } }", "unclosed group"),
        ('mrr = { extract = "json" }', "extract"),
    ],
)
def test_a_mistake_in_extract_exits_2(evalpipe, metric, words):
    assert words in " ".join(score(evalpipe, [{"response": "a"}], metric, code=2).stderr.split())


def test_accuracy_says_when_no_response_is_a_label(evalpipe):
    rows = [{"response": f"The answer is {said}.", "reference": right} for said, right in ["AA", "AB"]]
    assert "no response matches any label" in " ".join(score(evalpipe, rows, "accuracy = {}").stdout.split())
    assert "label" not in score(evalpipe, rows, 'accuracy = { extract = "answer" }').stdout
    wrong = [{"response": said, "reference": right} for said, right in ["AB", "BA"]]
    assert "label" not in score(evalpipe, wrong, "accuracy = {}").stdout


def test_a_function_may_return_the_object_and_each_field_has_its_accuracy(evalpipe):
    evalpipe.write("app.py", "def read(query): return {'id': query, 'to': {'city': 'Oslo'}, 'note': 'x'}")
    rows = [
        {"query": "a", "expected": {"id": "a", "to": {"city": "oslo"}, "note": "x"}},
        {"query": "b", "expected": {"id": "b", "to": {"city": "Rome"}, "total": 3}},
    ]
    more = '[variants.app]\npython = "app.py:read"\n[gates]\n"json_fields.total" = { max = 0 }'
    score(evalpipe, rows, "json_fields = {}", more)
    metrics = evalpipe.json("show")["metrics"]
    means = {name.removeprefix("json_fields"): own["mean"] for name, own in metrics.items() if own["metric"]}
    expected = {
        "": 0.625,
        ".id": 1,
        ".to.city": 0.5,
        ".note": 1,
        ".total": 0,
        "_missing": 0.5,
        "_invented": 0.5,
    }
    assert means == expected and metrics["json_fields"]["pass_rate"] == 0.5


def agreement(evalpipe, file, metric, published):
    evalpipe("run", file, "-m", metric, "--out", "out")
    pairs = [(row[metric], published(row)) for row in evalpipe.results() if published(row) is not None]
    return sum(ours == theirs for ours, theirs in pairs) / len(pairs)


def test_real_replies_get_their_published_verdicts(evalpipe, cases):
    def official(row):
        return row["official_choice"] and row["official_choice"] == row["ground_truth"]

    assert agreement(evalpipe, cases / "answers/mmlu-pro.jsonl.gz", "choice", official) >= 0.98
    gsm8k = cases / "answers/gsm8k.jsonl.gz"
    assert agreement(evalpipe, gsm8k, "numeric_match", lambda row: row["published_correct"]) >= 0.97
