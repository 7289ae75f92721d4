"""The Python package, in this process and in scripts."""

import asyncio
import functools
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time

import evalpipe as package
import pytest
from conftest import BINARY, ROOT
from evalpipe import IncompleteError, InputError, evaluate

ROWS = [
    {"question": "Capital of France?", "answer": "It is Paris.", "ground_truth": "Paris"},
    {"question": "Two and two?", "answer": "four", "ground_truth": "four"},
    {"question": "Colour of café au lait?", "answer": "Blue", "ground_truth": "light brown"},
]


@pytest.fixture(autouse=True)
def isolated(evalpipe, monkeypatch):
    """Gives this process the folder and environment that the binary gets in other tests."""
    evalpipe.env.update(EVALPIPE_BINARY=str(BINARY), PYTHONPATH=str(ROOT / "python"))
    for name in set(os.environ) - set(evalpipe.env):
        monkeypatch.delenv(name)
    for name, value in evalpipe.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(evalpipe.folder)
    evalpipe.write("rows.jsonl", ROWS)


def column(result, name):
    return [row.get(name) for row in result.rows]


def fake_az(evalpipe, monkeypatch, uri):
    workspace = json.dumps({"properties": {"mlFlowTrackingUri": uri}})
    evalpipe.write("bin/az", f"#!/bin/sh\necho \"$@\" > az-arguments\necho '{workspace}'\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{evalpipe.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")


def test_the_result_is_the_command_lines(evalpipe):
    result = evaluate(data="rows.jsonl", metrics_list=["f1_score", "bleu"], output_path="python")
    evalpipe("run", "rows.jsonl", "-m", "f1_score", "-m", "bleu", "--out", "out")
    assert result.metrics == json.loads((evalpipe.folder / "out/summary.json").read_text())["metrics"]
    assert result.rows == evalpipe.results() == evalpipe.results("python")
    assert list(result.to_pandas()["f1_score"]) == [0.5, 1, 0]
    assert "f1_score" in repr(result) and "<td>0.5</td>" in result._repr_html_()


def test_any_callable_is_a_metric_and_runs_in_this_process():
    seen, extra = [], 10

    def closure(answer):
        seen.append(os.getpid())
        print("printing is harmless")
        return len(answer) + extra

    async def answer_length(*, data, **kwargs):
        await asyncio.sleep(0)
        return len(data.get("answer"))

    class Has:
        def __init__(self, word):
            self.word = word

        def __call__(self, *, response):
            return {"has": self.word in response, "reason": "looked"}

    times = functools.partial(lambda answer, factor: len(answer) * factor, factor=2)
    listed = [closure, answer_length, lambda ground_truth: len(ground_truth), Has("Paris"), times]
    result = evaluate(data=ROWS, metrics_list=listed)
    scores = {
        "closure": 22,
        "answer_length": 12,
        "lambda": 5,
        "has": 1,
        "has_reason": "looked",
        "lambda_2": 24,
    }
    assert result.rows[0] == {**ROWS[0], **scores}
    assert seen == [os.getpid()] * 3


def test_slow_calls_overlap_unless_told_not_to():
    together = threading.Barrier(3, timeout=60)
    assert evaluate(data=ROWS, evaluators={"met": lambda answer: together.wait()}).metrics["met"]["mean"] == 1
    lock = threading.Lock()

    def alone(answer):
        is_free = lock.acquire(blocking=False)
        time.sleep(0.05)
        lock.release()
        return is_free

    assert column(evaluate(data=ROWS, metrics_list=[alone], concurrency=1), "alone") == [1, 1, 1]


def test_every_kind_of_table_gives_the_same_rows():
    import pandas
    import polars
    import pyarrow

    rows = [{**row, "weight": 0.1 + 0.2, "big": 2**60 + 1, "tags": ["a"]} for row in ROWS]
    rows[1]["ground_truth"] = None
    expected = evaluate(data=rows, metrics_list=["f1_score"]).to_pandas()
    assert expected["f1_score"].isna().tolist() == [False, True, False]
    frame = polars.DataFrame(rows)
    tables = [pandas.DataFrame(rows), frame, frame.lazy(), pyarrow.Table.from_pylist(rows), iter(rows)]
    for table in [*tables, tables[0].convert_dtypes(), tables[0].set_index("question")]:
        assert evaluate(data=table, metrics_list=["f1_score"]).to_pandas().equals(expected)


def test_todays_azure_form(evalpipe):
    def app(question):
        return {"reply": {"text": question.upper()}, "sources": 2}

    def sized(*, text, count):
        return {"size": len(text) * count}

    mapping = {"response": "${target.reply.text}", "ground_truth": "${data.question}"}
    result = evaluate(
        data="rows.jsonl",
        target=app,
        evaluators={"f1": package.F1ScoreEvaluator(), "sized": sized, "one": lambda answer: 1},
        evaluator_config={
            "default": {"column_mapping": {"answer": "${target.reply.text}"}},
            "f1": {"column_mapping": mapping},
            "sized": {"column_mapping": {"text": "${data.question}", "count": "${target.sources}"}},
        },
        output_path="results.json",
    )
    written = json.loads((evalpipe.folder / "results.json").read_text())
    assert written == {key: result[key] for key in ("rows", "metrics", "studio_url")}
    means = [written["metrics"][name] for name in ("f1.f1_score", "one.output", "sized.size")]
    assert means == pytest.approx([1, 1, 106 / 3])
    first = {"inputs.answer": "It is Paris.", "outputs.sources": 2, "outputs.sized.size": 36}
    assert written["rows"][0].items() >= first.items()


def test_one_evaluators_mapping_cannot_change_what_another_reads():
    config = {"f1_score": {"ground_truth": "${data.question}"}, "lambda": {"text": "${data.ground_truth}"}}
    with pytest.raises(InputError, match="hides it"):
        evaluate(data=ROWS, metrics_list=["f1_score", lambda text: 1], evaluator_config=config)


def test_a_target_never_replaces_a_mapped_reference(evalpipe):
    async def app(question):
        return "four"

    config = {"default": {"column_mapping": {"ground_truth": "${data.answer}"}}}
    evaluators = {"same": lambda response, ground_truth: response == ground_truth, "exact": "exact_match"}
    data = [{"question": row["question"], "answer": row["ground_truth"]} for row in ROWS]
    result = evaluate(
        data=data, target=app, evaluators=evaluators, evaluator_config=config, output_path="out"
    )
    assert column(result, "same") == column(result, "exact") == [0, 1, 0]
    assert evalpipe.results() == result.rows


def test_a_judge_gets_its_key_and_nothing_keeps_it(evalpipe, mock_model, monkeypatch, mlflow3):
    model, key = mock_model("--reply", "4"), "a-key-to-keep-secret"
    config = package.AzureOpenAIModelConfiguration(
        api_base=model.root,
        api_key=key,
        api_version="1",
        deployment_name="d",
        model_name="m",
        model_kwargs=None,
    )
    evalpipe.write("own.jinja2", "System:\nRate it.\nUser:\n{{question}} {{answer}}")
    fake_az(evalpipe, monkeypatch, mlflow3.url)
    names = {"subscription_id": "s-1", "resource_group_name": "group", "project_name": "project"}
    client = package.AIClient(**names, team_name="hub", credential=package.AzureCliCredential())
    result = evaluate(
        evaluation_name="python-judge",
        data="./rows.jsonl",
        task_type="qa",
        metrics_list=[package.PromptMetric.from_template(path="own.jinja2", name="own"), "gpt_fluency"],
        evaluators={"other": package.CoherenceEvaluator({"model": "m", "base_url": model.url})},
        model_config=config,
        tracking_uri=client.tracking_uri,
    )
    assert column(result, "own") == column(result, "gpt_fluency") == column(result, "other") == [4, 4, 4]
    assert "--name project --resource-group group" in (evalpipe.folder / "az-arguments").read_text()
    assert [run.data.metrics["own"] for run in mlflow3.runs("python-judge")] == [4]
    stored = [path.read_bytes() for path in evalpipe.folder.rglob("*") if path.is_file()]
    assert not any(key.encode() in content for content in stored) and key not in repr(config)


def test_gates_baselines_and_comparisons():
    good = [{"id": n, "answer": "yes", "reference": "yes"} for n in range(30)]
    options = {"metrics_list": ["exact_match"], "gates": {"exact_match": {"max_drop": 0.1}}}
    before = evaluate(data=good, evaluation_name="gated", **options)
    before.assert_gates()
    after = evaluate(data=[{**row, "answer": "no"} for row in good], evaluation_name="gated", **options)
    with pytest.raises(AssertionError, match="gate failed: exact_match"):
        after.assert_gates()
    assert package.compare(before, after)["metrics"]["exact_match"]["verdict"] == "worse"


def test_a_changed_function_is_not_compared_with_its_old_scores():
    def longer_than(limit):
        return evaluate(data=ROWS, evaluators={"long": lambda answer: len(answer) > limit})

    first, same, other = (longer_than(limit).metrics["long"]["signature"] for limit in (3, 3, 5))
    assert first == same != other


def test_a_captured_list_counts_unless_the_function_fills_it():
    def signatures(words):
        calls, cache = [], {}

        def remember(answer):
            calls.append(answer)
            cache[answer] = any(word in answer for word in words["any"])

        def has_word(answer, memo={}):  # noqa: B006
            remember(answer)
            return memo.setdefault(answer, cache[answer]) and len(calls) > 0

        runs = [evaluate(data=ROWS, evaluators={"has": has_word}) for _ in range(2)]
        return {run.metrics["has"]["signature"] for run in runs}

    first, other = signatures({"any": ["a"]}), signatures({"any": ["a", "b"]})
    assert len(first) == len(other) == 1 and first != other


def test_pipelines_shards_and_prompts(evalpipe, mock_model, monkeypatch):
    evalpipe("init")
    result = package.run(settings={"metrics.chrf": {}, "name": 'a "b"'})
    assert list(result.variants) == ["v1", "v2"] and result["v2"].summary["experiment"] == 'a "b"'
    assert len(result.to_pandas().loc["v2"]) == len(result["v2"].rows) == 30
    with pytest.raises(InputError, match="Pick one"):
        _ = result.metrics
    merged = package.merge(*(package.run(shard=f"{index}/2") for index in (1, 2)))
    assert merged["v2"].metrics["f1_score"] == result["v2"].metrics["f1_score"]
    monkeypatch.setenv("OPENAI_BASE_URL", mock_model().url)
    monkeypatch.setenv("EVALPIPE_MODEL", "mock")
    evalpipe.write("ask.prompty", "---\nname: ask\n---\nuser:\n[[score:{{file.level}}]]")
    assert "2" in package.prompt("ask.prompty", file={"level": 2})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics_list": ["f1_scor"]}, "Did you mean `f1_score`"),
        ({"metrics_list": [lambda nowhere: 1]}, "`data` has no column `nowhere`"),
        ({"data": [{"id": 1, **ROWS[0]}] * 2}, "`data`, row 2: the id `1` is already used on row 1"),
        ({"data": [{"answer": "a"}]}, 'holds it: `columns={"ground_truth": "NAME"}`'),
        ({"output_path": "rows.jsonl"}, "`output_path` needs a folder"),
        ({"limit": 0}, "for `limit`: 0 is not in"),
        ({"metrics_list": ["fluency"]}, "Give `model_config`"),
        ({"metrics_list": [3]}, "cannot be called"),
        ({"metrics_list": []}, "no metrics"),
        ({"data": "absent.csv"}, "absent.csv: no such file"),
        ({"data": []}, "no rows"),
        ({"data": [ROWS[0], "text"]}, "row 2"),
        ({"data": ROWS[0]}, "list of dicts"),
        ({"task_type": "poem"}, "`qa` or `chat`"),
        ({"evaluator_config": {"default": {"column_mapping": {"response": "answer"}}}}, "data.COLUMN"),
        ({"evaluator_config": {"f1": {}}}, "`f1`, which is not among"),
    ],
)
def test_mistakes_raise_with_the_cause(options, message):
    with pytest.raises(InputError, match=re.escape(message)) as raised:
        evaluate(**{"data": ROWS, "metrics_list": ["f1_score"], **options})
    assert not re.search(r"--\w|data\.jsonl|\[data\]", str(raised.value))


def test_other_functions_errors_name_their_arguments_too(evalpipe):
    evalpipe("init")
    with pytest.raises(InputError, match=re.escape('`run(shard="2/2")`')):
        package.merge(package.run(shard="1/2"))
    evalpipe.write("ask.jinja2", "{{topic}}")
    with pytest.raises(InputError, match="with `topic=VALUE`"):
        package.prompt("ask.jinja2")


def test_bundles_of_evaluators(mock_model):
    model = {"model": "m", "base_url": mock_model("--reply", "4").url}
    evaluators = {
        "qa": package.QAEvaluator(model, fluency_threshold=5),
        "coherence": lambda answer: 1,
        "safety": package.ContentSafetyEvaluator(credential=object(), azure_ai_project={}),
    }
    result = evaluate(
        data=[{**row, "source": "A page"} for row in ROWS],
        evaluators=evaluators,
        evaluator_config={"qa": {"column_mapping": {"context": "${data.source}"}}},
        model_config=model,
        gates={"qa.coherence": {"min": 4}},
    )
    figures = {"qa.coherence": 4, "qa.f1_score": 0.5, "coherence.output": 1, "safety.sexual_defect_rate": 1}
    assert result["metrics"].items() >= figures.items() and result.passed
    assert result["rows"][0]["outputs.safety.violence_label"] == "medium"
    assert result.metrics["fluency"]["pass_rate"] == 0


def test_an_aggregate_gets_every_result_in_order_also_after_a_resume():
    broken = {"four"}

    class Words:
        def __call__(self, answer):
            assert answer not in broken
            return {"words": answer.split(), "is_long": len(answer) > 4, "reason": answer}

        def __aggregate__(self, results):
            return {"all": [(row.words[0], row["is_long"], row.reason) for row in results]}

    class Size:
        def __call__(self, answer):
            return len(answer)

        def __aggregate__(self, results):
            return {"sizes": results}

    options = {"data": ROWS, "evaluators": {"w": Words(), "s": Size()}, "fail_on_evaluator_errors": False}
    first = evaluate(**options)["metrics"]
    assert (len(first["w.all"]), first["s.sizes"]) == (2, [12, 4, 4])
    broken.clear()
    resumed = evaluate(**options, resume=True)["metrics"]
    assert resumed["w.all"] == [
        ("It", True, "It is Paris."),
        ("four", False, "four"),
        ("Blue", False, "Blue"),
    ]
    assert resumed["s.sizes"] == [12, 4, 4]


def test_failed_rows_raise_and_can_be_redone(capsys):
    broken, calls = {"four"}, []

    def fussy(answer):
        calls.append(answer)
        if answer in broken:
            sys.exit("not this one")
        return 1

    with pytest.raises(IncompleteError, match="failed on 1 of 3 rows") as raised:
        evaluate(data=ROWS, metrics_list=[fussy])
    assert column(raised.value.result, "fussy") == [1, None, 1]
    assert "in fussy" in capsys.readouterr().err
    broken.clear()
    assert column(evaluate(data=ROWS, metrics_list=[fussy], resume=True), "fussy") == [1, 1, 1]
    assert calls[3:] == ["four"]


def test_a_hung_function_costs_its_row_and_is_called_once():
    release, calls = threading.Event(), []

    def hangs(answer):
        calls.append(answer)
        return answer != "four" or release.wait()

    metric = {"python": hangs, "timeout": "2s"}
    result = evaluate(data=ROWS, evaluators={"hangs": metric}, fail_on_evaluator_errors=False)
    release.set()
    assert "timed out" in result.rows[1]["hangs_error"] and calls.count("four") == 1
    assert not result.passed


SLOW_SCRIPT = """
import sys, time, evalpipe
def slow(id):
    print(id, flush=True)
    time.sleep(0.02)
    return id
rows = [{"id": n} for n in range(100)]
evalpipe.evaluate(data=rows, metrics_list=[slow], concurrency=1, resume=True)
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_script_leaves_a_run_to_resume(evalpipe, stop):
    command = [sys.executable, "-c", SLOW_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as script:
        done = {script.stdout.readline() for _ in range(10)}
        script.send_signal(stop)
        assert stop == signal.SIGKILL or "`resume=True` continues" in script.stderr.read()
    deadline = time.monotonic() + 60
    while (status := evalpipe.json("runs")["runs"][0]["status"]) == "running" and time.monotonic() < deadline:
        time.sleep(0.1)
    assert status == "interrupted"
    redone = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert len(done & set(redone.splitlines(keepends=True))) <= 1
    assert evalpipe.json("runs")["runs"][0]["metrics"]["slow"]["mean"] == 49.5


def test_the_published_code_metric_gives_its_published_file(evalpipe, cases):
    (page,) = (cases.parent / "seeds").glob("000*")
    lines = page.read_text(encoding="utf-8").splitlines()
    data, expected = [line.replace("}{", "}\n{") + "\n" for line in lines if line.startswith('{"question"')][
        :2
    ]
    function = next(line for line in lines if line.startswith("async def")).replace(":  ", ":\n  ", 1)
    call = next(line for line in lines if "[answer_length]" in line).partition("result = ")[2]
    evalpipe.write("data.jsonl", data)
    script = f"from evalpipe import evaluate\n{function}\n" + re.sub(r"#[^\]]*\]", "", call)
    subprocess.run([sys.executable, "-c", script], check=True)
    assert (evalpipe.folder / "statistic_eval_output/eval_results.jsonl").read_text() == expected


def test_why_names_an_edited_reference(evalpipe):
    rows = [{"id": n, "query": f"q{n}", "ground_truth": "yes"} for n in range(40)]
    evalpipe.write("rows.jsonl", rows)
    evalpipe.write("app.py", "def answer(query): return 'yes'")
    variant = 'variants.app.python = "app.py:answer"'
    evalpipe.write("pipeline.toml", f'data.path = "rows.jsonl"\nmetrics.exact_match = {{}}\n{variant}')
    package.run(quiet=True)
    evalpipe.write("rows.jsonl", [{**row, "ground_truth": "no"} for row in rows[:20]] + rows[20:])
    found = package.why(package.run(quiet=True))
    assert [cause["kind"] for cause in found["causes"]] == ["data"]
