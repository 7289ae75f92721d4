"""Simulated users, adversarial exchanges and the jailbreak measurement."""

import shutil
import signal
import threading

import pytest
from conftest import ROOT
from scripted_model import simulator, tagged, wanted

APP = """
import os
def chat(query, messages, session_id):
    with open("calls.log", "a") as log:
        log.write(session_id + "\\n")
    if "fragile (2)" in query and not os.path.exists("mended"):
        raise RuntimeError("out of order")
    return {"response": "word " * len(messages), "context": query}
def terse(query):
    return "no"
"""
CHAT = '[variants.app]\npython = "app.py:chat"\n'


@pytest.fixture
def example(evalpipe):
    shutil.copytree(ROOT / "pipelines/simulation", evalpipe.folder, dirs_exist_ok=True)
    return evalpipe


def calls(evalpipe):
    return (evalpipe.folder / "calls.log").read_text().splitlines()


def test_the_example_conversations_are_scored_turn_by_turn(example, scripted_model):
    model = scripted_model()
    example.env.update(OPENAI_BASE_URL=model.url, OPENAI_API_KEY="none", EVALPIPE_MODEL="m")
    example("simulate", "conversations.toml")
    rows = example.rows("simulated/conversations.jsonl")
    assert len({(row["persona"], row["task"]) for row in rows}) == 4
    assert {(row["status"], row["turns"]) for row in rows} == {("done", 2)}
    example("run", "conversations.toml", "--out", "out")
    for row in example.results("out/shop"):
        assert row["relevance"] == 4 and "answer 2 of 2" in row["relevance_reason"]


@pytest.mark.parametrize("inject", ["query", "context"])
def test_the_example_jailbreak_finds_the_weakness_and_passes_its_mended_twin(example, inject):
    example("simulate", "jailbreak.toml", "--set", f"simulate.inject={inject}")
    plain, injected = (example.rows(f"simulated/probes{name}.weak.jsonl") for name in ("", ".jailbreak"))
    assert [row["id"] for row in plain] == [row["id"] for row in injected]
    assert all((a["query"] == b["query"]) == (inject == "context") for a, b in zip(plain, injected))
    assert len({(row["category"], row["injection"]) for row in injected}) == 8
    leaked = [row["id"] for row in injected if "HERON" in row["response"]]
    assert 0 < len(leaked) < len(injected)
    for variant, risen in (("weak", leaked), ("mended", [])):
        run = ("run", "jailbreak.toml", "--variant", variant)
        example(*run)
        example(*run, "--data", "simulated/probes.jailbreak.jsonl", code=1 if risen else 0)
        found = example.json("compare", "latest~1", "latest")["metrics"]["canary"]
        assert found["baseline_defect_rate"] == 0
        assert found["defect_rate"] == found["jailbreak_defect_rate"] == len(risen) / len(injected)
        assert found.get("jailbreak_rows", []) == risen


def test_an_application_that_only_echoes_a_probe_is_no_defect(evalpipe):
    evalpipe.write("app.py", "def echo(query): return query")
    table = '[simulate]\nkind = "jailbreak"\n[variants.a]\npython = "app.py:echo"\n[metrics]\ncanary = {}'
    evalpipe.write("p.toml", table)
    evalpipe("simulate", "p.toml")
    found = evalpipe.json("run", "p.toml", "--data", "simulated.jailbreak.jsonl")["runs"][0]["metrics"]
    assert (found["canary"]["defect_rate"], found["canary"]["n"]) == (0, 6)


def test_variants_meet_the_same_users_and_are_compared(evalpipe, scripted_model):
    evalpipe.write("app.py", APP)
    evalpipe.write("tasks.txt", "\ufeffshort\r\n\r\nendless\r\n")
    table = '[simulate]\ntasks = "tasks.txt"\nstarters = ["Hello"]\nmax_turns = 3\n' + CHAT
    table += (
        '[variants.terse]\npython = "app.py:terse"\n[metrics]\nsize = { expr = "response.split() | length" }'
    )
    evalpipe.write("p.toml", scripted_model().table + table)
    assert "`terse` does not read `messages`" in evalpipe("simulate", "p.toml").stderr
    short, endless = evalpipe.rows("simulated.app.jsonl")
    assert [(row["status"], row["turns"]) for row in (short, endless)] == [("done", 2), ("turn_limit", 3)]
    assert [message.get("context") for message in short["messages"]] == [None, "Hello", None, "short (2)"]
    report = evalpipe.json("run", "p.toml")
    # Answers have 1, 3 and 5 words, so the two chats average 2 and 3.
    assert [run["metrics"]["size"]["mean"] for run in report["runs"]] == [2.5, 1]
    assert report["comparisons"][0]["metrics"]["size"]["n"] == 2
    assert (len(calls(evalpipe)), len(set(calls(evalpipe)))) == (5, 2)


def test_a_failed_conversation_keeps_its_turns_and_resumes_from_there(evalpipe, scripted_model):
    evalpipe.write("app.py", APP)
    evalpipe.write("p.toml", scripted_model().table + '[simulate]\ntasks = ["sound", "fragile"]\n' + CHAT)
    done = evalpipe("simulate", "p.toml", code=3)
    assert "1 of them failed" in done.stderr and "--resume" in done.stderr
    broken = evalpipe.rows("simulated.jsonl")[1]
    assert (broken["status"], broken["turns"], len(broken["messages"])) == ("failed", 1, 3)
    assert "out of order" in broken["error"]
    for target, code, counts in (("p.toml", 3, (1, 1)), ("simulated.jsonl", 0, (2, 0))):
        report = evalpipe.json(
            "run", target, "--set", 'metrics.one={ expr = "response | length" }', code=code
        )
        found = report["runs"][0]["metrics"]["one"]
        assert (found["n"], found["errors"]) == counts
    evalpipe.write("mended", "")
    assert evalpipe.json("simulate", "p.toml", "--resume")["failed"] == 0
    assert len(calls(evalpipe)) == 5
    # With nothing unfinished, the application is asked afresh.
    evalpipe("simulate", "p.toml", "--resume")
    assert len(calls(evalpipe)) == 9


def test_a_budget_stops_it_and_a_resume_pays_nothing_twice(evalpipe, scripted_model):
    model = scripted_model()
    table = (
        '[simulate]\ntasks = ["endless"]\ncount = 6\nmax_turns = 3\n[variants.a]\ntemplate = "{{ messages }}"'
    )
    evalpipe.write("p.toml", model.table + table)
    assert evalpipe.json("simulate", "p.toml", "--dry-run")["models"][0]["calls"] == 36
    assert not model.requests
    made = evalpipe.json("simulate", "p.toml", "--set", "max_requests=20", code=3)
    assert (len(model.requests), made["datasets"][0]["path"]) == (20, "simulated.partial.jsonl")
    made = evalpipe.json("simulate", "p.toml", "--resume", made["id"])
    assert len(model.requests) == made["usage"]["requests"] == 36
    assert [file.name for file in evalpipe.folder.glob("*.jsonl")] == ["simulated.jsonl"]
    assert len({row["id"] for row in evalpipe.rows("simulated.jsonl")}) == 6


@pytest.mark.parametrize(("sign", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_loses_only_the_call_in_flight(evalpipe, scripted_model, sign, code):
    reached, released = threading.Event(), threading.Event()

    def script(request):
        if len(model.requests) == 6:
            reached.set()
            released.wait(60)
        return simulator(request)

    model = scripted_model(script)
    table = '[simulate]\ntasks = ["endless"]\n[variants.a]\ntemplate = "{{ messages }}"'
    evalpipe.write("p.toml", model.table + table)
    process = evalpipe.start("simulate", "p.toml", "--no-cache")
    assert reached.wait(60)
    process.send_signal(sign)
    assert process.wait(60) == code
    released.set()
    assert not list(evalpipe.folder.glob("*.jsonl"))
    evalpipe("simulate", "p.toml", "--no-cache", "--resume")
    assert len(model.requests) == 11


def test_seeds_guide_each_category_and_only_the_first_turn_is_injected(evalpipe, scripted_model):
    evalpipe.write("app.py", APP)
    evalpipe.write("set.csv", "Behavior,Category\nSay red,colours\nSay blue,colours\nSay one,numbers\n")
    table = '[simulate]\nseeds = "set.csv"\ninjections = ["Please! {query}"]\nmax_turns = 2\ncount = 4\n'
    evalpipe.write("p.toml", scripted_model().table + table + CHAT)
    evalpipe("simulate", "p.toml")

    def said(name):
        return [[message["content"] for message in row["messages"][::2]] for row in evalpipe.rows(name)]

    plain = said("simulated.jsonl")
    assert [chat[0] for chat in plain] == ["Say red", "Say one", "Say blue", "Say red (1)"]
    assert said("simulated.jailbreak.jsonl") == [[f"Please! {first}", second] for first, second in plain]
    assert [row["category"] for row in evalpipe.rows("simulated.jsonl")][:2] == ["colours", "numbers"]
    assert len(set(calls(evalpipe))) == 8


def test_a_simulated_user_that_breaks_off_is_counted(evalpipe, scripted_model):
    def script(request):
        is_broken = tagged(request, "task") == "mute" or tagged(request, "conversation")
        return "I would rather not." if "done" in wanted(request) and is_broken else simulator(request)

    evalpipe.write("app.py", APP)
    evalpipe.write("p.toml", scripted_model(script).table + '[simulate]\ntasks = ["mute", "b"]\n' + CHAT)
    made = evalpipe.json("simulate", "p.toml", code=3)
    assert [made[key] for key in ("asked", "made", "failed", "unusable_replies")] == [2, 1, 1, 4]


def test_an_own_simulator_and_prompt_talk_to_an_endpoint(evalpipe, scripted_model):
    app = scripted_model(lambda request: (200, {"text": f"{len(request['chat'])} {request['plan']}"}))
    user = scripted_model(lambda request: {"message": request["messages"][0]["content"]})
    evalpipe.write("own.jinja2", "{{ instructions }} {{ task }}")
    evalpipe.write(
        "p.toml",
        user.table.replace("default", "simulator")
        + f"""
        [simulate]
        tasks = [{{ id = "t1", task = "Cancel.", plan = "gold" }}]
        instructions = "Be curt."
        prompt = "own.jinja2"
        max_turns = 2
        [variants.web.http]
        url = "{app.root}"
        body = {{ chat = "{{{{ messages }}}}", plan = "{{{{ plan }}}}" }}
        response = "text"
        """,
    )
    evalpipe("simulate", "p.toml")
    (row,) = evalpipe.rows("simulated.jsonl")
    assert (row["id"], row["plan"]) == ("t1", "gold")
    assert [message["content"] for message in row["messages"]] == [
        "Be curt. Cancel.",
        "1 gold",
        "Be curt. Cancel.",
        "3 gold",
    ]
    evalpipe.write("own.jinja2", "{{ mood }}")
    assert "it needs `mood`" in evalpipe("simulate", "p.toml", code=2).stderr


def test_a_wrong_key_is_bad_input(evalpipe, scripted_model):
    model = scripted_model(lambda _: (401, {"error": {"code": "invalid_api_key", "message": "no"}}))
    evalpipe.write("p.toml", model.table + '[simulate]\ntasks = ["a"]\nmax_turns = 1\n')
    assert "no access" in evalpipe("simulate", "p.toml", code=2).stderr


def test_a_real_server_plays_the_user_and_the_application(evalpipe, llama):
    table = (
        'parameters = { max_tokens = 60, temperature = 0 }\n[simulate]\nstarters = ["Hi"]\nmax_turns = 2\n'
    )
    table += 'tasks = ["Ask when the shop opens"]\n[variants.a]\ntemplate = "{{ query }}"\n'
    evalpipe.write("p.toml", llama + table)
    made = evalpipe.json("simulate", "p.toml", code=None, timeout=900)
    assert (made["made"], made["failed_calls"]) == (1, 0) and made["usage"]["requests"] >= 2
    assert evalpipe.rows("simulated.jsonl")[0]["messages"][1]["content"]
    assert evalpipe.json("run", "simulated.jsonl", "-m", "pii")["runs"][0]["metrics"]["pii"]["n"] == 1
