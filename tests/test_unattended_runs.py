"""Scheduled runs, the scheduler, and what they announce."""

import json
import shutil
import signal
import time
import uuid

import pytest
from webhooks import SECRET, wait_until

PLAIN = """
[data]
path = "rows.jsonl"
[metrics]
f1_score = {}
[gates]
f1_score = { max_drop = 0.02 }
"""
JUDGED = """
[data]
path = "rows.jsonl"
[variants.app]
python = "app.py:answer"
[metrics]
grade = { template = "Grade {{response}}", scale = [1, 5] }
[gates]
grade = { max_drop = 0.1 }
"""
APP = "import uuid\ndef answer(query):\n    return uuid.uuid4().hex\n"


def write_rows(evalpipe, good=True):
    def response(number):
        return "e b c d" if good else "e b x y" if number % 2 else "e x y z"

    rows = [{"query": f"q{n}", "response": response(n), "ground_truth": "e b c d"} for n in range(20)]
    evalpipe.write("rows.jsonl", rows)


def plain(evalpipe, *tables, name="bot"):
    write_rows(evalpipe)
    evalpipe.write("pipeline.toml", f'name = "{name}"' + PLAIN + "".join(tables))


def judged(evalpipe, *tables):
    write_rows(evalpipe)
    evalpipe.write("app.py", APP)
    evalpipe.write("pipeline.toml", JUDGED + "".join(tables))


def test_a_regression_and_its_recovery_are_each_announced_once(evalpipe, webhook):
    plain(evalpipe, webhook.table)
    shown = []
    for good, code in [(True, 0), (False, 1), (False, 1), (True, 0), (True, 0)]:
        write_rows(evalpipe, good)
        shown.append(evalpipe("run", "--scheduled", "-v", code=code))
    assert webhook.events == ["regression", "recovery"]
    (finding,) = webhook.bodies[0]["metrics"]
    assert (finding["metric"], finding["delta"]) == ("f1_score", -0.625)
    assert finding["ci"][0] < -0.625 < finding["ci"][1] < 0
    assert all(SECRET not in done.stdout + done.stderr for done in shown)
    stored = [file for file in (evalpipe.folder / ".evalpipe").rglob("*") if file.is_file()]
    assert stored and all(SECRET.encode() not in file.read_bytes() for file in stored)


@pytest.mark.parametrize("table", ['url = "{}"', 'webhook = ["{}", 3]', 'webhook = "{}'])
def test_a_mistake_beside_a_webhook_does_not_show_it(evalpipe, webhook, table):
    plain(evalpipe, "[notify]\n" + table.format(webhook.url))
    errors = evalpipe("run", code=2).stderr
    assert "pipeline.toml" in errors and SECRET not in errors


def test_other_branches_and_partial_runs_end_no_regression(evalpipe, webhook):
    plain(evalpipe, webhook.table)
    evalpipe("run")
    write_rows(evalpipe, good=False)
    evalpipe("run", code=1)
    write_rows(evalpipe)
    evalpipe("run", env={"GITHUB_HEAD_REF": "fix"})
    evalpipe("run", "--limit", 10)
    assert webhook.events == ["regression"]


def test_slack_and_teams_get_their_shapes_with_text_kept_as_text(evalpipe, webhook):
    for shape in ["slack", "teams"]:
        plain(evalpipe, webhook.table, f'format = "{shape}"', name=f"<!channel> {shape}")
        evalpipe("run", "--set", "gates.f1_score.max=0.5", code=1)
    slack, teams = webhook.bodies
    assert slack["text"].startswith("*Regression: &lt;!channel&gt; slack*\nf1_score")
    title, line, *_ = [block["inlines"][0] for block in teams["attachments"][0]["content"]["body"]]
    assert (title["type"], title["text"]) == ("TextRun", "Regression: <!channel> teams")
    assert "above 0.5" in line["text"]


def test_a_webhook_that_is_down_is_retried_and_caught_up_with(evalpipe, webhook):
    plain(evalpipe, webhook.table)
    evalpipe("run")
    write_rows(evalpipe, good=False)
    webhook.answer = lambda _: (503, {})
    errors = evalpipe("run", code=1).stderr
    assert webhook.attempts == 4 and "503" in errors and SECRET not in errors
    webhook.answer = lambda _: (200 if webhook.attempts > 5 else 503, {})
    write_rows(evalpipe)
    evalpipe("run")
    assert webhook.events == ["regression", "recovery"]


def test_teams_may_refuse_a_notice_under_status_200(evalpipe, webhook):
    plain(evalpipe, webhook.table)
    refusal = "Microsoft Teams endpoint returned HTTP error 429 with ContextId 1"
    webhook.answer = lambda _: (200, refusal if webhook.attempts == 1 else 1)
    evalpipe("run", "--set", "gates.f1_score.max=0.5", code=1)
    assert webhook.attempts == 2


def test_slacks_reason_for_a_refusal_is_shown(evalpipe, webhook):
    plain(evalpipe, webhook.table)
    webhook.answer = lambda _: (410, b"channel_is_archived")
    assert "channel_is_archived" in evalpipe("run", "--set", "gates.f1_score.max=0.5", code=1).stderr


def test_a_dead_endpoint_or_wrong_key_is_an_outage_and_no_regression(evalpipe, webhook, judge):
    judged(evalpipe, webhook.table, judge.table)
    evalpipe("run", "--scheduled")
    judge.status = 401
    evalpipe("run", "--scheduled", code=2)
    judge.status = 200
    evalpipe("run", "--scheduled")
    evalpipe.write("app.py", "def answer(query):\n    raise ConnectionError('the app is down')\n")
    evalpipe("run", "--scheduled", "--set", "gates.grade.min=3", code=3)
    evalpipe.write("app.py", APP)
    judge.__exit__()
    evalpipe("run", "--scheduled", code=3)
    assert webhook.events == ["outage", "recovery", "outage"]
    assert "the app is down" in webhook.bodies[2]["text"]


def test_a_scheduled_failure_must_repeat_and_names_a_changed_model(evalpipe, webhook, judge):
    judged(evalpipe, webhook.table, judge.table)
    evalpipe("run", "--scheduled")
    scores = iter([2] * 20 + [4] * 20)
    judge.score = lambda: next(scores)
    evalpipe("run", "--scheduled")
    assert webhook.events == [] and judge.attempts == 60
    judge.name, judge.score = "judge-2027", lambda: 2
    assert "judge-2027" in evalpipe("run", "--scheduled").stdout and webhook.events == []
    judge.score = lambda: 1
    evalpipe("run", "--scheduled", code=1)
    assert webhook.events == ["regression"]


def test_a_changed_model_is_named_without_a_gate_that_compares(evalpipe, judge):
    judged(evalpipe, judge.table)
    bound = ["run", "--scheduled", "--set", "gates.grade={ min = 3 }"]
    evalpipe(*bound)
    judge.name = "judge-2027"
    assert any("judge-2027" in note for note in evalpipe.json(*bound)["runs"][0]["notes"])


def test_nightly_jobs_on_empty_stores_share_a_baseline_and_announce_once(evalpipe, webhook, mlflow3):
    plain(evalpipe, webhook.table, name=uuid.uuid4().hex)
    evalpipe.env["MLFLOW_TRACKING_URI"] = mlflow3.url

    def job(good, code, *options, **env):
        shutil.rmtree(evalpipe.folder / ".evalpipe", ignore_errors=True)
        write_rows(evalpipe, good)
        return evalpipe.json("run", "--set", "tracking.traces=0", *options, code=code, env=env)

    first = job(True, 0, "--scheduled")["runs"][0]
    # It passes, and is newer, so only its branch keeps it from being the baseline.
    job(False, 0, "--baseline", "none", GITHUB_HEAD_REF="feature")
    failed = job(False, 1, "--scheduled")
    assert failed["comparisons"][0]["baseline"] == first["id"]
    job(False, 1, "--scheduled")
    job(True, 0, "--scheduled")
    assert webhook.events == ["regression", "recovery"]
    assert webhook.bodies[0]["url"] == failed["runs"][0]["tracking"]["url"]


def test_the_timetable_is_checked_and_shown(evalpipe):
    plain(evalpipe, '[schedule]\ncron = "30 2 * * *"\ntimezone = "Asia/Tokyo"\n')
    times = [entry["at"] for entry in evalpipe.json("schedule", "--next", 2)["next"]]
    assert len(set(times)) == 2 and all(time.endswith("T02:30:00+09:00") for time in times)
    for option, value in [("--cron", "61 * * * *"), ("--cron", "0 0 31 2 *"), ("--timezone", "Mars/Base")]:
        assert option[2:] in evalpipe("schedule", option, value, code=2).stderr
    plain(evalpipe)
    assert "--cron" in evalpipe("schedule", code=2).stderr


def next_run(process, code):
    """The scheduler's next run with this exit code. One that had begun before a change may come first."""
    runs = (json.loads(process.stdout.readline()) for _ in range(10))
    return next(run for run in runs if run["exit_code"] == code)


def test_the_scheduler_survives_failures_and_stops_on_sigterm(evalpipe, webhook):
    plain(evalpipe, webhook.table)
    process = evalpipe.start("schedule", "--cron", "* * * * * *", "--json")
    next_run(process, 0)
    assert "already running" in evalpipe("schedule", "--cron", "@daily", code=2).stderr
    evalpipe.write("broken.toml", "not toml").replace(evalpipe.folder / "pipeline.toml")
    assert "pipeline.toml" in next_run(process, 2)["error"]
    evalpipe.write("mended.toml", 'name = "bot"' + PLAIN + webhook.table).replace(
        evalpipe.folder / "pipeline.toml"
    )
    next_run(process, 0)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 143
    assert webhook.events == ["outage", "recovery"]


def test_slow_runs_never_overlap(evalpipe):
    plain(evalpipe)
    evalpipe.write("slow.py", "import time\ndef wait(response):\n    time.sleep(0.8)\n    return 1\n")
    slow = 'metrics.slow={ python = "slow.py:wait" }'
    process = evalpipe.start("schedule", "--cron", "* * * * * *", "--json", "--set", slow)
    first, second = (next_run(process, 0)["runs"][0] for _ in range(2))
    assert first["ended"] < second["started"]


def test_a_missed_run_is_made_up_once_and_an_interrupted_one_resumed(evalpipe):
    plain(evalpipe)
    code = "import os, time\ndef wait(response):\n    open('called', 'w').close()\n"
    evalpipe.write(
        "slow.py", code + "    while not os.path.exists('go'):\n        time.sleep(0.05)\n    return 1\n"
    )
    command = ["schedule", "--cron", "@yearly", "--json", "--set", 'metrics.slow={ python = "slow.py:wait" }']
    process = evalpipe.start(*command)
    assert "the next run is at" in process.stderr.readline()
    process.terminate()
    process.wait(60)
    (state,) = (evalpipe.folder / ".evalpipe/schedules").glob("*.json")
    state.write_text(json.dumps({"served": f"{time.gmtime().tm_year - 4}-06-01T00:00:00Z"}))

    process = evalpipe.start(*command)
    wait_until((evalpipe.folder / "called").exists)
    process.terminate()
    stopped = process.communicate(timeout=60)[1]
    evalpipe.write("go", "")
    process = evalpipe.start(*command)
    assert f"resumes run {next_run(process, 0)['runs'][0]['id']}" in stopped
    next(line for line in process.stderr if "the next run is at" in line)
    process.terminate()
    assert process.stdout.read() == ""


def test_the_scheduler_sends_what_the_server_lacks(evalpipe, mlflow3):
    name = uuid.uuid4().hex
    plain(evalpipe, f'[tracking]\nuri = "{mlflow3.url}"\ntraces = 0\n', name=name)
    # The server refuses requests for a workspace, since it has none.
    evalpipe("run", "--baseline", "none", env={"MLFLOW_WORKSPACE": "absent"}, code=4)
    process = evalpipe.start("schedule", "--cron", "@yearly")
    next(line for line in process.stderr if "1 earlier run" in line)
    assert [run.info.status for run in mlflow3.runs(name)] == ["FINISHED"]
