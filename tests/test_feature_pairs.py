"""Every pair of features gives the true scores, or is refused before any paid call."""

import itertools
import json
import random
import re
import sys

import pytest
from conftest import NODE
from vendor_replies import Say

ROWS = 12
# Each variant is wrong on every so many rows.
WRONG_EVERY = {"a": 4, "b": 3}
FACTORS = {
    "variant": ["prompt", "python", "node", "command", "steps", "column"],
    "metric": ["built-in", "expression", "function", "judge", "checks"],
    "tries": [1, 2],
    "input": ["text", "chat", "file"],
    "way": ["plain", "reuse", "race", "early stop", "shards", "resume", "scheduled"],
    "batch": [False, True],
    "tracking": [False, True],
}
APP = """import json, sys

def answer(query, every):
    with open("calls.log", "a") as log:
        log.write("call\\n")
    return "RIGHT" if int(query[1:]) % every else "WRONG"

def retrieve(query):
    return "A passage"

def is_right(response):
    return response == "RIGHT"

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        result = answer(request["row"]["query"], int(sys.argv[1]))
        print(json.dumps({"id": request["id"], "result": result}), flush=True)
"""
SCRIPT = "export const answer = ({ query, every }) => (query.slice(1) % every ? 'RIGHT' : 'WRONG');\n"
PROMPT = 'template = "Every EVERY: {{query}}"'
VARIANTS = {
    "prompt": PROMPT,
    "python": 'python = "app.py:answer"\nargs = { every = EVERY }',
    "node": 'node = "app.mjs:answer"\nargs = { every = EVERY }',
    "command": f'command = ["{sys.executable}", "app.py", "EVERY"]',
    "steps": f'steps = [{{ python = "app.py:retrieve", output = "context" }}, {{ {PROMPT} }}]',
    "column": 'column = "every_EVERY"',
}
METRICS = {
    "built-in": 'type = "exact_match"',
    "expression": "expr = \"response == 'RIGHT'\", scale = [0, 1]",
    "function": 'python = "app.py:is_right", scale = [0, 1]',
    "judge": 'template = "Rate {{query}} {{response}}", scale = [0, 1]',
    "checks": 'type = "checks"',
}
# The pairs that cannot work, with a word of their refusal.
REFUSED = [({"variant": "column", "tries": 2}, "repeats"), ({"way": "race", "batch": True}, "batch")]


def pairs_of(case):
    return set(itertools.combinations(case.items(), 2))


def refusal(case):
    return next((word for pair, word in REFUSED if pair.items() <= case.items()), None)


def covering_cases():
    """Seeded cases that hold every pair. A refused case covers only the pair that refuses it."""
    cases = [dict(zip(FACTORS, values)) for values in itertools.product(*FACTORS.values())]
    random.Random(1).shuffle(cases)
    working = [(case, pairs_of(case)) for case in cases if not refusal(case)]
    chosen, left = [], set().union(*(pairs for _, pairs in working))
    while left:
        case, pairs = max(working, key=lambda candidate: len(candidate[1] & left))
        chosen.append(case)
        left -= pairs
    plainest = {factor: values[0] for factor, values in FACTORS.items()}
    return chosen + [{**plainest, **pair} for pair, _ in REFUSED]


def answer(number, every):
    return "RIGHT" if number % every else "WRONG"


def model(call):
    text = call.raw.decode()
    if "Rate " in text:
        return Say(str(int("RIGHT" in text)))
    every, number = re.search(r"Every (\d): #(\d+)", text).groups()
    return Say(answer(int(number), int(every)))


def write_project(evalpipe, case, vendor):
    def row(number):
        asked = {"query": f"#{number}"}
        if case["input"] == "chat":
            asked = {"messages": [{"role": "user", "content": f"#{number}"}]}
        elif case["input"] == "file":
            asked["scan"] = "scan.pdf"
        recorded = {f"every_{every}": answer(number, every) for every in WRONG_EVERY.values()}
        return (
            {"id": str(number), "ground_truth": "RIGHT", "checks": [{"contains": "RIGHT"}]} | asked | recorded
        )

    evalpipe.write("rows.jsonl", [row(number) for number in range(ROWS)])
    evalpipe.write("scan.pdf", "%PDF-1.4\n")
    evalpipe.write("app.py", APP)
    evalpipe.write("app.mjs", SCRIPT)
    repeats = "repeats = 2" if case["tries"] == 2 else ""
    tables = [
        f'name = "{evalpipe.folder.name}"\n[data]\npath = "rows.jsonl"',
        'files = ["scan"]' if case["input"] == "file" else "",
        vendor.table("gpt-4o-mini", more=f"batch = {json.dumps(case['batch'])}"),
        f"[metrics]\nok = {{ {METRICS[case['metric']]} }}",
    ]
    for name, every in WRONG_EVERY.items():
        tables += [f"[variants.{name}]", VARIANTS[case["variant"]].replace("EVERY", str(every)), repeats]
    evalpipe.write("pipeline.toml", "\n".join(tables) + "\n")


def run(evalpipe, way, vendor):
    def paid():
        log = evalpipe.folder / "calls.log"
        return len(vendor.calls), log.exists() and log.read_text()

    if way == "shards":
        for index in (1, 2):
            evalpipe("run", "--shard", f"{index}/2", "--out", f"shard{index}")
        return evalpipe.json("merge", "shard1", "shard2")
    if way == "reuse":
        evalpipe("run")
        before, report = paid(), evalpipe.json("run", "--reuse")
        assert paid() == before
        return report
    if way == "resume":
        stopped = evalpipe("run", "--set", "max_requests=5", code=None).returncode
        assert stopped in (0, 3)
        return evalpipe.json("run", "--resume") if stopped else evalpipe.json("run")
    options = {"race": ["--race", "ok"], "early stop": ["--early-stop"], "scheduled": ["--scheduled"]}
    return evalpipe.json("run", *options.get(way, []))


@pytest.mark.parametrize("case", covering_cases(), ids=lambda case: "-".join(map(str, case.values())))
def test_features_that_meet_give_the_true_scores(evalpipe, vendor, request, case):
    if case["variant"] == "node":
        evalpipe.env["EVALPIPE_NODE"] = NODE or pytest.skip("there is no Node")
    if case["tracking"]:
        evalpipe.env["MLFLOW_TRACKING_URI"] = request.getfixturevalue("mlflow3").url
    vendor.script = model
    write_project(evalpipe, case, vendor)
    if word := refusal(case):
        options = ["--race", "ok"] if case["way"] == "race" else []
        assert word in evalpipe("run", *options, code=2).stderr and not vendor.calls
        return
    for made, every in zip(run(evalpipe, case["way"], vendor)["runs"], WRONG_EVERY.values(), strict=True):
        (results,) = evalpipe.exported(made["id"]).rglob("eval_results.jsonl")
        rows = evalpipe.rows(results)
        assert [float(row["ok"]) for row in rows] == [float(bool(n % every)) for n in range(ROWS)]
        assert made["metrics"]["ok"]["mean"] == pytest.approx(1 - 1 / every)
        assert ("tracking" in made and bool(made["tracking"])) == case["tracking"]
