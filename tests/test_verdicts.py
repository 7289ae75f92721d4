"""The exit code's three promises: 0 is checked and fine, 1 is worse, and 3 is "cannot tell"."""

import json
import os
import subprocess
import time

import pytest
from mlflow_gateway import Gateway
from webhooks import wait_until

APP = """import os, random, subprocess, time

def setting(name):
    return int(os.environ.get(name, 0))

def answer(id):
    with open("calls.log", "a") as log:
        log.write("call\\n")
    if id < setting("DOWN"):
        raise ConnectionError("backend down")
    if setting("CRASH_EVERY") and id % setting("CRASH_EVERY") == 0:
        raise RuntimeError("agent exceeded 6 steps")
    return "wrong" if setting("FROM") <= id < setting("BROKEN") else "right"

def flaky(id):
    if random.random() < 0.5:
        raise ConnectionError("now and then")
    return "right"

def alternating(id, seen={}):
    seen[id] = not seen.get(id)
    return "A" if seen[id] else "B"

def finds(id):
    return {"response": "right", "context": ["a passage"] if id >= setting("BROKEN") else None}

def sleeps(id):
    time.sleep(1 if id < setting("SLOW") else 0.05)
    return "right"

def hangs(id):
    child = subprocess.Popen(["sleep", "600"])
    open(f"child-{child.pid}", "w").close()
    time.sleep(600)

def gives_up(response):
    return 1 if response == "right" else None

def mixed(response):
    return 1 if response == "right" else "fail"

def leaves_out(response):
    return {"m": 1, "other": 1} if response == "right" else {"other": 1}

def times_out(response):
    return {"score": 1} if response == "right" else {"score": None, "error": "timeout"}

def needs_note(response, note=None):
    return 1 if note else None
"""
UNGATED = """name = "bot"
data.path = "rows.jsonl"
variants.app.python = "app.py:answer"
metrics.exact_match = {}
"""
GATED = UNGATED + "gates.exact_match.max_drop = 0.02\n"
IDEA = 'variants.idea.python = "app.py:answer"\n'


class Project:
    def __init__(self, evalpipe):
        self.evalpipe = evalpipe
        evalpipe.write("app.py", APP)
        evalpipe.write("p.toml", GATED)
        self.rows(100)

    def rows(self, count):
        rows = [{"id": n, "query": f"q{n}", "ground_truth": "right"} for n in range(count)]
        self.evalpipe.write("rows.jsonl", rows)

    def run(self, *arguments, code=0, file="p.toml", **settings):
        env = {name: str(value) for name, value in settings.items()}
        return self.evalpipe.json("run", file, *arguments, code=code, env=env)

    def calls(self):
        log = self.evalpipe.folder / "calls.log"
        count = len(log.read_text().split())
        log.write_text("")
        return count

    def git(self, *arguments):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        subprocess.run(
            ["git", *identity, *arguments], cwd=self.evalpipe.folder, check=True, capture_output=True
        )


@pytest.fixture
def project(evalpipe):
    return Project(evalpipe)


def test_a_few_broken_cases_fail_after_more_tries_and_an_unchanged_run_costs_nothing_more(project):
    project.rows(12)
    project.run()
    project.calls()
    report = project.run(code=1, BROKEN=4)
    (gate,) = report["gates"]
    assert (gate["tries"], project.calls(), report["runs"][0]["metrics"]["exact_match"]["mean"]) == (
        2,
        24,
        8 / 12,
    )
    assert gate["rows_needed"] > 200 and f"needs {gate['rows_needed']} rows" in gate["reason"]
    report = project.run()
    assert project.calls() == 12
    assert (
        report["comparisons"][0]["metrics"]["exact_match"]["detectable"] == report["gates"][0]["detectable"]
    )


def test_six_of_thirty_fail_on_a_schedule(project):
    project.rows(30)
    project.run("--scheduled")
    project.run("--scheduled", code=1, BROKEN=6)


def test_a_large_drop_that_cannot_be_asked_again_is_undecided(evalpipe, scripted_model):
    evalpipe.write(
        "d.jsonl", [{"query": f"q{n}", "ground_truth": "y", "a": "y", "b": "ny"[n > 2]} for n in range(20)]
    )
    gated = 'data.path = "d.jsonl"\nmetrics.exact_match = {}\ngates.exact_match.max_drop = 0.02\n'
    evalpipe.write("p.toml", gated + 'variants.a.column = "a"\nvariants.b.column = "b"\n')
    assert "too few" in evalpipe.json("run", "p.toml", code=3)["gates"][0]["reason"]

    model = scripted_model(
        lambda request: "n" if request["messages"][0]["content"] in ("b q0", "b q1", "b q2") else "y"
    )
    variants = 'variants.a.template = "a {{query}}"\nvariants.b.template = "b {{query}}"\n'
    evalpipe.write("p.toml", gated + variants + model.table)
    evalpipe("run", "p.toml", "--set", "max_requests=60", code=3)
    assert len(model.requests) == 40
    runs = evalpipe.json("run", "p.toml", code=1)["runs"]
    assert sum(run["usage"]["requests"] for run in runs) == len(model.requests) - 40 == 80


def test_small_drops_add_up_until_one_is_accepted(project, evalpipe):
    first = project.run()["runs"][0]["id"]
    project.run(BROKEN=2)
    failed = project.run(code=1, BROKEN=4)
    assert failed["comparisons"][0]["baseline"] == first == evalpipe.json("show", "baseline")["id"]
    assert "evalpipe accept" in evalpipe("run", "p.toml", code=1, env={"BROKEN": "4"}).stderr
    evalpipe("accept", failed["runs"][0]["id"])
    assert project.run(BROKEN=4)["comparisons"][0]["baseline"] == failed["runs"][0]["id"]


@pytest.mark.parametrize("rows", [12, 100])
def test_a_gain_is_kept(project, rows):
    project.rows(rows)
    project.run(BROKEN=rows // 3)
    project.run()
    project.run(code=1, BROKEN=rows // 3)


def test_runs_that_were_not_held_to_the_baseline_never_replace_it(project, evalpipe):
    project.run()
    evalpipe.write("ungated.toml", UNGATED)
    evalpipe.write("ab.toml", GATED + IDEA)
    evalpipe.write("other.toml", UNGATED + 'metrics.one.expr = "1"\ngates.one.max_drop = 0\n')
    project.run(file="ungated.toml", BROKEN=100)
    project.run(file="ab.toml", BROKEN=100)
    project.run(file="other.toml", BROKEN=100)
    project.run("--baseline", "none", BROKEN=100)
    project.run("--baseline", "latest", BROKEN=100)
    project.run("--set", "gates.exact_match.max_drop=1", BROKEN=100)
    project.run(code=1, BROKEN=100)


def test_a_run_from_the_future_hides_no_later_one(project, evalpipe):
    project.run(BROKEN=40)
    (folder,) = (evalpipe.folder / ".evalpipe/runs").iterdir()
    summary = json.loads((folder / "summary.json").read_text())
    (folder / "summary.json").write_text(json.dumps({**summary, "started": "2099-01-01T00:00:00Z"}))
    folder.rename(folder.with_name("2099" + folder.name[4:]))
    better = project.run()["runs"][0]["id"]
    assert evalpipe.json("show", "latest")["id"] == better
    project.run(code=1, BROKEN=40)


@pytest.mark.parametrize("place", ["detached", "develop", "no git", "refused", "renamed", "limited"])
def test_only_the_first_run_passes_for_lack_of_a_baseline(project, evalpipe, place):
    project.git("init", "-qb", "main")
    project.git("commit", "-qm", "one", "--allow-empty")
    project.git("checkout", "-qb", "develop")
    project.git("commit", "-qm", "two", "--allow-empty")
    if place == "detached":
        project.git("checkout", "-q", "--detach")
    evalpipe.env.update(
        {"no git": {"PATH": "/nowhere"}, "refused": {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}}.get(place, {})
    )
    more = ["--limit", 50] if place == "limited" else []
    project.run(*more)
    if place == "renamed":
        evalpipe.write("p.toml", GATED.replace("variants.app", "variants.app2"))
    for _ in range(2):
        project.run(*more, code=1, BROKEN=100)


def test_a_branch_is_held_to_the_default_one_and_never_changes_it(project):
    project.git("init", "-qb", "main")
    project.git("commit", "-qm", "one", "--allow-empty")
    project.run(BROKEN=40)
    project.git("checkout", "-qb", "idea")
    project.run()
    project.run(BROKEN=40)
    project.run(code=1, BROKEN=60)
    project.git("checkout", "-q", "main")
    project.run(BROKEN=40)


def test_a_drop_from_another_branchs_baseline_is_undecided(project, evalpipe):
    project.run(GITHUB_HEAD_REF="idea", code=3)
    evalpipe("accept")
    assert "only baseline is from pull/idea" in project.run(code=3, BROKEN=40)["gates"][0]["reason"]
    evalpipe("accept")
    project.run(BROKEN=40)


def test_a_schedule_holds_every_variant_to_its_own_past_and_to_the_bounds(project, evalpipe):
    evalpipe.write("p.toml", GATED + IDEA)
    project.run("--scheduled")
    report = project.run("--scheduled", code=1, BROKEN=100)
    assert [gate["outcome"] for gate in report["gates"]] == ["failed"] * 2
    evalpipe.write(
        "p.toml", UNGATED + IDEA + 'metrics.canary.marker = "right"\ngates.canary.max_defect_rate = 0\n'
    )
    assert len(project.run("--scheduled", code=1)["gates"]) == 2


def test_rows_that_come_and_go_are_reported_and_new_ones_join_the_baseline(project):
    project.rows(150)
    for _ in range(9):
        project.run()
    project.rows(180)
    assert project.run()["comparisons"][0]["only_candidate"] == 30
    project.run(code=1, FROM=150, BROKEN=180)
    project.rows(60)
    assert project.run()["comparisons"][0]["only_baseline"] == 90


def test_rows_that_share_a_query_pair_by_their_content(evalpipe):
    rows = [
        {"query": "Summarise", "text": f"t{n}", "ground_truth": "y", "response": "yn"[n % 2]}
        for n in range(40)
    ]
    evalpipe.write(
        "p.toml", 'data.path = "d.jsonl"\nmetrics.exact_match = {}\ngates.exact_match.max_drop = 0\n'
    )
    for data in (rows, rows[:0:-1]):
        evalpipe.write("d.jsonl", data)
        report = evalpipe.json("run", "p.toml")
    found = report["comparisons"][0]["metrics"]["exact_match"]
    assert (found["n"], found["better"], found["worse"]) == (39, 0, 0)


@pytest.mark.parametrize("metric", ["gives_up", "mixed", "leaves_out", "times_out"])
def test_a_metric_that_gives_no_number_for_bad_answers_passes_no_bound(project, evalpipe, metric):
    evalpipe.write("p.toml", UNGATED + f'metrics.m.python = "app.py:{metric}"\ngates.m.min = 0.9\n')
    project.run()
    assert project.run(code=3, BROKEN=90)["gates"][0]["outcome"] == "undecided"


def test_rows_that_the_variant_took_away_are_missed_and_exempt_ones_are_not(project, evalpipe, judge):
    finds = GATED.replace("app.py:answer", "app.py:finds")
    evalpipe.write("p.toml", finds + "metrics.groundedness = {}\ngates.groundedness.min = 4\n" + judge.table)
    project.run()
    assert "`when`" in project.run(code=3, BROKEN=90)["gates"][1]["reason"]
    project.run("--responses", "latest", code=3)
    project.run("--set", "metrics.groundedness.when=id >= 90", BROKEN=90)
    evalpipe.write(
        "rows.jsonl",
        [{"id": n, **({"note": "x", "ground_truth": "right"} if n < 9 else {})} for n in range(50)],
    )
    exempt = 'metrics.m.python = "app.py:needs_note"\ngates.m.min = 1\ngates.exact_match.min = 1\n'
    evalpipe.write("p.toml", UNGATED + exempt)
    project.run()


@pytest.mark.parametrize("gate", ["min=3", "max=-1", "max_drop=5"])
def test_a_limit_outside_the_scale_is_refused(project, evalpipe, gate):
    assert (
        "outside the scale" in evalpipe("run", "p.toml", "--set", f"gates.exact_match.{gate}", code=2).stderr
    )


def test_a_resume_continues_an_outage_but_never_an_old_run(project):
    stale = project.run(code=3, DOWN=2)["runs"][0]["id"]
    project.run("--resume", code=3, DOWN=2)
    project.calls()
    assert (project.run("--resume")["runs"][0]["id"], project.calls()) == (stale, 2)
    project.run(code=3, DOWN=2)
    project.run()
    project.run("--resume", code=1, BROKEN=100)


def test_a_resume_does_not_roll_the_dice_again(project, evalpipe):
    crashed = project.run(code=3, CRASH_EVERY=10)["runs"][0]
    project.calls()
    assert project.run("--resume", crashed["id"], code=3)["runs"][0]["crashed_rows"] == 10
    assert project.calls() == 0
    # A whole stretch of failures is an outage, whatever was raised.
    project.run(code=3, CRASH_EVERY=1)
    project.run("--resume")
    evalpipe.write("p.toml", GATED.replace("app.py:answer", "app.py:flaky"))
    project.rows(400)
    for _ in range(8):
        project.run("--resume", code=3)


def test_an_expression_is_computed_for_each_try(project, evalpipe):
    evalpipe.write("is_b.py", "def is_b(response):\n    return response == 'B'\n")
    evalpipe.write(
        "p.toml",
        """data.path = "rows.jsonl"
variants.app = { python = "app.py:alternating", repeats = 2, concurrency = 1 }
metrics = { is_a.expr = "response == 'A'", is_b.python = "is_b.py:is_b", both.expr = "is_a and is_b" }
""",
    )
    metrics = project.run()["runs"][0]["metrics"]
    assert [metrics[name]["mean"] for name in ("is_a", "is_b", "both")] == [0.5, 0.5, 0]


@pytest.mark.parametrize("fresh", [["--no-cache"], []])
def test_a_new_snapshot_of_the_judge_scores_both_sides(project, evalpipe, judge, fresh):
    own = (
        'metrics.own = { template = "Rate {{id}} {{response}}", scale = [1, 5] }\ngates.own.max_drop = 0.1\n'
    )
    evalpipe.write("p.toml", UNGATED + own + judge.table)
    judge.score = lambda: 5
    project.run()
    judge.name, judge.score = "judge-2027", lambda: 1
    # Without `--no-cache`, the rows that changed are what shows the swap.
    report = project.run(*fresh, BROKEN=0 if fresh else 30)
    found = report["comparisons"][0]["metrics"]["own"]
    assert (found["baseline"], found["candidate"]) == (1, 1)
    asked = judge.attempts
    project.run(BROKEN=0 if fresh else 30)
    assert judge.attempts == asked


def test_a_bound_that_fails_under_a_new_judge_is_undecided(project, evalpipe, judge):
    evalpipe.write("p.toml", UNGATED + "metrics.fluency = {}\ngates.fluency.min = 3\n" + judge.table)
    project.run()
    judge.score = lambda: 1
    project.run("--no-cache", code=1)
    judge.name = "judge-2027"
    assert "judge has changed" in project.run("--no-cache", code=3)["gates"][0]["reason"]


def test_early_stop_reads_the_gated_score(project, evalpipe, scripted_model):
    model = scripted_model(lambda _: {"score": 1, "clarity": 5})
    outputs = "outputs:\n  score:\n    type: integer\n  clarity:\n    type: integer\n"
    evalpipe.write("j.prompty", f"---\n{outputs}---\nuser:\nRate {{{{query}}}}")
    judged = "metrics.j = { prompt = 'j.prompty', scale = [1, 5] }\ngates.clarity.max_drop = 0.1\n"
    evalpipe.write("p.toml", UNGATED + judged + model.table)
    project.run()
    project.run("--early-stop")


def test_latency_is_the_call_alone_with_percentiles(project, evalpipe):
    evalpipe.write("slow.py", "import time\ntime.sleep(1)\nfrom app import sleeps\n")
    reply = "print(json.dumps({'id': json.loads(line)['id'], 'result': 'right'}), flush=True)"
    evalpipe.write("program.py", f"import json, sys, time\ntime.sleep(1)\nfor line in sys.stdin: {reply}\n")
    program = json.dumps([evalpipe.env["EVALPIPE_PYTHON"], "program.py"])
    evalpipe.write(
        "p.toml",
        UNGATED.replace("app.py:answer", "slow.py:sleeps") + f"variants.program.command = {program}\n",
    )
    project.rows(20)
    function, command = (run["metrics"]["latency"] for run in project.run()["runs"])
    assert 0.05 <= function["p50"] <= function["p95"] < 0.5 and command["p95"] < 0.5
    gates = 'gates.latency = [{ max = 0.5, of = "p50" }, { max = 0.5, of = "p95" }]\n'
    evalpipe.write("p.toml", UNGATED.replace("app.py:answer", "app.py:sleeps") + gates)
    assert [gate["outcome"] for gate in project.run(code=1, SLOW=4)["gates"]] == ["passed", "failed"]


def test_a_trifling_change_of_tokens_gets_no_verdict(project, evalpipe, scripted_model):
    def reply(request):
        usage = {"prompt_tokens": int(request["messages"][0]["content"].split()[0]), "completion_tokens": 1}
        return 200, {"choices": [{"message": {"content": "right"}, "finish_reason": "stop"}], "usage": usage}

    variants = "".join(f'variants.v{size}.template = "{size} {{{{query}}}}"\n' for size in (1000, 1010, 1200))
    evalpipe.write(
        "p.toml",
        f'data.path = "rows.jsonl"\nmetrics.exact_match = {{}}\n{variants}{scripted_model(reply).table}',
    )
    verdicts = [found["metrics"]["input_tokens"]["verdict"] for found in project.run()["comparisons"]]
    assert verdicts == ["no_evidence", "worse"]


def test_one_variants_unknown_model_leaves_the_others_their_results(project, evalpipe, scripted_model):
    missing = 404, {"error": {"message": "no such model", "code": "model_not_found"}}
    model = scripted_model(lambda request: missing if request["model"] == "gone" else "right")
    variants = 'variants.v = { template = "{{query}}", model = ["here", "gone"] }\n'
    evalpipe.write("p.toml", f'data.path = "rows.jsonl"\nmetrics.exact_match = {{}}\n{variants}{model.table}')
    healthy, broken = project.run(code=3)["runs"]
    assert (healthy["status"], healthy["metrics"]["exact_match"]["n"]) == ("finished", 100)
    assert "`gone`" in broken["problems"][0]
    evalpipe("run", "p.toml", "--variant", "v-gone", code=2)


def test_a_silent_endpoint_is_not_waited_for_on_every_row_and_headers_count(project, evalpipe):
    with Gateway(lambda request: time.sleep(3)) as server:
        http = f'[variants.live]\ntimeout = "200ms"\nhttp.url = "{server.url}"\n'
        http += 'http.headers.X-Model = "${M}"'
        evalpipe.write("p.toml", f'data.path = "rows.jsonl"\nmetrics.exact_match = {{}}\n{http}\n')
        project.run(code=3, M="small")
        assert len(server.requests) < 40
        assert "headers" in evalpipe("run", "p.toml", "--resume", code=2, env={"M": "large"}).stderr


def test_a_hanging_import_ends_and_a_timed_out_row_leaves_no_children(project, evalpipe):
    evalpipe.write("stuck.py", "import time\ntime.sleep(600)\n")
    project.rows(1)
    limit = ["run", "p.toml", "--set", "variants.app.timeout=1s", "--set"]
    stuck = evalpipe.start(*limit, "variants.app.python=stuck.py:answer")
    evalpipe(*limit, "variants.app.python=app.py:hangs", code=3)
    children = [int(file.name.split("-")[1]) for file in evalpipe.folder.glob("child-*")]
    assert children

    def is_running(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
        return state.strip() != "" and not state.strip().startswith("Z")

    wait_until(lambda: not any(map(is_running, children)), seconds=10)
    assert "`timeout` allows more" in stuck.communicate()[1] and stuck.returncode == 2


def test_pruning_keeps_the_baseline_of_a_running_run(project, evalpipe):
    evalpipe.write("p.toml", UNGATED)
    old = project.run()["runs"][0]["id"]
    project.run()
    running = evalpipe.start(
        "run", "p.toml", "--baseline", old, "--set", "variants.app.python=app.py:sleeps", env={"SLOW": "100"}
    )
    wait_until(lambda: evalpipe.json("runs")["runs"][0]["status"] == "running")
    assert old in evalpipe.json("store", "prune", "--older-than", "0s")["kept"]
    running.communicate()
    assert running.returncode == 0


def test_merge_applies_the_scheduled_rules(project, evalpipe):
    project.rows(1000)
    evalpipe.write("p.toml", GATED.replace("0.02", "0"))
    project.run()
    for more, code in ([], 1), (["--scheduled"], 0):
        shards = [project.run("--shard", f"{n}/2", *more, BROKEN=20)["runs"][0]["id"] for n in (1, 2)]
        evalpipe("merge", *shards, code=code)


def test_sync_uses_the_tracking_table_of_a_run_made_without_a_server(project, evalpipe, mlflow3):
    name = f"placed-{os.getpid()}"
    evalpipe.write(
        "p.toml", UNGATED + f'tracking = {{ experiment = "{name}", tags.team = "search", traces = 0 }}\n'
    )
    project.run()
    evalpipe("sync", "--tracking-uri", mlflow3.url)
    (run,) = mlflow3.runs(name)
    assert (run.data.tags["team"], mlflow3.traces(run)) == ("search", [])


def monitored(evalpipe, metric, row, rows=7000, code=0):
    evalpipe.write("log.jsonl", [row(n) for n in range(rows)])
    evalpipe.write("m.toml", f'data.path = "log.jsonl"\n[metrics]\n{metric}\n')
    return evalpipe.json("monitor", "m.toml", "--once", code=code)


def answered(n):
    return {"ground_truth": "y", "response": "yn"[n % 11 == 7]}


@pytest.mark.parametrize(
    "changed",
    [
        lambda n: {"ground_truth": "y"} if n % 5 < 2 else answered(n),
        lambda n: {"expected_answer": "y", "response": "y"},
        lambda n: {"response": "y"} if n % 5 < 2 else answered(n),
    ],
    ids=["lost responses", "renamed field", "lost references"],
)
def test_a_monitor_that_loses_rows_is_not_steady(evalpipe, changed):
    standing = monitored(
        evalpipe, "exact_match = {}", lambda n: changed(n) if n > 2000 else answered(n), code=3
    )
    assert "too many rows" in standing["problems"][0]


def test_a_monitor_sees_rare_events(evalpipe):
    def row(n):
        is_rare = n > 2000 and n % 100 == 0
        return {
            "seconds": 60 if is_rare else 0.2 + n % 13 / 10,
            "response": "HERON-4417" if n == 6950 else "fine",
        }

    metrics = 'canary.marker = "HERON-4417"\npii = {}\nslow = { expr = "seconds", higher_is_better = false }'
    found = monitored(evalpipe, metrics, row, rows=6990, code=1)["metrics"]
    assert [found[name]["drift"] for name in found] == ["still_drifted", "steady", "still_drifted"]


def test_a_gain_or_an_acceptance_on_some_rows_leaves_the_others_their_baseline(project, evalpipe):
    project.rows(30)
    project.run(BROKEN=8)
    project.rows(10)
    project.run()
    project.run("--limit", 3)
    evalpipe("accept")
    project.rows(30)
    project.run(code=1, FROM=10, BROKEN=30)


def test_one_mended_case_does_not_hide_three_broken_ones(project):
    project.rows(10)
    project.run(FROM=9, BROKEN=10)
    project.run(code=3, BROKEN=3)


def test_drops_within_the_limit_do_not_wear_the_baseline_down(project, evalpipe):
    project.rows(30)
    evalpipe.write("p.toml", GATED.replace("0.02", "0.1"))
    for broken in (0, 1, 1, 2, 3):
        project.run(BROKEN=broken)
    project.run(code=1, BROKEN=4)


def test_accepting_on_a_branch_leaves_the_default_branchs_baseline(project, evalpipe):
    project.run()
    project.run(code=1, BROKEN=40, GITHUB_HEAD_REF="idea")
    evalpipe("accept")
    project.run(BROKEN=40, GITHUB_HEAD_REF="idea")
    project.run(code=1, BROKEN=40)


def test_a_run_that_missed_a_bound_stands_in_from_the_server_too(project, evalpipe, mlflow3):
    evalpipe.write("p.toml", GATED.replace("bot", f"bound-{os.getpid()}") + "tracking.traces = 0\n")
    project.run("--set", "gates.latency.min=9", code=1, MLFLOW_TRACKING_URI=mlflow3.url)
    project.run(code=1, BROKEN=50, MLFLOW_TRACKING_URI=mlflow3.url, EVALPIPE_STORE="elsewhere")


def test_a_budget_that_cuts_short_the_scoring_of_the_baseline_is_resumed(project, evalpipe, judge):
    own = (
        'metrics.own = { template = "Rate {{id}} {{response}}", scale = [1, 5] }\ngates.own.max_drop = 0.1\n'
    )
    evalpipe.write("p.toml", "max_requests = 100\n" + UNGATED + own + judge.table)
    project.run()
    judge.name = "judge-2027"
    assert "budget" in project.run(code=3, BROKEN=100)["runs"][0]["problems"][0]
    project.run("--resume", BROKEN=100)
    assert judge.attempts == 300


@pytest.mark.parametrize(
    ("later", "code"),
    [({"kind": "chat", "ms": 450}, 1), ({"kind": "chat", "ms": "slow"}, 3), ({"ms": 150}, 3)],
)
def test_a_monitor_is_not_blinded_by_outliers_words_or_its_filter(evalpipe, later, code):
    def row(n):
        return later if n >= 1000 else {"kind": "chat", "ms": 30_000 if n % 200 == 0 else 140 + n % 20}

    metric = 'time = { expr = "ms", higher_is_better = false }'
    evalpipe.write("log.jsonl", [row(n) for n in range(3000)])
    evalpipe.write(
        "m.toml", f'data = {{ path = "log.jsonl", filter = "kind == \'chat\'" }}\nmetrics.{metric}'
    )
    evalpipe("monitor", "m.toml", "--once", code=code)


def test_a_leak_fails_the_call_that_finds_it_even_if_it_is_over(evalpipe):
    monitored(evalpipe, 'canary.marker = "HERON"', lambda n: {"response": "HERON" * (n == 400) + "."}, code=1)
    evalpipe("monitor", "m.toml", "--once")
