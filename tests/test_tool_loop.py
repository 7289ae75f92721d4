"""A prompt with `tools`, and the metrics of an agent's path."""

import contextlib
import resource
import sqlite3
import threading
import time

import pytest
from agent_model import completion, following
from scripted_model import simulator, tagged, wanted

TOOLS = """
import enum, os
from dataclasses import dataclass
from typing import Literal, Optional

API_KEY = os.environ.get("SHOP_API_KEY")
CART = []

class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"

@dataclass
class Item:
    name: str
    size: Size

def add(name: str, size: Size = Size.SMALL, note: Optional[Literal["gift"]] = None):
    \"\"\"Puts an item in the cart.

    Args:
        name: What it is called.
    \"\"\"
    with open("calls.log", "a") as log:
        log.write(name + "\\n")
    if name == "bomb":
        raise ValueError("not for sale")
    CART.append(Item(name, size))
    return len(CART)

async def total():
    return {"items": len(CART)}
"""


def project(evalpipe, model, variant='tools = "tools.py"', metrics="f1_score = {}", rows=None, top=""):
    evalpipe.write("tools.py", TOOLS)
    evalpipe.write("rows.jsonl", rows or [{"query": f"Buy {n}", "ground_truth": "1"} for n in range(3)])
    evalpipe.write(
        "pipeline.toml",
        f'{top}\n[data]\npath = "rows.jsonl"\n{model.table}'
        f'[variants.a]\ntemplate = "{{{{query}}}}"\n{variant}\n'
        f"[metrics]\n{metrics}\n",
    )


def means(report):
    return {name: metric["mean"] for name, metric in report["runs"][0]["metrics"].items()}


def test_each_try_has_fresh_state_and_errors_go_back_to_the_model(evalpipe, scripted_model):
    parallel = [("add", {"name": "cap", "size": "l"}), ("add", {"name": "bomb"}), ("add", {"name": "pen"})]
    model = scripted_model(following(parallel, [("total", {}), ("fly", {})]))
    metrics = """
    items = { expr = "state.CART | length" }
    failed = { expr = "steps | selectattr('error') | list | length" }
    tool_errors = { max = 1 }
    tool_schema = {}
    step_budget = { max = 3, of = "model_calls" }
    token_budget = { max = 35 }
    repeated_calls = {}
    forbidden_tools = { tools = ["fl*"] }"""
    project(evalpipe, model, metrics=metrics, top="repeats = 2")
    report = evalpipe.json("run", "--out", "out")
    scores = dict(items=2, failed=2, tool_errors=0, tool_schema=0, step_budget=1, token_budget=0)
    scores.update(repeated_calls=1, forbidden_tools=0)
    assert means(report).items() >= {**scores, "input_tokens": 30}.items()
    assert report["runs"][0]["usage"]["requests"] == 18
    row = evalpipe.results("out/a")[0]
    assert (
        row["response"]
        == '1 | Error: ValueError: not for sale | 2 | {"items":2} | Error: there is no tool `fly`'
    )
    assert row["state"]["CART"] == [{"name": "cap", "size": "l"}, {"name": "pen", "size": "s"}]
    assert [span["kind"] for span in row["spans"]] == [
        "model",
        *["tool"] * 3,
        "model",
        "tool",
        "tool",
        "model",
    ]
    assert model.requests[0]["body"]["tools"][0]["function"] == {
        "name": "add",
        "description": "Puts an item in the cart.",
        "parameters": {
            "type": "object",
            "properties": {
                "name": {"description": "What it is called.", "type": "string"},
                "size": {"type": "string", "enum": ["s", "l"]},
                "note": {"type": "string", "enum": ["gift"]},
            },
            "required": ["name"],
        },
    }
    assert means(evalpipe.json("run", "--responses", "latest")).items() >= scores.items()


def test_tools_without_state_run_at_once(evalpipe, scripted_model):
    model = scripted_model(
        following([("meet", {"other": "a", "me": "b"}), ("meet", {"other": "b", "me": "a"})])
    )
    project(
        evalpipe,
        model,
        'tools = "meet.py"\ntimeout = "30s"',
        rows=[{"query": "q", "ground_truth": "met met"}],
    )
    evalpipe.write(
        "meet.py",
        "import os, time\ndef meet(me, other):\n    open(me, 'w').close()\n"
        "    while not os.path.exists(other):\n        time.sleep(0.01)\n    return 'met'\n",
    )
    assert means(evalpipe.json("run"))["f1_score"] == 1


@pytest.mark.parametrize("tools", ["tools.py", "shop.py:Shop"])
def test_a_resume_after_a_kill_repeats_no_call_and_keeps_the_state(evalpipe, scripted_model, tools):
    script = following([("add", {"name": "cap"})], [("add", {"name": "pen"})])
    waiting, release = threading.Semaphore(0), threading.Event()

    def hanging(request):
        if len(request["messages"]) == 3 and not release.is_set():
            waiting.release()
            release.wait()
        return script(request)

    model = scripted_model(hanging)
    project(evalpipe, model, f'tools = "{tools}"', "right = { expr = \"response == '1 | 2'\" }")
    evalpipe.write(
        "shop.py",
        """import os, sqlite3
class Shop:
    def __init__(self):
        self.db = sqlite3.connect(":memory:", check_same_thread=False)
        self.db.execute("create table cart (name, key)")
    def add(self, name: str):
        open("calls.log", "a").write(name + "\\n")
        self.db.execute("insert into cart values (?, ?)", [name, os.environ["SHOP_API_KEY"]])
        return self.db.execute("select count(*) from cart").fetchone()[0]
""",
    )
    evalpipe.env["SHOP_API_KEY"] = "sk-planted-0123456789abcdef"
    process = evalpipe.start("run")
    assert all(waiting.acquire(timeout=60) for _ in range(3))
    wait_for_entries(evalpipe, 6)
    process.kill()
    process.communicate()
    release.set()
    assert not any(
        b"sk-planted" in file.read_bytes() for file in evalpipe.folder.glob(".evalpipe/runs/*/journal*")
    )
    assert means(evalpipe.json("run", "--resume"))["right"] == 1
    assert sorted((evalpipe.folder / "calls.log").read_text().split()) == ["cap"] * 3 + ["pen"] * 3
    assert sum(len(request["body"]["messages"]) == 1 for request in model.requests) == 3


def wait_for_entries(evalpipe, count):
    (journal,) = evalpipe.folder.glob(".evalpipe/runs/*/journal.db")
    with contextlib.closing(sqlite3.connect(journal)) as database:
        while database.execute("select count(*) from entries").fetchone()[0] < count:
            time.sleep(0.01)


def test_a_spent_step_limit_is_an_error_or_the_worst_score(evalpipe, scripted_model):
    model = scripted_model(lambda _: completion(calls=[("total", {})]))
    project(evalpipe, model, 'tools = "tools.py"\nmax_steps = 3')
    assert "had not answered after 3 steps" in evalpipe("run", "--out", "out", code=3).stdout.replace(
        "\n       ", " "
    )
    assert len(evalpipe.results("out/a")[0]["tool_calls"]) == 3
    report = evalpipe.json("run", "--set", "variants.a.on_error=fail")
    assert means(report)["f1_score"] == 0
    assert 3 * means(report)["input_tokens"] == report["runs"][0]["usage"]["input_tokens"] > 0


def test_a_full_disk_stops_loops_that_are_under_way(evalpipe, scripted_model):
    def fill_at_300_kb():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    model = scripted_model(lambda _: completion(calls=[("total", {})]))
    rows = [{"query": f"Buy {n}", "ground_truth": "1"} for n in range(200)]
    project(evalpipe, model, 'tools = "tools.py"\nmax_steps = 20', rows=rows)
    assert "cannot write" in evalpipe("run", code=70, preexec_fn=fill_at_300_kb).stderr
    assert len(model.requests) < 1000


@pytest.mark.parametrize("password", ["PLANTp\\w7777xyz", 'PLANTp"w7777xyz', "PLANTpé7777xyz"])
def test_a_password_in_a_tools_result_or_state_reaches_no_journal(evalpipe, scripted_model, password):
    model = scripted_model(lambda _: completion(calls=[("login", {})]))
    project(evalpipe, model, 'tools = "own.py"\nmax_steps = 3')
    login = "import os\nS = []\ndef login():\n    S.append(os.environ['DB_PASSWORD'])\n    return {'as': S}"
    evalpipe.write("own.py", login)
    evalpipe("run", "--set", "max_requests=5", env={"DB_PASSWORD": password}, code=3)
    journal = b"".join(file.read_bytes() for file in evalpipe.folder.glob(".evalpipe/runs/*/journal.db*"))
    assert b"DB_PASSWORD/" in journal and b"PLANT" not in journal


def test_canned_results_come_from_the_row_and_then_the_pipeline(evalpipe, scripted_model):
    model = scripted_model(following([("weather", {"city": "Oslo"})]))
    listed = [{"name": "weather", "arguments": {"city": city}, "result": city} for city in ("Rome", "Oslo")]
    rows = [
        {"query": "a"},
        {"query": "b", "tool_results": {"weather": "Snow"}},
        {"query": "c", "tool_results": listed},
    ]
    project(
        evalpipe,
        model,
        'tools.weather = { description = "Today", result = "Sun" }',
        "step_budget = { max = 3 }",
        rows,
    )
    evalpipe("run", "--out", "out")
    assert [row["response"] for row in evalpipe.results("out/a")] == ["Sun", "Snow", "Oslo"]


def test_a_regression_shows_the_step_at_which_it_parts(evalpipe, scripted_model):
    def script(request):
        name = "pen" if "Hurry" in request["messages"][0]["content"] else "cap"
        return following([("total", {})], [("add", {"name": name})])(request)

    other = '[variants.b]\ntemplate = "Hurry. {{query}}"\ntools = "tools.py"'
    project(
        evalpipe,
        scripted_model(script),
        f'tools = "tools.py"\n{other}',
        "cap = { expr = \"state.CART[0].name == 'cap'\" }",
    )
    example = evalpipe.json("run")["comparisons"][0]["regressed"][0]
    assert example["baseline"] == example["candidate"]
    assert (example["divergence"]["step"], example["divergence"]["candidate"]) == (
        3,
        'calls add({"name":"pen"})',
    )


def test_a_conversation_judge_sees_the_numbered_transcript_once(evalpipe, scripted_model):
    loop = following([("total", {})])

    def script(request):
        if not wanted(request):
            return loop(request)
        return {
            "reason": "Step 2: empty.",
            "score": '{"step":2,"role":"tool"' not in tagged(request, "conversation"),
        }

    model = scripted_model(script)
    project(evalpipe, model, metrics="goal_reached = {}\npolicy_kept = {}\nnothing_forgotten = {}")
    report = evalpipe.json("run")
    assert means(report).items() >= dict(goal_reached=0, policy_kept=0, nothing_forgotten=0).items()
    assert len(model.requests) == 3 * (2 + 3)


def test_a_simulated_conversation_keeps_its_state_from_turn_to_turn(evalpipe, scripted_model):
    loop = following([("add", {"name": "cap"})])
    model = scripted_model(lambda request: simulator(request) if wanted(request) else loop(request))
    metrics = 'items = { expr = "state.CART | length" }\nstep_budget = { max = 6 }\n'
    metrics += '[simulate]\ntasks = ["Buy", "Ask"]'
    project(evalpipe, model, 'tools = "tools.py"', metrics)
    (evalpipe.folder / "rows.jsonl").unlink()
    evalpipe("simulate")
    for row in evalpipe.rows("rows.jsonl"):
        assert [said["content"] for said in row["messages"] if said["role"] == "tool"] == ["1", "2"]
    assert means(evalpipe.json("run")) == {"items": 2, "step_budget": 1}
