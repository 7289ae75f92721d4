"""The monitor, on logs and on traces."""

import json
import random
import subprocess
import sys
import time
import uuid

import pytest
from webhooks import wait_until

LOG = '[data]\npath = "app.jsonl"\n'
VALUE = '[metrics]\nvalue = { expr = "number", scale = [1, 5] }\n'
GRADE = '[metrics]\ngrade = { template = "Grade {{response}}", scale = [1, 5] }\nsize = { expr = "1" }\n'


class Log:
    """Rows with ids that count up."""

    def __init__(self, evalpipe):
        self.path = evalpipe.write("app.jsonl", "")
        self.rows = []

    def add(self, numbers):
        first = len(self.rows)
        rows = [{"id": at, "response": f"r{at}", "number": n} for at, n in enumerate(numbers, first)]
        self.rows += rows
        self.write("".join(json.dumps(row) + "\n" for row in rows).encode())

    def write(self, content):
        with self.path.open("ab") as file:
            file.write(content)


@pytest.fixture
def log(evalpipe):
    return Log(evalpipe)


def once(evalpipe, *options, **more):
    return evalpipe.json("monitor", "--once", *options, **more)


def lines_of(path):
    with open(path) as lines:
        return [json.loads(line) for line in lines]


def checkpoint(evalpipe):
    files = list((evalpipe.folder / ".evalpipe/monitors").glob("*.json"))
    return json.loads(files[0].read_text()) if files else {"totals": {"read": 0}}


def test_an_ordinary_pipeline_is_monitored_with_the_scores_of_a_run(evalpipe):
    rows = [{"Question": f"q{n}", "out": {"text": "a b " * (n % 7)}, "expected": "a b c"} for n in range(250)]
    rows[3].pop("expected")
    rows[4].pop("out")
    evalpipe.write("logs/a.jsonl", rows[:100])
    evalpipe.write("logs/b.jsonl", rows[100:])
    evalpipe.write("m.py", "def sizes(response):\n    return {'words': len(response.split())}\n")
    data = '[data]\npath = "logs/*.jsonl"\ncolumns = { response = "out.text" }\nfilter = "query != \'q9\'"\n'
    metrics = (
        '[metrics]\nf1_score = {}\nown = { python = "m.py:sizes" }\ngood = { expr = "f1_score > 0.5" }\n'
    )
    evalpipe.write("pipeline.toml", data + metrics)
    ran, watched = evalpipe.json("run")["runs"][0]["metrics"], once(evalpipe)
    assert (watched["rows"], watched["left_out"], watched["windows"]) == (249, 1, 2)
    assert set(watched["metrics"]) == set(ran)
    for name, figures in watched["metrics"].items():
        assert figures["mean"] == pytest.approx(ran[name]["mean"])
        assert [figures[key] for key in ("n", "errors", "skipped")] == [
            ran[name][k] for k in ("n", "errors", "skipped")
        ]
    assert once(evalpipe) == watched
    assert "249 scored" in evalpipe("monitor", "--once").stdout


def test_bad_lines_are_counted_and_half_lines_wait(evalpipe, log):
    evalpipe.write("pipeline.toml", LOG + VALUE)
    log.write(
        b'\xef\xbb\xbf{"number": 1}\r\n\nnot json\n[1]\n{"number": "\xff"}\n{"a": 1, "a": 2}\n{"number"'
    )
    done = evalpipe("monitor", "--once", "--json")
    assert "app.jsonl, line 3" in done.stderr
    assert [json.loads(done.stdout)[key] for key in ("rows", "malformed")] == [1, 4]
    log.write(b": 5}")
    assert once(evalpipe)["metrics"]["value"]["mean"] == 3
    log.write(b"\n" + b"x" * (65 << 20) + b'\n{"number": 3}\n')
    assert [once(evalpipe)[key] for key in ("rows", "malformed")] == [3, 5]


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ("sample = 10", "sample"),
        ("window = 0", "window"),
        ('poll = "soon"', "poll"),
        ('path = "absent.jsonl"', "no such file"),
        ('path = "rows.csv"', "JSON Lines"),
        ('export = "app.jsonl"', "another file"),
        ('experiment = "live"', "MLFLOW_TRACKING_URI"),
    ],
)
def test_mistakes_are_named(evalpipe, log, table, named):
    evalpipe.write("pipeline.toml", LOG + VALUE + "[monitor]\n" + table)
    assert named in evalpipe("monitor", "--once", code=2).stderr


def test_rows_that_cannot_be_scored_are_an_outage_and_no_success(evalpipe, log, webhook):
    evalpipe.write("pipeline.toml", LOG + VALUE + webhook.table)
    log.add([9] * 200)
    assert "outside the scale" in once(evalpipe, code=3)["problems"][0]
    log.add([4] * 100)
    once(evalpipe)
    assert webhook.events == ["outage", "recovery"]


def test_a_log_in_another_format_and_a_failed_start_are_outages(evalpipe, log, webhook):
    evalpipe.write("pipeline.toml", LOG + VALUE + webhook.table)
    for line in (b'{"number": 3}\n', b"number=3\n", b"number=3\n", b'{"number": 3}\n'):
        log.write(line * 60)
        once(evalpipe)
    assert webhook.events == ["outage", "recovery"] and "120 lines" in webhook.bodies[0]["text"]
    for _ in range(2):
        evalpipe("monitor", "--once", "-m", "fluency", code=2)
    once(evalpipe)
    assert webhook.events[2:] == ["outage", "recovery"]


def test_nothing_is_missed_or_repeated_across_kills_and_rotations(evalpipe, log):
    monitor = '[monitor]\nexport = "low.jsonl"\npoll = "5ms"\nwindow = 50\nreference = 100000\n'
    evalpipe.write("pipeline.toml", LOG + VALUE + monitor)
    draw = random.Random(1)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    for turn in range(12):
        read = checkpoint(evalpipe)["totals"]["read"]
        process = evalpipe.start("monitor", **quiet)
        log.add(draw.randint(1, 5) for _ in range(500))
        wait_until(lambda read=read: checkpoint(evalpipe)["totals"]["read"] > read)
        for part in range(3):
            log.add(draw.randint(1, 5) for _ in range(draw.randint(1, 700)))
            rotated = log.path.with_name(f"app.jsonl.{turn}{part}")
            if (choice := draw.randrange(3)) == 1:
                log.path.rename(rotated)
            elif choice == 2:
                rotated.write_bytes(log.path.read_bytes())
                log.path.write_bytes(b"")
            time.sleep(draw.random() / 50)
            if part == 1:
                process.kill()
                process.wait()
    standing = once(evalpipe)
    assert (standing["rows"], standing["malformed"]) == (len(log.rows), 0)
    assert standing["metrics"]["value"]["mean"] == sum(row["number"] for row in log.rows) / len(log.rows)
    assert [line["window"] for line in lines_of(standing["history"])] == list(
        range(1, len(log.rows) // 50 + 1)
    )
    low = sorted(row["id"] for row in lines_of(evalpipe.folder / "low.jsonl"))
    assert low == [row["id"] for row in log.rows if row["number"] <= 2]
    assert evalpipe.json("run", "--data", "low.jsonl")["runs"][0]["rows"] == len(low)


def test_drift_is_announced_once_and_can_be_accepted(evalpipe, log, webhook):
    evalpipe.write("pipeline.toml", LOG + VALUE + webhook.table)
    draw = random.Random(2)

    def add(rows, scores):
        log.add(draw.choice(scores) for _ in range(rows))

    add(21_000, [3, 4, 4, 5])
    assert once(evalpipe)["windows"] == 210 and webhook.events == []
    for _ in range(2):
        add(400, [2, 3, 3, 4])
        once(evalpipe, code=1)
    add(600, [3, 4, 4, 5])
    once(evalpipe)
    assert webhook.events == ["regression", "recovery"]
    (finding,) = webhook.bodies[0]["metrics"]
    assert (
        finding["metric"] == "value" and -1.4 < finding["ci"][0] < finding["delta"] < finding["ci"][1] < -0.6
    )
    add(400, [2, 3, 3, 4])
    once(evalpipe, code=1)
    add(1500, [2, 3, 3, 4])
    assert once(evalpipe, "--new-reference")["metrics"]["value"]["reference"] == pytest.approx(3, abs=0.1)


def test_a_sample_is_judged_within_a_budget_that_outlasts_the_process(evalpipe, log, judge, webhook):
    evalpipe.write(
        "pipeline.toml",
        LOG + GRADE + judge.table + webhook.table + "[monitor]\nsample = 0.1\nmax_requests = 70\n",
    )
    log.add([1] * 400)
    assert 20 < once(evalpipe)["rows"] == judge.attempts < 60
    log.add([1] * 1000)
    standing = once(evalpipe, code=3)
    assert judge.attempts == standing["metrics"]["grade"]["n"] == 70
    assert standing["metrics"]["size"]["n"] == 70 + standing["over_budget"]
    log.add([1] * 100)
    once(evalpipe, "--set", "monitor.budget_period=1ms")
    assert judge.attempts > 70
    once(evalpipe, "--set", "monitor.budget_period=1ms")
    assert webhook.events == ["outage", "recovery"] and "budget is spent" in webhook.bodies[0]["text"]


def test_rows_wait_out_a_judges_outage(evalpipe, log, judge, webhook):
    evalpipe.write("pipeline.toml", LOG + GRADE + judge.table + webhook.table + "[monitor]\nwindow = 10\n")
    judge.status = 401
    log.add([1] * 10)
    evalpipe("monitor", "--once", code=2)
    process = evalpipe.start("monitor", "--json")
    attempts = judge.attempts
    wait_until(lambda: judge.attempts > attempts)
    assert "already running" in evalpipe("monitor", "--once", code=2).stderr
    judge.status = 200
    grade = json.loads(process.stdout.readline())["metrics"]["grade"]
    assert (grade["n"], grade["errors"]) == (10, 0)
    wait_until(lambda: webhook.events == ["outage", "recovery"])
    process.terminate()
    assert process.wait(60) == 143


APPLICATION = """
import sys, mlflow
mlflow.set_tracking_uri(sys.argv[1])
mlflow.set_experiment(sys.argv[2])

@mlflow.trace(span_type="RETRIEVER")
def retrieve(question):
    return [{"page_content": "chunk"}]

@mlflow.trace
def answer(question):
    retrieve(question)
    return question.upper()

for size in sys.argv[3:]:
    answer("x" * int(size))
mlflow.flush_trace_async_logging()
"""


def test_traces_of_the_python_client_are_scored_and_windows_become_steps(evalpipe, mlflow3):
    live, name = uuid.uuid4().hex, uuid.uuid4().hex
    script = evalpipe.write("application.py", APPLICATION)
    subprocess.run([sys.executable, script, mlflow3.url, live, *"1234"], check=True, cwd=evalpipe.folder)
    metrics = """[metrics]
        size = { expr = "response | length", threshold = 2 }
        whole = { expr = "response == query | upper and 'chunk' in context | string" }
    """
    monitor = f'[monitor]\nexperiment = "{live}"\nwindow = 2\nexport = "low.jsonl"\n'
    evalpipe.write("pipeline.toml", f'name = "{name}"\n' + metrics + monitor)
    evalpipe.env["MLFLOW_TRACKING_URI"] = mlflow3.url
    assert once(evalpipe)["rows"] == once(evalpipe)["rows"] == 4

    # A trace that began before those already scored, and reached the server after them.
    client = mlflow3.client
    experiment = client.get_experiment_by_name(live).experiment_id
    began = time.time_ns() - 300 * 10**9
    span = client.start_trace(
        "late", inputs={"question": "yyyyy"}, experiment_id=experiment, start_time_ns=began
    )
    client.end_trace(span.trace_id, outputs="YYYYY")
    wait_until(lambda: once(evalpipe)["rows"] == 5)

    traces = client.search_traces(locations=[experiment])
    given = [{found.name: found.value for found in trace.info.assessments} for trace in traces]
    assert sorted(scores["size"] for scores in given) == [1, 2, 3, 4, 5]
    assert [scores["whole"] for scores in given if scores["size"] < 5] == [1] * 4
    assert sum(len(trace.info.assessments) for trace in traces) == 9
    (run,) = mlflow3.runs(name)
    steps = client.get_metric_history(run.info.run_id, "size")
    assert [step.step for step in steps] == [1, 2] and sum(step.value for step in steps) == 5
    assert [row["response"] for row in lines_of(evalpipe.folder / "low.jsonl")] == ["X"]


def test_windows_wait_for_a_tracking_server_that_refuses_them(evalpipe, log, mlflow3):
    name = uuid.uuid4().hex
    evalpipe.write("pipeline.toml", f'name = "{name}"\n{LOG}{VALUE}[tracking]\nuri = "{mlflow3.url}"\n')
    log.add([1] * 100 + [2] * 100)
    once(evalpipe, env={"MLFLOW_WORKSPACE": "absent"}, code=4)
    log.add([3] * 100)
    history = mlflow3.client.get_metric_history(once(evalpipe)["tracking"]["run_id"], "value")
    assert [(point.step, point.value) for point in history] == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize(
    ("columns", "with_id"),
    [
        ("", lambda own: {"ID": own}),
        ('columns = { id = "request.number" }\n', lambda own: {"request": {"number": own}}),
    ],
)
def test_an_export_has_each_id_once(evalpipe, log, columns, with_id):
    evalpipe.write("pipeline.toml", LOG + columns + VALUE + '[monitor]\nexport = "low.jsonl"\n')
    for ids in ([7, 7, 8], ["7", "7-2"]):
        log.write(
            "".join(json.dumps({**with_id(n), "number": 1, "big": 10**30}) + "\n" for n in ids).encode()
        )
        once(evalpipe)
    exported = evalpipe.rows("low.jsonl")
    assert [row.pop("evalpipe_monitor").get("id") for row in exported] == [None, "7", None, "7", "7-2"]
    assert exported == [{**with_id(n), "number": 1, "big": 10**30} for n in (7, "7-2", 8, "7-3", "7-2-2")]
    assert evalpipe.json("run", "--data", "low.jsonl")["runs"][0]["rows"] == 5


def test_a_running_monitor_follows_a_log_that_is_written_to_after_its_move(evalpipe, log):
    evalpipe.write("pipeline.toml", LOG + VALUE + '[monitor]\npoll = "5ms"\n')
    far = evalpipe.write("a/b/c/d/kept", "")
    evalpipe.start("monitor")
    for _ in range(3):
        log.add([1] * 3)
        wait_until(lambda: checkpoint(evalpipe)["totals"]["read"] == len(log.rows))
        log.path = log.path.replace(far)
        time.sleep(0.1)
    assert checkpoint(evalpipe)["totals"]["lost_logs"] == 0


def test_a_log_that_is_gone_is_named_and_can_be_put_back(evalpipe, log):
    evalpipe.write("pipeline.toml", LOG + VALUE)
    log.add([1] * 5)
    once(evalpipe)
    log.add([2] * 3)
    content = log.path.read_bytes()
    log.path.unlink()
    log.add([3])
    done = evalpipe("monitor", "--once", "--json")
    assert "app.jsonl was moved away" in done.stderr and json.loads(done.stdout)["lost_logs"] == 1
    log.path.with_name("app.jsonl.1").write_bytes(content)
    assert once(evalpipe)["rows"] == 9


def test_rows_known_to_be_lost_are_an_outage(evalpipe, log, judge, webhook):
    evalpipe.write("pipeline.toml", LOG + GRADE + judge.table + webhook.table)
    log.add([1] * 257)
    reply = judge.answer
    judge.answer = lambda body: (401, {}) if "r256" in json.dumps(body) else reply(body)
    evalpipe("monitor", "--once", code=None)
    log.path.unlink()
    assert "unread rows" in once(evalpipe, code=3)["problems"][0]
    assert "unread rows" in webhook.bodies[-1]["text"]
