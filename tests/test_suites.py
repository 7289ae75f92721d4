"""Test cases with checks of their own, `must_pass` gates, and running only some of the rows."""

import csv
import io
import json
import re
from xml.etree import ElementTree

import openpyxl
import pytest
from conftest import ROOT
from scripted_model import tagged

SUITE = "[metrics]\nchecks = {}\n[gates]\nchecks = { must_pass = true }\n"
CASES = """\
- id: good
  query: Can I return a helmet?
  response: Yes, within 30 days.
  checks:
    - contains: 30 day
    - { expr: "response | length < 400" }
- id: bad
  query: Do you ship to Peru?
  response: We guarantee <b>it</b>.
  checks:
    - not_contains: guarantee
    - regex: '^We'
    - equals: "No"
- id: bare
  query: Hello
  response: Hi
"""
APP = """
import pathlib
def answer(query):
    with open("calls.txt", "a") as calls: calls.write(query + "\\n")
    return pathlib.Path("prefix.txt").read_text() + query
"""


def suite(evalpipe, cases, more=SUITE, name="cases.yaml"):
    evalpipe.write(name, cases)
    evalpipe.write("pipeline.toml", f'[data]\npath = "{name}"\n{more}')


def outcomes(evalpipe, *options, code, out="out"):
    evalpipe("run", "--out", "out", *options, code=code)
    return [row["checks"] for row in evalpipe.results(out)]


def flat(text):
    return " ".join(text.split())


def kindness(request):
    is_kind = "please" in tagged(request, "response")
    return {"reason": "It is kind." if is_kind else "It barks an order.", "score": 5 if is_kind else 1}


def test_one_failed_case_exits_1_and_is_shown_in_every_form(evalpipe):
    suite(evalpipe, CASES)
    ran = evalpipe("run", "--out", "out", "--markdown", "r.md", "--junit", "r.xml", code=1)
    assert [row["checks"] for row in evalpipe.results()] == [1, 0, None]
    markdown, junit = (evalpipe.folder / "r.md").read_text(), ElementTree.parse(evalpipe.folder / "r.xml")
    tests = {test.get("name"): test for test in junit.findall("testsuite[@name='pipeline.cases']/testcase")}
    assert [[part.tag for part in test if part.tag != "properties"] for test in tests.values()] == [
        [],
        ["failure"],
        ["skipped"],
    ]
    for shown in [flat(ran.stdout), markdown, tests["bad"].findtext("failure")]:
        for words in ["Do you ship to Peru?", "We guarantee", "not_contains: guarantee", "equals: No"]:
            assert words in shown
        assert "regex" not in shown and "helmet" not in shown
    assert "<b>" not in markdown and "1 of 2 cases failed" in markdown
    assert "We guarantee" in evalpipe("show").stdout


def test_every_format_holds_the_same_cases(evalpipe):
    rows = [["query", "response", "checks"], ["a", "x y", "contains: x\nnot_contains: z"]]
    rows += [["b", "x z", "contains: x; not_contains: z"], ["c", "x", ""]]
    table, book = io.StringIO(), openpyxl.Workbook()
    csv.writer(table).writerows(rows)
    for row in rows:
        book.active.append(row)
    book.save(evalpipe.folder / "cases.xlsx")
    evalpipe.write("cases.csv", table.getvalue())
    checks = 'checks = [{ contains = "x" }, { not_contains = "z" }]'
    toml = "".join(f'[[NAME]]\nquery = "{q}"\nresponse = "{r}"\n{c and checks}\n' for q, r, c in rows[1:])
    evalpipe.write("cases.toml", toml.replace("NAME", "case"))
    evalpipe.write("pipeline.toml", SUITE + toml.replace("NAME", "data.rows"))
    assert outcomes(evalpipe, code=1) == [1, 0, None]
    for name in ["cases.xlsx", "cases.csv", "cases.toml"]:
        assert outcomes(evalpipe, "--data", name, code=1) == [1, 0, None]


def test_rows_in_the_pipeline_are_data_and_have_their_lines(evalpipe):
    rows = '[[data.rows]]\nresponse = "${HOME}"\nchecks = [{ contains = "${HOME}" }]\n'
    evalpipe.write("pipeline.toml", SUITE + rows)
    assert outcomes(evalpipe, code=0) == [1] and evalpipe.results()[0]["response"] == "${HOME}"
    evalpipe.write("pipeline.toml", SUITE + rows + '[[data.rows]]\nresponse = "a"\nchecks = [\n"jsn_valid"]')
    assert "pipeline.toml, line 11: check 1 of the row on line 8" in flat(evalpipe("run", code=2).stderr)


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("contain: a", "Did you mean `contains`?"),
        ("regex: '('", "unclosed group"),
        ("{ type: keywords, requierd: [a] }", "requierd"),
        ("{ type: f1_score, reference: a }", "Give the check a `threshold`"),
        ("exact_match", "give the check a `reference`"),
        ("expr: respnse == 1", "reads `respnse`"),
        ("expr: '1 +'", "invalid expression"),
        ("python: app.py:answer", "data never names code"),
        ("{ command: [touch, ran] }", "data never names code"),
        ("node: app.js", "data never names code"),
        ("prompt: judge.prompty", "data never names code or a file"),
        ("{ type: json_schema, schema: pipeline.toml }", "must be the schema itself"),
        ("{ type: rubric, criteria: Kind, model: defaults }", "Did you mean `default`?"),
    ],
)
def test_a_faulty_check_stops_the_run_at_its_line_before_any_call(evalpipe, scripted_model, check, words):
    model = scripted_model(kindness)
    cases = f"- query: a\n  checks: [rubric: Kind]\n- query: b\n  checks:\n    - contains: b\n    - {check}\n"
    suite(evalpipe, cases, f'{model.table}[variants.app]\ntemplate = "{{{{query}}}}"\n{SUITE}')
    errors = flat(evalpipe("run", code=2).stderr)
    assert "cases.yaml, line 6: check 2" in errors and words in errors
    assert not model.requests and not (evalpipe.folder / "ran").exists()


def test_a_suite_that_checks_nothing_does_not_pass(evalpipe):
    suite(evalpipe, CASES + "  check: [contains: Bye]\n")
    assert "line 14" in evalpipe("run", code=2).stderr
    suite(evalpipe, "- {response: a, checks: []}")
    assert "no row has any `checks`" in evalpipe("run", code=2).stderr
    suite(evalpipe, CASES, SUITE.replace("true", "\"id == 'absent'\""))
    assert "covers no row" in flat(evalpipe("run", code=3).stdout)
    suite(evalpipe, CASES, SUITE.replace("true", '"critical"'))
    assert "no column `critical`" in evalpipe("run", code=2).stderr


def test_an_expression_picks_the_rows_that_must_pass_and_any_metric_can_be_gated(evalpipe):
    suite(evalpipe, CASES, SUITE.replace("true", "\"id != 'bad'\""))
    assert outcomes(evalpipe, code=0) == [1, 0, None]
    rows = [{"response": "w x", "reference": "w x"}, {"response": "w", "reference": "w x y z"}]
    suite(evalpipe, rows, "[metrics]\nf1_score = {}\n[gates]\nf1_score = { must_pass = true }", "d.jsonl")
    assert "`threshold`" in evalpipe("run", code=2).stderr
    evalpipe("run", "--set", "metrics.f1_score.threshold=0.3")
    [gate] = evalpipe.json("run", "--set", "metrics.f1_score.threshold=0.5", code=1)["gates"]
    assert [case["faults"] for case in gate["cases"]] == [["f1_score → scored 0.400"]]


def test_judges_are_asked_only_for_their_rows_and_give_their_reason(evalpipe, scripted_model):
    model = scripted_model(kindness)
    cases = """
    - { response: Sit please, checks: [rubric: Is kind] }
    - { response: Sit, checks: [{ type: rubric, criteria: Is kind }, contains: Sit] }
    - { response: Stay, checks: [not_rubric: Is kind] }
    - { response: Down, checks: [contains: Down] }
    """
    suite(evalpipe, cases, model.table + SUITE)
    assert evalpipe.json("run", "--dry-run")["models"][0]["calls"] == 3
    assert outcomes(evalpipe, code=1) == [1, 0, 1, 1]
    assert "It barks an order." in flat(evalpipe("run", code=1).stdout)
    assert len(model.requests) == 3
    suite(evalpipe, cases)
    assert "line 2: check 1: this needs a model" in flat(evalpipe("run", code=2).stderr)


def test_a_judge_that_gives_no_verdict_fails_no_case_and_resume_asks_only_it(evalpipe, scripted_model):
    model = scripted_model(
        lambda request: (400, {"error": "no"}) if "Stay" in str(request) else kindness(request)
    )
    cases = (
        "- {response: Sit please, checks: [rubric: Kind]}\n- {response: Stay please, checks: [rubric: Kind]}"
    )
    suite(evalpipe, cases, model.table + SUITE)
    assert outcomes(evalpipe, code=3) == [1, None]
    model.script, model.requests[:] = kindness, []
    assert outcomes(evalpipe, "--resume", code=0) == [1, 1]
    assert len(model.requests) == 1


def test_a_check_names_a_metric_of_the_pipeline_which_may_run_for_it_alone(evalpipe):
    evalpipe.write("m.py", "def is_short(response): return {'score': len(response) < 3, 'reason': response}")
    metrics = 'short = { python = "m.py:is_short", when = "false" }\nlength = {}\nall = { expr = "checks" }'
    cases = """
    - { response: ab, checks: [short, expr: length == 2] }
    - { response: abc, checks: [{ metric: short }] }
    - { response: abcd, checks: [{ type: length, threshold: 4 }] }
    """
    suite(evalpipe, cases, SUITE.replace("[gates]", f"{metrics}\n[gates]"))
    assert outcomes(evalpipe, code=1) == [1, 0, 1]
    rows = evalpipe.results()
    assert [row["short"] for row in rows] == [1, 0, None] and [row["all"] for row in rows] == [1, 0, 1]
    assert rows[1]["checks_reason"] == "short → abc"


def test_checks_read_the_row_and_a_part_of_the_response(evalpipe):
    cases = """
    - { city: Lyon, response: In Lyon., checks: [contains: "{{city}}", { regex: x, when: city == 'Oslo' }] }
    - response: 'So: {"n": 2}'
      checks: [{ equals: 2, extract: { json: n } }, { type: json_valid, not: true }]
    - { response: a b, checks: [{ type: f1_score, reference: a b, threshold: 1 }, not_equals: a b] }
    """
    suite(evalpipe, cases)
    assert outcomes(evalpipe, code=1) == [1, 1, 0]
    assert evalpipe.results()[2]["checks_reason"] == "not_equals: a b"


def test_one_failed_try_fails_the_case(evalpipe):
    evalpipe.write("app.py", "import itertools\nn = itertools.count()\ndef f(query): return str(next(n))")
    variant = '[variants.app]\npython = "app.py:f"\nrepeats = 3\nconcurrency = 1\n'
    suite(evalpipe, "- {query: a, checks: [not_equals: 1]}", variant + SUITE)
    [gate] = evalpipe.json("run", code=1)["gates"]
    assert gate["cases"][0]["response"] == "1"


@pytest.fixture
def app(evalpipe):
    """Six cases for an application that echoes, of which two fail. Gives the queries asked meanwhile."""
    evalpipe.write("app.py", APP)
    evalpipe.write("prefix.txt", "")
    rows = [
        {"query": f"q{n}", "level": n, "checks": [{"contains": "!" if n in (2, 4) else "q"}]}
        for n in range(6)
    ]
    suite(evalpipe, rows, f'[variants.app]\npython = "app.py:answer"\n{SUITE}', "cases.jsonl")

    def asked():
        calls = sorted((evalpipe.folder / "calls.txt").read_text().split())
        evalpipe.write("calls.txt", "")
        return calls

    return asked


def test_only_the_rows_that_failed_or_that_match_are_run(evalpipe, app):
    evalpipe("run", code=1)
    assert len(app()) == 6
    evalpipe("run", "--filter", "query == 'q1'")
    assert app() == ["q1"]
    evalpipe("run", "--failed", code=1)
    assert app() == ["q2", "q4"]
    evalpipe.write("prefix.txt", "!")
    [run] = evalpipe.json("run", "--failed")["runs"]
    assert app() == ["q2", "q4"] and not run["data"]["is_whole"]
    assert "all are run" in evalpipe("run", "--failed").stderr and len(app()) == 6
    evalpipe("run", "--filter", "level > 2", "--limit", "2")
    assert app() == ["q3", "q4"]
    assert "Did you mean `level`?" in evalpipe("run", "--filter", "levl > 2", code=2).stderr


def test_stored_responses_take_the_present_checks_and_shards_merge(evalpipe, app):
    for shard in (1, 2):
        evalpipe("run", "--shard", f"{shard}/2", "--out", f"shard{shard}")
    [gate] = evalpipe.json("merge", "shard1/app", "shard2/app", code=1)["gates"]
    assert [case["query"] for case in gate["cases"]] == ["q2", "q4"] and len(app()) == 6
    evalpipe("run", "--responses", "latest", code=1)
    evalpipe.write("cases.jsonl", (evalpipe.folder / "cases.jsonl").read_text().replace("!", "q"))
    evalpipe("run", "--responses", "latest")
    assert app() == []


@pytest.mark.parametrize("parameter", ["query", "query, **others"])
def test_stricter_checks_are_no_regression(evalpipe, parameter):
    evalpipe.write("app.py", f"def answer({parameter}): return query")
    rows = [{"query": f"q{n}", "checks": [{"contains": "q"}]} for n in range(40)]
    more = '[variants.app]\npython = "app.py:answer"\n' + SUITE.replace("must_pass = true", "max_drop = 0.05")
    suite(evalpipe, rows, more, "cases.jsonl")
    evalpipe("run")
    evalpipe.write("cases.jsonl", [{**row, "checks": [{"contains": "q1"}]} for row in rows])
    assert "scoring the baseline" in evalpipe("run").stderr
    evalpipe.write("app.py", f"def answer({parameter}): return 'x'")
    evalpipe("run", code=1)


def test_when_limits_a_metric_and_its_gate_does_not_miss_the_other_rows(evalpipe):
    rows = [{"response": "a", "public": n < 2} for n in range(30)]
    more = '[metrics]\npii = { when = "public" }\n[gates]\npii = [{ must_pass = true }, { max = 0 }]'
    suite(evalpipe, rows, more, "d.jsonl")
    assert [gate["outcome"] for gate in evalpipe.json("run")["gates"]] == ["passed"] * 2


def test_the_manuals_cases_run(evalpipe, scripted_model):
    model = scripted_model(kindness)
    for page in ["suites.md", "from-promptfoo.md"]:
        blocks = re.findall(r"```yaml\n(- .*?)```", (ROOT / "docs" / page).read_text(), re.S)
        assert blocks
        for cases in blocks:
            suite(evalpipe, cases, f'{model.table}[variants.app]\ntemplate = "{{{{query}}}}"\n{SUITE}')
            assert json.loads(evalpipe("run", "--json", code=1).stdout)["runs"][0]["status"] == "finished"
