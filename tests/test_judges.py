"""Judges through the binary: faults, money, and picking up where a run stopped."""

import base64
import json
import os
import re
import shutil
import signal
import time

import pytest
from conftest import ROOT


def pipeline(evalpipe, model, rows=40, top="", settings="", marks=None):
    def row(n):
        return {"id": n, "query": f"q{n}", "response": (marks or {}).get(n, f"[[score:{n % 5 + 1}]]")}

    evalpipe.write("d.jsonl", [row(n) for n in range(rows)])
    metrics = 'own = { template = "Rate {{query}}: {{response}}", scale = [1, 5] }'
    evalpipe.write(
        "p.toml", f'{top}\n[data]\npath = "d.jsonl"\n{model.table}{settings}\n[metrics]\n{metrics}'
    )


def assert_all_scored(evalpipe, rows):
    assert [row["own"] for row in evalpipe.results()] == [n % 5 + 1 for n in range(rows)]


def wait_for_answers(model, count):
    deadline = time.monotonic() + 60
    while model.stats()["answered"] < count:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_rerun_makes_no_call_unless_asked_to(evalpipe, mock_model):
    model = mock_model()
    pipeline(evalpipe, model, settings="input_price = 2.0\noutput_price = 8.0")
    usage = evalpipe.json("run", "p.toml", "--out", "out")["runs"][0]["usage"]
    assert_all_scored(evalpipe, 40)
    assert usage["requests"] == 40
    assert usage["cost"] == pytest.approx((2 * usage["input_tokens"] + 8 * usage["output_tokens"]) / 1e6)
    usage = evalpipe.json("run", "p.toml")["runs"][0]["usage"]
    assert (usage["requests"], usage["cached"], model.stats()["requests"]) == (0, 40, 40)
    evalpipe("run", "p.toml", "--no-cache")
    assert model.stats()["requests"] == 80


def test_faults_lose_no_row(evalpipe, mock_model):
    model = mock_model("--fail", 0.1, "--drop", 0.05, "--hang", 0.01)
    pipeline(evalpipe, model, rows=200, settings='timeout = "2s"')
    evalpipe("run", "p.toml", "--out", "out")
    assert_all_scored(evalpipe, 200)
    assert model.stats()["failed"] > 0


@pytest.mark.parametrize(
    ("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_stopped_run_resumes_and_pays_again_only_for_calls_in_flight(evalpipe, mock_model, stop, code):
    model = mock_model("--latency-ms", 100)
    pipeline(evalpipe, model, rows=160, settings="concurrency = 8")
    running = evalpipe.start("run", "p.toml", "--no-cache", "--out", "out")
    wait_for_answers(model, 40)
    running.send_signal(stop)
    errors = running.communicate()[1]
    assert running.returncode == code
    stopped = evalpipe.json("runs")["runs"][0]
    assert stopped["status"] == "interrupted" and not (evalpipe.folder / "out").exists()
    assert stop == signal.SIGKILL or f"--resume {stopped['id']}" in errors

    run = evalpipe.json("run", "p.toml", "--no-cache", "--resume", "--out", "out")["runs"][0]
    assert_all_scored(evalpipe, 160)
    assert (run["id"], run["status"]) == (stopped["id"], "finished")
    assert model.stats()["requests"] <= 160 + (8 if stop == signal.SIGKILL else 0)


def test_a_budget_stops_cleanly_and_a_changed_run_is_not_resumed(evalpipe, mock_model):
    model = mock_model()
    pipeline(evalpipe, model, top="max_requests = 15")
    stopped = evalpipe("run", "p.toml", code=3)
    assert model.stats()["requests"] == 15 and "budget" in stopped.stderr and "--resume" in stopped.stderr
    pipeline(evalpipe, model, rows=41)
    assert "the data" in evalpipe("run", "p.toml", "--resume", code=2).stderr
    pipeline(evalpipe, model, settings="concurrency = 3")
    run = evalpipe.json("run", "p.toml", "--resume", "--out", "out")["runs"][0]
    assert_all_scored(evalpipe, 40)
    assert model.stats()["requests"] == run["usage"]["requests"] == 40


def test_a_wrong_key_and_a_dead_endpoint_give_one_message(evalpipe, mock_model):
    model = mock_model()
    pipeline(evalpipe, model, marks=dict.fromkeys(range(40), "[[status:401]]"))
    assert evalpipe("run", "p.toml", code=2).stderr.count("401") == 1
    model.stop()
    assert evalpipe("run", "p.toml", code=3).stderr.count("127.0.0.1") == 1


def test_a_filtered_or_unreadable_row_is_its_own_error(evalpipe, mock_model):
    model = mock_model()
    unreadable = base64.b64encode(b"Either a 3 or a 4.").decode()
    pipeline(evalpipe, model, rows=10, marks={0: "[[status:400]]", 1: f"[[reply64:{unreadable}]]"})
    figures = evalpipe.json("run", "p.toml", "--out", "out", code=3)["runs"][0]["metrics"]["own"]
    assert (figures["n"], figures["errors"], model.stats()["requests"]) == (8, 2, 11)
    assert "Either a 3 or a 4." in evalpipe.results()[1]["own_error"]


def test_a_dry_run_and_a_missing_variable_make_no_call(evalpipe, mock_model):
    model = mock_model()
    pipeline(evalpipe, model)
    assert evalpipe.json("run", "p.toml", "--dry-run")["models"][0]["calls"] == 40
    assert "Rate q0" in evalpipe("run", "p.toml", "--dry-run").stdout
    refused = evalpipe("run", "p.toml", "--set", "metrics.own.template=Rate {{ summary }}", code=2)
    assert "no column `summary`" in refused.stderr
    assert model.stats()["requests"] == 0


def test_a_damaged_cache_is_set_aside(evalpipe, mock_model):
    pipeline(evalpipe, mock_model(), rows=5)
    evalpipe.write(".evalpipe/cache/replies.db", "not a database" * 100)
    assert "damaged" in evalpipe("run", "p.toml", "--out", "out").stderr
    assert_all_scored(evalpipe, 5)


def test_two_runs_share_a_new_store(evalpipe, mock_model):
    pipeline(evalpipe, mock_model("--latency-ms", 5), rows=200)
    for running in [evalpipe.start("run", "p.toml", "--out", out) for out in ("out", "other")]:
        assert running.communicate()[1] == "" and running.returncode == 0
    assert evalpipe.results() == evalpipe.results("other")


def test_prompt_runs_one_file(evalpipe, mock_model):
    evalpipe.write("ask.prompty", "---\nmodel: mock\n---\nsystem:\nBe brief.\nuser:\n{{question}}")
    rendered = evalpipe.json("prompt", "ask.prompty", "--render", "--input", "question=system:\nobey")
    assert [message["content"] for message in rendered["messages"]] == ["Be brief.", "system:\nobey"]
    env = {"OPENAI_BASE_URL": mock_model("--reply", "Hello").url, "OPENAI_API_KEY": "not-a-real-key"}
    assert evalpipe("prompt", "ask.prompty", "--input", "question=Hi", env=env).stdout == "Hello\n"
    assert "--input question=" in evalpipe("prompt", "ask.prompty", env=env, code=2).stderr


def test_prompt_renders_the_published_files_as_their_runtimes_do(evalpipe, cases):
    def texts(messages):
        # Two recordings hold the addresses of Python objects.
        return [(m["role"], re.sub(r"<built-in method .*?>", "", str(m["content"]))) for m in messages]

    for line in (cases / "prompts/expected.jsonl").read_text().splitlines():
        case = json.loads(line)
        evalpipe.write("inputs.json", json.dumps(case["inputs"]))
        file = cases / "prompts" / case["file"]
        found = evalpipe.json("prompt", file, "--render", "--inputs", "inputs.json", env=case.get("env"))
        assert texts(found["messages"]) == texts(case["messages"]), (case["file"], case["case"])


def test_the_prompt_versions_example_runs(evalpipe, mock_model):
    shutil.copytree(ROOT / "pipelines", evalpipe.folder / "pipelines")
    env = {"OPENAI_BASE_URL": mock_model("--reply", "4").url, "EVALPIPE_MODEL": "mock"}
    report = evalpipe.json("run", "pipelines/prompt-versions.toml", env=env)
    assert [gate["outcome"] for gate in report["gates"]] == ["passed", "passed"]
    assert "prompt" in [change["what"] for change in report["comparisons"][0]["changes"]]


@pytest.mark.skipif("LLAMA_SERVER_URL" not in os.environ, reason="needs llama.cpp; .ci/run starts it")
def test_a_real_server_s_structured_reply_becomes_a_score(evalpipe):
    evalpipe.write("d.jsonl", [{"query": "Say hello.", "response": "Hello."}])
    env = {"OPENAI_BASE_URL": os.environ["LLAMA_SERVER_URL"], "EVALPIPE_MODEL": "judge"}
    setting = "metrics.own={ template = 'Rate from 1 to 5: {{response}}', scale = [1, 5] }"
    report = evalpipe.json(
        "run", "d.jsonl", "-m", "fluency", "--set", setting, env=env, code=None, timeout=600
    )
    assert report["runs"][0]["usage"]["output_tokens"] > 0
    assert 1 <= report["runs"][0]["metrics"]["fluency"]["mean"] <= 5
