"""`evalpipe why`, on projects whose histories have a known cause."""

import json
import os
import random
import re
import signal
import threading

import pytest
from repositories import Repository
from webhooks import wait_until

TOPICS = ["delivery", "returns", "warranty", "fitting", "prices"]
ROWS = [
    {
        "id": f"r{at}",
        "topic": TOPICS[at % 5],
        "query": f"Number {at}: {TOPICS[at % 5]}",
        "ground_truth": "right",
    }
    for at in range(80)
]
PIPELINE = """
[data]
path = "rows.jsonl"
[variants.app]
steps = [{ python = "app.py:retrieve" }, { prompt = "answer.txt" }]
[metrics]
exact_match = {}
"""
JUDGED = PIPELINE.replace("exact_match = {}", 'good = { prompt = "judge.txt", scale = [0, 1] }')
GATE = "[gates]\nexact_match = { max_drop = 0.02 }\n"
APP = """from search import LOST
def retrieve(query):
    return {"context": "lost" if LOST in query else "found"}
"""
PROMPT = "Be brief.\nBe kind.\nPassage: {{context}}\n{{query}}\n"
FILES = {
    ".gitignore": "__pycache__\nignored*\n",
    "rows.jsonl": ROWS,
    "app.py": APP,
    "search.py": "LOST = 'nothing'\n",
    "answer.txt": PROMPT,
    "judge.txt": "Rate from 0 to 1: {{response}} for {{query}}",
}
LOSES_RETURNS = {"search.py": "LOST = 'returns'\n"}


class Shop:
    """A project in a repository, and a model that is wrong when something gives it a reason to be."""

    def __init__(self, evalpipe, scripted_model):
        self.evalpipe, self.model = evalpipe, scripted_model(self.reply)
        self.snapshot, self.forgotten, self.disliked, self.noise = "v1", "nothing", "nothing", 0
        self.random, self.is_down = random.Random(1), False
        # Python takes an edit of the same length within one second for no edit.
        evalpipe.env["PYTHONDONTWRITEBYTECODE"] = "1"
        self.repository = Repository(evalpipe)
        self.commit = self.repository.commit

    def reply(self, request):
        prompt = "\n".join(message["content"] for message in request["messages"])
        if self.is_down:
            return 401, {"error": {"message": "no"}}
        if "Group them" in prompt:
            return {"themes": [{"name": "odd", "cases": [1]}, {"name": "says wrong", "cases": [1, 2, 3, 99]}]}
        if "Rate from" in prompt:
            return str(int("right for" in prompt and self.disliked not in prompt))
        topic = prompt.split()[-1]
        is_wrong = "lost" in prompt or f"Ignore {topic}" in prompt or topic == self.forgotten
        is_wrong |= (request["model"], topic) == ("small-1", "prices") or self.random.random() < self.noise
        message = {"role": "assistant", "content": "wrong" if is_wrong else "right"}
        return 200, {"model": self.snapshot, "choices": [{"finish_reason": "stop", "message": message}]}

    def start(self, pipeline=PIPELINE, files=None):
        self.pipeline = pipeline + self.model.table
        self.commit("Start", {**FILES, "pipeline.toml": self.pipeline, **(files or {})})
        self.evalpipe("run")

    def pass_time(self, commits=3):
        for _ in range(commits):
            self.commit("Take a note", {"notes.md": str(self.random.random())})

    def why(self, *options, code=0):
        """Runs the pipeline, and explains that run."""
        self.evalpipe("run", code=None)
        self.model.requests.clear()
        return self.evalpipe.json("why", *options, code=code)


@pytest.fixture
def shop(evalpipe, scripted_model):
    return Shop(evalpipe, scripted_model)


def causes(found):
    return [(cause["kind"], cause["name"]) for cause in found["causes"]]


def snapshot(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and ".evalpipe" not in file.parts)
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


def test_a_commit_is_named_and_an_innocent_prompt_edit_is_cleared(evalpipe, shop, tmp_path_factory):
    shop.start(PIPELINE + GATE)
    shop.commit("Be warmer", {"answer.txt": PROMPT.replace("kind", "warm")})
    shop.pass_time()
    guilty = shop.commit("Speed up <b>search</b>", LOSES_RETURNS)
    shop.pass_time()
    assert "evalpipe why " in evalpipe("run", code=1).stderr
    # Whatever happens to the checkout afterwards, the runs are what is explained.
    evalpipe.write("search.py", "broken(")
    scratch = tmp_path_factory.mktemp("scratch")
    before, runs, baseline = (
        snapshot(evalpipe.folder),
        evalpipe.json("runs"),
        evalpipe.json("show", "baseline"),
    )
    shop.model.requests.clear()

    plan = evalpipe.json("why", "--dry-run")
    assert (plan["finding"], plan["plan"]["commits"], shop.model.requests) == ("planned", 8, [])
    assert plan["patterns"][0]["value"] == "returns" and "bisect 8" in evalpipe("why", "--dry-run").stdout

    found = evalpipe.json("why", env={"TMPDIR": str(scratch)})
    assert causes(found) == [("commit", guilty)] and found["causes"][0]["share"] == 1
    assert found["answer"].endswith(
        f"Commit {guilty[:7]} explains 100% of the drop, and the prompt edit none. "
        "It begins in retrieval, on rows whose topic is returns."
    )
    assert found["calls"] == found["usage"]["requests"] == len(shop.model.requests) <= plan["plan"]["calls"]
    assert snapshot(evalpipe.folder) == before and not list(scratch.iterdir())
    assert (evalpipe.json("runs"), evalpipe.json("show", "baseline")) == (runs, baseline)

    assert evalpipe.json("why") == found and len(shop.model.requests) == found["calls"]
    evalpipe("report")
    page = (evalpipe.folder / "report.html").read_text()
    for text in [evalpipe("show").stdout, evalpipe("why").stdout, evalpipe("why", "--markdown").stdout, page]:
        assert f"Commit {guilty[:7]} explains 100%" in " ".join(text.split())
    assert "<b>search" not in page
    assert (
        causes(evalpipe.json("why", "--fresh")) == causes(found) and len(shop.model.requests) > found["calls"]
    )


@pytest.mark.parametrize("place", ["commit", "uncommitted", "no repository"])
def test_the_guilty_line_of_a_prompt_is_named(evalpipe, shop, place):
    if place == "no repository":
        (evalpipe.folder / ".git").rename(evalpipe.folder / "ignored")
        shop.commit = lambda _, files: [evalpipe.write(*file) for file in files.items()]
    shop.start()
    edited = {
        "answer.txt": PROMPT.replace("brief", "short").replace("Be kind.", "Smile.\nIgnore fitting.\nWave.")
    }
    commit = shop.commit("Reword", {**edited, "search.py": "LOST = 'nil'\n"}) if place == "commit" else None
    evalpipe.write("answer.txt", edited["answer.txt"])
    [cause] = shop.why()["causes"]
    assert (cause["kind"], cause["name"], cause["lines"]) == ("prompt", "answer.txt", ["+Ignore fitting."])
    assert (cause["commit"] or {}).get("hash") == commit


def test_a_commit_that_was_reverted_is_not_blamed(shop):
    shop.start()
    shop.commit("Speed up search", LOSES_RETURNS)
    shop.pass_time(8)
    shop.commit("Revert", {"search.py": FILES["search.py"]})
    shop.commit("Save tokens", {"answer.txt": "Ignore returns\n" + PROMPT})
    assert causes(shop.why()) == [("prompt", "answer.txt")]


def test_a_prompt_edit_that_fells_the_same_rows_as_a_commit_is_named_too(shop):
    shop.start()
    guilty = shop.commit("Speed up search", LOSES_RETURNS)
    shop.commit("Save tokens", {"answer.txt": "Ignore returns\n" + PROMPT})
    assert sorted(causes(shop.why())) == [("commit", guilty), ("prompt", "answer.txt")]


def test_a_file_that_is_read_by_its_absolute_path_does_not_make_the_provider_guilty(evalpipe, shop):
    search = f"LOST = open({str(evalpipe.folder / 'lost.txt')!r}).read()"
    shop.start(files={"search.py": search, "lost.txt": "nothing"})
    shop.commit("Speed up search", {"lost.txt": "returns"})
    found = shop.why(code=3)
    assert found["finding"] == "not_found" and "absolute path" in json.dumps(found["untested"])


def test_two_causes_are_both_named_largest_first(shop):
    shop.start()
    shop.pass_time()
    guilty = shop.commit(
        "Lose rows", {"app.py": APP.replace("LOST in query", "'returns' in query or 'liv' in query")}
    )
    shop.pass_time()
    shop.commit("Save money", {"pipeline.toml": shop.pipeline.replace("scripted", "small-1")})
    shop.pass_time()
    found = shop.why()
    assert causes(found) == [("commit", guilty), ("model", "openai/small-1")]
    assert [cause["share"] for cause in found["causes"]] == pytest.approx([2 / 3, 1 / 3], abs=0.12)


@pytest.mark.parametrize("how", ["option", "variable"])
def test_a_model_that_changed_outside_git_is_blamed_on_no_commit(evalpipe, shop, how):
    shop.model.table = shop.model.table.replace('"scripted"', '"${MODEL:-large-1}"')
    shop.start()
    shop.pass_time()
    evalpipe.env.update({"MODEL": "small-1"} if how == "variable" else {})
    evalpipe("run", *(["--set", "models.default.model=small-1"] if how == "option" else []))
    [cause] = evalpipe.json("why")["causes"]
    assert (cause["kind"], cause["before"], cause["commit"]) == ("model", "openai/large-1", None)


def test_the_provider_is_blamed_when_the_old_version_is_worse_today(shop):
    shop.start()
    shop.pass_time()
    shop.snapshot, shop.forgotten = "v2", "warranty"
    found = shop.why()
    assert causes(found) == [("model", "openai/scripted")] and "from v1 to v2" in found["answer"]


def test_a_judge_that_changed_unseen_is_told_from_a_commit(evalpipe, shop):
    shop.start(JUDGED)
    guilty = shop.commit("Speed up search", LOSES_RETURNS)
    shop.disliked = "prices"
    evalpipe("run", "--no-cache")
    assert sorted(causes(evalpipe.json("why"))) == [("commit", guilty), ("judge", "good")]


def test_a_lenient_new_metric_does_not_hide_the_drop_that_the_gate_saw(evalpipe, shop):
    metric = "exact_match = { expr = \"response == '%s'\" }"
    shop.start(PIPELINE.replace("exact_match = {}", metric % "never") + GATE)
    guilty = shop.commit(
        "Mend it", {"pipeline.toml": shop.pipeline.replace("never", "right"), **LOSES_RETURNS}
    )
    assert causes(shop.why()) == [("commit", guilty)]


@pytest.mark.parametrize("edit", ["references", "new rows"])
def test_the_data_is_blamed(shop, edit):
    shop.start()
    edited = [{**row, "ground_truth": "other"} if row["topic"] == "prices" else row for row in ROWS]
    added = ROWS + [{**row, "id": f"new-{row['id']}", "ground_truth": "other"} for row in ROWS[:20]]
    shop.commit("Edit the data", {"rows.jsonl": edited if edit == "references" else added})
    shop.pass_time()
    found = shop.why()
    assert causes(found) == [("data", "rows.jsonl")]
    assert ("ground_truth" if edit == "references" else "20 added") in found["answer"]


def test_an_unlucky_run_is_noise_and_a_better_one_needs_no_answer(evalpipe, shop):
    shop.start()
    shop.pass_time()
    shop.noise = 0.2
    evalpipe("run")
    shop.noise = 0
    assert causes(evalpipe.json("why")) == [("noise", "noise")]
    found = shop.why()
    assert (found["finding"], found["causes"], shop.model.requests) == ("no_drop", [], [])


def test_commits_that_cannot_run_or_break_everything_are_skipped_and_named(shop):
    shop.start()
    guilty = shop.commit("Speed up search", LOSES_RETURNS)
    shop.pass_time(1)
    spoiled = shop.commit("Lose it all", {"search.py": "LOST = ''\n"})
    broken = shop.commit("Slip", {"search.py": "LOST = (\n"})
    crashing = shop.commit("Slip again", {"search.py": "LOST = None\n"})
    shop.commit("Mend the slip", LOSES_RETURNS)
    shop.pass_time(2)
    found = shop.why()
    assert causes(found) == [("commit", guilty)] and found["causes"][0]["among"] == []
    skipped = {untested["version"]: untested["type"] for untested in found["untested"]}
    assert skipped == {broken[:7]: "cannot_run", crashing[:7]: "cannot_run", spoiled[:7]: "breaks_other_rows"}


def test_a_cause_next_to_a_broken_commit_is_one_of_both(shop):
    shop.start()
    broken = shop.commit("Slip", {"search.py": "LOST = (\n"})
    mended = shop.commit("Mend the slip", LOSES_RETURNS)
    assert f"One of the 2 commits from {broken[:7]} to {mended[:7]}" in shop.why()["answer"]


def test_a_commit_that_makes_rows_crash_is_found(shop):
    shop.start()
    shop.pass_time()
    guilty = shop.commit(
        "Divide", {"app.py": APP.replace("LOST in query", "1 / ('returns' not in query) > 1")}
    )
    shop.pass_time()
    found = shop.why()
    assert causes(found) == [("commit", guilty)] and found["drop"]["failed"] == 16


def test_a_merge_is_followed_into_its_branch(shop):
    shop.start()
    shop.repository.git("checkout", "-qb", "feature")
    shop.commit("Prepare", {"other.md": "1"})
    guilty = shop.commit("Speed up search", LOSES_RETURNS)
    shop.commit("Finish", {"other.md": "2"})
    shop.repository.git("checkout", "-q", "main")
    shop.pass_time()
    shop.repository.git("merge", "-q", "--no-ff", "feature", "-m", "Merge")
    shop.pass_time()
    assert causes(shop.why()) == [("commit", guilty)]


def test_uncommitted_code_is_blamed_though_it_has_been_edited_again(evalpipe, shop):
    shop.start()
    shop.pass_time()
    for lost in ["none", "returns"]:
        evalpipe.write("search.py", f"LOST = '{lost}'\n")
        evalpipe("run")
    shop.repository.git("checkout", "search.py")
    found = evalpipe.json("why")
    [cause] = found["causes"]
    assert (cause["kind"], cause["type"], cause["files"]) == ("commit", "uncommitted", ["search.py"])
    assert found["untested"] == []


def test_an_edit_with_a_key_is_not_kept_and_its_loss_is_not_called_noise(evalpipe, shop):
    shop.start()
    key = "sk-proj-4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c"
    evalpipe.write("search.py", f"LOST = 'returns'\nAPI_KEY = '{key}'\n")
    evalpipe("run")
    shop.repository.git("checkout", "search.py")
    found = evalpipe.json("why", code=3)
    assert found["causes"] == [] and found["untested"][0]["parts"] == ["search.py"]
    assert not any(key.encode() in file.read_bytes() for file in evalpipe.folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("name", ["app.py", "search.py"])
def test_outside_git_a_named_file_is_put_back_and_an_imported_one_is_no_provider(evalpipe, shop, name):
    (evalpipe.folder / ".git").rename(evalpipe.folder / ".moved")
    shop.commit = lambda _, files: [evalpipe.write(*file) for file in files.items()]
    shop.start()
    shop.commit("", LOSES_RETURNS if name == "search.py" else {name: APP.replace("LOST in", "'returns' in")})
    found = shop.why(code=3 if name == "search.py" else 0)
    if name == "search.py":
        assert found["causes"] == [] and found["untested"][0]["parts"] == ["search.py"]
    else:
        assert causes(found) == [("commit", "uncommitted changes")]


def test_the_worse_of_two_variants_is_explained_from_another_folder(evalpipe, shop):
    other = '[variants.new]\nsteps = [{ python = "app.py:retrieve" }, { prompt = "new.txt" }]\n'
    shop.start(
        PIPELINE + other,
        {"new.txt": "Smile.\n" + PROMPT.replace("kind.", "kind.\nIgnore prices."), "a/b": ""},
    )
    [cause] = evalpipe.json("why", cwd=evalpipe.folder / "a")["causes"]
    assert (cause["name"], cause["lines"]) == ("new.txt", ["+Ignore prices."])


def test_old_versions_get_the_rows_files(evalpipe, shop):
    app = "from search import LOST\ndef read(doc): return 'no' if LOST in open(doc).read() else 'right'\n"
    pipeline = re.sub("steps = .*", 'python = "app.py:read"', PIPELINE)
    files = {f"{topic}.txt": topic for topic in TOPICS}
    files["rows.jsonl"] = [{**row, "doc": f"{row['topic']}.txt"} for row in ROWS]
    shop.start(pipeline.replace("[data]", '[data]\nfiles = ["doc"]'), {**files, "app.py": app})
    guilty = shop.commit("Speed up search", LOSES_RETURNS)
    shop.pass_time()
    assert causes(shop.why()) == [("commit", guilty)]


def test_a_commit_that_breaks_an_agent_s_tool_is_found_with_its_step(shop):
    def agent(request):
        last = request["messages"][-1]
        if last["role"] == "tool":
            return "wrong" if "lost" in last["content"] else "right"
        function = {"name": "retrieve", "arguments": json.dumps({"query": last["content"]})}
        message = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}
        return 200, {"choices": [{"finish_reason": "tool_calls", "message": message}]}

    shop.model.script = agent
    shop.start(re.sub("steps = .*", 'template = "{{query}}"\ntools = "app.py"', PIPELINE))
    guilty = shop.commit("Speed up search", LOSES_RETURNS)
    shop.pass_time()
    found = shop.why()
    assert causes(found) == [("commit", guilty)] and "a tool's result (retrieve)" in found["answer"]
    assert found["usage"]["requests"] == len(shop.model.requests) == 2 * found["calls"]


def test_a_rise_in_tokens_is_explained_too(evalpipe, shop):
    def counted(request):
        status, reply = shop.reply(request)
        return status, {
            **reply,
            "usage": {"prompt_tokens": len(str(request["messages"])), "completion_tokens": 1},
        }

    shop.model.script = counted
    shop.start()
    shop.pass_time()
    shop.commit("Say more", {"answer.txt": "Here is a long preamble.\n" + PROMPT})
    shop.pass_time()
    assert causes(shop.why("-m", "input_tokens")) == [("prompt", "answer.txt")]
    assert evalpipe.json("why")["finding"] == "no_drop"


def test_an_edit_that_only_reshuffles_answers_gets_no_share(shop):
    def reshuffled(request):
        text = request["messages"][0]["content"]
        is_wrong = int(re.search(r"Number (\d+)", text)[1]) // 20 == ("warm" in text) or "lost" in text
        return "wrong" if is_wrong else "right"

    shop.model.script = reshuffled
    shop.start()
    shop.commit("Be warmer", {"answer.txt": PROMPT.replace("kind", "warm")})
    assert shop.why()["finding"] == "no_drop"
    guilty = shop.commit("Speed up search", LOSES_RETURNS)
    assert causes(shop.why("--baseline", "latest~2")) == [("commit", guilty)]


@pytest.mark.parametrize("way", ["PYTHONPATH", "import hook"])
def test_an_old_commit_imports_its_own_package_and_reads_untracked_files(
    evalpipe, shop, way, tmp_path_factory
):
    source, site = evalpipe.folder / "src", tmp_path_factory.mktemp("site")
    # As `pip install -e` does with setuptools.
    hook = f"""import sys, types, importlib.machinery as m
find = lambda name, *_: m.PathFinder.find_spec(name, [{str(source)!r}]) if name == 'shop' else None
sys.meta_path.append(types.SimpleNamespace(find_spec=find))"""
    (site / "sitecustomize.py").write_text(hook)
    evalpipe.env["PYTHONPATH"] = str(source if way == "PYTHONPATH" else site)
    app = "open('ignored/index.txt', 'r+').write('used')\n" + APP.replace("search", "shop.search")
    files = {"app.py": app, "src/shop/__init__.py": "", "src/shop/search.py": FILES["search.py"]}
    shop.start(files={**files, "ignored/index.txt": ""})
    guilty = shop.commit("Speed up search", {"src/shop/search.py": LOSES_RETURNS["search.py"]})
    shop.pass_time()
    evalpipe("run")
    index = evalpipe.write("ignored/index.txt", "mine")
    assert causes(evalpipe.json("why")) == [("commit", guilty)] and index.read_text() == "mine"


def test_old_code_cannot_write_to_a_large_untracked_file(evalpipe, shop):
    app = "open('ignored/index.txt', 'r+').write('used')\n" + APP
    shop.start(files={"app.py": app, "ignored/index.txt": ""})
    guilty = shop.commit("Speed up search", LOSES_RETURNS)
    shop.pass_time()
    evalpipe("run")
    index = evalpipe.write("ignored/index.txt", "mine")
    os.truncate(index, 40 << 20)
    os.truncate(evalpipe.write("ignored-weights", ""), 3 << 30)
    found = evalpipe.json("why")
    assert causes(found) == [("commit", guilty)] and index.read_bytes()[:4] == b"mine"
    assert found["untested"] == [{"type": "too_large", "path": "ignored-weights"}]


def test_a_shallow_clone_says_what_it_lacks(evalpipe, shop):
    shop.start()
    shop.commit("Speed up search", LOSES_RETURNS)
    shop.repository.git("clone", "-q", "--depth=1", evalpipe.folder.as_uri(), "ignored")
    evalpipe("run", cwd=evalpipe.folder / "ignored")
    found = evalpipe.json("why", cwd=evalpipe.folder / "ignored", code=3)
    assert found["causes"] == [] and found["untested"][0]["type"] == "missing_commit"


def test_a_remote_application_cannot_be_rolled_back(shop):
    request = (
        f'url = "{shop.model.url}", body = {{ model = "m", messages = [{{ content = "{{{{query}}}}" }}] }}'
    )
    http = f'http = {{ {request}, response = "choices.0.message.content" }}'
    shop.start(re.sub("steps = .*", http, PIPELINE))
    shop.pass_time()
    shop.forgotten = "returns"
    found = shop.why(code=3)
    assert (found["causes"], found["untested"]) == ([], [{"type": "remote"}])
    assert "cannot be rolled back" in found["answer"] and "topic is returns" in found["answer"]


def test_recorded_responses_are_data(evalpipe):
    for wrong in ["nothing", "returns"]:
        evalpipe.write(
            "rows.jsonl", [{**row, "response": "no" if row["topic"] == wrong else "right"} for row in ROWS]
        )
        evalpipe("run", "rows.jsonl", "-m", "exact_match")
    found = evalpipe.json("why")
    assert causes(found) == [("data", "rows.jsonl")] and found["causes"][0]["type"] == "responses"


@pytest.mark.parametrize("budget", [["--max-calls", 30], ["--set", "max_requests=30"]])
def test_a_budget_stops_the_search_and_no_call_is_paid_for_twice(evalpipe, shop, budget):
    shop.start(JUDGED)
    shop.pass_time()
    guilty = shop.commit("Speed up search", LOSES_RETURNS)
    whole = shop.why()
    paid = len(shop.model.requests)
    shop.model.requests.clear()
    found = evalpipe.json("why", "--fresh", *budget, code=3)
    assert (found["finding"], found["causes"]) == ("unfinished", [])
    assert 30 in (found["calls"], len(shop.model.requests))
    found = evalpipe.json("why", "--resume")
    assert causes(found) == causes(whole) == [("commit", guilty)]
    assert len(shop.model.requests) == found["usage"]["requests"] == paid


def test_a_signal_or_an_outage_loses_nothing_and_blames_no_commit(evalpipe, shop):
    shop.start()
    shop.pass_time()
    guilty = shop.commit("Speed up search", LOSES_RETURNS)
    shop.why()
    paid, held = len(shop.model.requests), threading.Event()
    shop.model.requests.clear()
    shop.model.script = lambda request: (len(shop.model.requests) < 20 or held.wait()) and shop.reply(request)
    process = evalpipe.start("why", "--fresh")
    wait_until(lambda: len(shop.model.requests) >= 20)
    process.send_signal(signal.SIGINT)
    held.set()
    assert process.wait() == 130

    answered, shop.is_down = len(shop.model.requests), True
    found = evalpipe.json("why", code=3)
    assert [untested["type"] for untested in found["untested"]] == ["halted"]
    shop.is_down = False
    shop.model.requests.clear()
    assert causes(evalpipe.json("why")) == [("commit", guilty)]
    assert answered + len(shop.model.requests) == paid


def test_a_schedule_puts_the_answer_in_its_notice_and_pays_for_it_once(evalpipe, shop, webhook):
    shop.start(PIPELINE + GATE + "[schedule]\nwhy = true\n" + webhook.table)
    guilty = shop.commit("Speed up search", LOSES_RETURNS)
    [found] = evalpipe.json("run", "--scheduled", code=1)["why"]
    [notice] = webhook.bodies
    assert causes(found) == [("commit", guilty)]
    assert notice["why"] == found["answer"] and found["answer"] in notice["text"]
    assert "why" not in evalpipe.json("run", "--scheduled", code=1)


def test_the_answer_is_logged_with_its_run(evalpipe, shop, mlflow3):
    evalpipe.env["MLFLOW_TRACKING_URI"] = mlflow3.url
    shop.start(f'name = "{evalpipe.folder.name}"\n' + PIPELINE + "[tracking]\ntraces = 0\n")
    shop.commit("Speed up search", LOSES_RETURNS)
    found = shop.why()
    runs = {run.data.tags["evalpipe.id"]: run for run in mlflow3.runs(evalpipe.folder.name)}
    run = runs[found["run"]]
    assert len(runs) == 2 and run.data.tags["evalpipe.why"] == found["answer"]
    assert json.loads(mlflow3.artifact(run, "why.json")) == found
    assert b"explains 100%" in mlflow3.artifact(run, "report.html")


def test_a_judge_groups_the_failures_and_evalpipe_counts_them(evalpipe, shop):
    shop.start(files=LOSES_RETURNS)
    assert "no baseline" in evalpipe("why", code=2).stderr
    themes = evalpipe.json("why", "--themes")["themes"]
    assert (themes["read"], themes["of"]) == (16, 16)
    assert [(theme["name"], len(theme["rows"])) for theme in themes["themes"]] == [
        ("says wrong", 2),
        ("odd", 1),
    ]
    assert all(int(row[1:]) % 5 == 1 for theme in themes["themes"] for row in theme["rows"])
    assert "as a model reads them" in evalpipe("why", "--themes").stdout
    shop.model.script = lambda _: "I would rather not."
    shop.commit("Rename the model", {"pipeline.toml": shop.pipeline.replace("scripted", "other")})
    assert "named no theme" in evalpipe("why", "--themes", "--fresh", code=3).stdout
