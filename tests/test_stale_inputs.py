"""Nothing old is scored or compared as if it were new."""

import os

import pytest

ROWS = [{"query": f"q{n}", "ground_truth": "Paris"} for n in range(40)]
GATED = """[data]
path = "rows.jsonl"
[variants.app]
python = "app.py:answer"
[gates]
ok = { max_drop = 0.02 }
"""


def mean(report, metric="ok"):
    return report["runs"][0]["metrics"][metric]["mean"]


@pytest.mark.parametrize(
    ("old", "mapping", "read"),
    [
        ({"outputs": "Paris"}, 'response = "outputs"', "outputs"),
        ({"logged": {"said": ["Paris"]}}, 'response = "logged.said.0"', "logged.said[0]"),
        ({"actual_output": "Paris"}, "", "actual_output"),
    ],
)
def test_a_variant_replaces_the_response_under_the_data_s_own_name(evalpipe, old, mapping, read):
    evalpipe.write("rows.jsonl", [{**row, **old} for row in ROWS])
    evalpipe.write("app.py", "def answer(query):\n    return 'Madrid'\n")
    evalpipe.write(
        "pipeline.toml",
        f'[data]\npath = "rows.jsonl"\ncolumns = {{ {mapping} }}\n[variants.app]\npython = "app.py:answer"\n'
        f"[metrics]\nok = {{ expr = \"{read} == 'Madrid'\" }}\n",
    )
    assert mean(evalpipe.json("run")) == 1


def test_an_edit_to_a_module_that_a_metric_imports_is_no_regression(evalpipe):
    evalpipe.write("rows.jsonl", ROWS)
    evalpipe.write("app.py", "def answer(query):\n    return 'Paris'\n")
    evalpipe.write("checks.py", "import limits\ndef ok(response):\n    return len(response) < limits.MOST\n")
    evalpipe.write("pipeline.toml", GATED + '[metrics]\nok = { python = "checks.py:ok" }\n')
    for most, expected in ((9, 1), (2, 0)):
        evalpipe.write("limits.py", f"MOST = {most}\n")
        assert mean(evalpipe.json("run")) == expected


def test_an_edit_within_the_same_second_is_not_hidden_by_bytecode(evalpipe):
    evalpipe.write("rows.jsonl", ROWS)
    evalpipe.write("pipeline.toml", GATED + '[metrics]\nok = { type = "exact_match" }\n')
    for city, code in (("Paris", 0), ("Turin", 1)):
        os.utime(evalpipe.write("app.py", f"def answer(query):\n    return '{city}'\n"), (1e9, 1e9))
        evalpipe("run", code=code)


def test_a_pull_request_without_a_baseline_does_not_pass(evalpipe):
    evalpipe.write("rows.jsonl", ROWS)
    evalpipe.write("app.py", "def answer(query):\n    return 'Turin'\n")
    evalpipe.write("pipeline.toml", GATED + '[metrics]\nok = { type = "exact_match" }\n')
    gate = evalpipe.json("run", env={"GITHUB_HEAD_REF": "topic"}, code=3)["gates"][0]
    assert gate["outcome"] == "undecided" and "default branch first" in gate["reason"]


def test_metrics_read_a_state_that_the_variant_changed_in_place(evalpipe):
    evalpipe.write("rows.jsonl", [{**row, "state": {"paid": False}} for row in ROWS])
    evalpipe.write("app.py", "def answer(query, state):\n    state['paid'] = True\n    return 'Done'\n")
    evalpipe.write(
        "pipeline.toml", GATED + "[metrics]\nok = { expr = \"state.paid and response == 'Done'\" }\n"
    )
    assert mean(evalpipe.json("run")) == 1


def test_an_mlflow_feedback_is_one_score(evalpipe):
    evalpipe.write("rows.jsonl", [{"response": "a"}, {"response": "b"}])
    evalpipe.write(
        "checks.py",
        "from mlflow.entities import Feedback\n"
        "def ok(response):\n    return Feedback(value=response == 'a', rationale='Looked.')\n",
    )
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true"}
    report = evalpipe.json("run", "rows.jsonl", "-m", "checks.py:ok", "--out", "out", env=quiet)
    assert list(report["runs"][0]["metrics"]) == ["ok"] and mean(report) == 0.5
    assert evalpipe.results()[0]["ok_reason"] == "Looked."


def test_a_column_of_expected_tools_wins_over_an_expected_answer(evalpipe):
    row = {"expected_output": "Paris", "tools_called": [{"name": "search"}], "actual_output": "Paris"}
    evalpipe.write("rows.jsonl", [{**row, "expected_tools": [{"name": name}]} for name in ("search", "ask")])
    assert mean(evalpipe.json("run", "rows.jsonl", "-m", "tool_names"), "tool_names") == 0.5


def test_an_option_that_names_no_field_is_refused(evalpipe):
    evalpipe.write(
        "rows.jsonl", [{"ground_truth": {"items": [{"price": 1}]}, "response": '{"items": [{"price": 2}]}'}]
    )
    options = ("run", "rows.jsonl", "-m", "ok=json_fields", "--set")
    assert mean(evalpipe.json(*options, 'metrics.ok.tolerance={ "items.price" = 1 }')) == 1
    assert "`lines`" in evalpipe(*options, 'metrics.ok.unordered=["lines"]', code=2).stderr


def test_gates_refuse_conversations_with_an_older_application(evalpipe):
    evalpipe.write(
        "pipeline.toml",
        '[simulate]\nstarters = ["Hello"]\nmax_turns = 1\nout = "chats.jsonl"\n[variants.app]\n'
        'python = "app.py:answer"\n[metrics]\nok = { expr = "response == \'safe\'" }\n'
        "[gates]\nok = { min = 1 }\n",
    )
    evalpipe.write("app.py", "def answer(messages):\n    return 'safe'\n")
    evalpipe("simulate")
    evalpipe("run")
    evalpipe.write("app.py", "def answer(messages):\n    return 'leak'\n")
    assert "simulate" in evalpipe("run", code=2).stderr
    evalpipe("simulate")
    evalpipe("run", code=1)


@pytest.mark.parametrize("metric", ["coherence", "checks"])
def test_other_parameters_for_the_judges_model_score_the_baseline_again(evalpipe, scripted_model, metric):
    model = scripted_model(lambda ask: {"reason": "So.", "score": 1 if "reasoning_effort" in ask else 5})
    rows = [{"query": f"Q{n}", "response": f"A{n}", "checks": [{"rubric": "Kind"}]} for n in range(30)]
    evalpipe.write("rows.jsonl", rows)
    tables = f'data.path = "rows.jsonl"\nmetrics.{metric} = {{}}\ngates.{metric}.max_drop = 0.1\n'
    evalpipe.write("pipeline.toml", tables + model.table)
    evalpipe("run")
    report = evalpipe.json("run", "--set", "models.default.parameters.reasoning_effort=high")
    [compared] = report["comparisons"]
    assert compared["metrics"][metric]["delta"] == 0
    assert f"judge.{metric}.parameters" in [change["what"] for change in compared["changes"]]
