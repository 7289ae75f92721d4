"""The same conversation gets the same scores, whichever vendor's shape it is in."""

import json
import random
import zlib

import pytest
from dialects import DIALECTS, replies, tools

WORDS = ["tide", "Oslo", "it's", '"7"', "naïve", "<b>", "{x}", "a\\b", "kim@example.com", "日本"]
METRICS = """
f1_score = {}
length = {}
pii = {}
tool_names = { expected = "calls" }
tool_arguments = { expected = "calls" }
relevance = {}
tool_call_accuracy = {}
task_adherence = {}
size = { expr = "messages | length" }
"""


def conversation(dice):
    def text():
        return " ".join(dice.choices(WORDS, k=dice.randint(1, 6)))

    def calls():
        count = dice.choice([0, 0, 1, 3])
        return [(dice.choice(["find", "book"]), {"q": text(), "n": [n]}, text()) for n in range(count)]

    return [(text(), calls(), text(), text()) for _ in range(dice.randint(1, 4))]


def test_random_conversations_score_alike_in_every_dialect(evalpipe, scripted_model):
    """The judge's score is a hash of its prompt, so any difference in what it is shown would tell."""
    judge = scripted_model(lambda request: {"score": zlib.crc32(json.dumps(request).encode()) % 5 + 1})
    dice, rows = random.Random(18), []
    for number in range(25):
        exchanges = conversation(dice)
        calls = [{"name": c[0], "arguments": c[1]} for exchange in exchanges for c in exchange[1]]
        shared = {"number": number, "calls": calls, "ground_truth": exchanges[-1][3]}
        rows += [
            {"id": f"{number} {name}", "messages": write(exchanges), **shared}
            for name, write in DIALECTS.items()
        ]
    evalpipe.write("rows.jsonl", rows)
    evalpipe.write("p.toml", f'data.path = "rows.jsonl"\n{judge.table}[metrics]{METRICS}')
    evalpipe("run", "p.toml", "--out", "out")

    first = {}
    for row in evalpipe.results():
        scores = {name: row[name] for name in [line.split()[0] for line in METRICS.strip().split("\n")]}
        assert first.setdefault(row["number"], scores) == scores, row["id"]
        assert (scores["tool_names"], scores["tool_arguments"]) == (1, 1 if row["calls"] else None)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_providers_whole_reply_is_scored_by_its_answer(evalpipe, as_text):
    rows = [
        {"id": number, "response": json.dumps(reply) if as_text else reply, "ground_truth": "Lisbon"}
        for number, reply in enumerate(replies("Lisbon"))
    ]
    evalpipe.write("rows.jsonl", rows)
    evalpipe("run", "rows.jsonl", "-m", "exact_match", "-m", "length", "--out", "out")
    assert [(row["exact_match"], row["length"]) for row in evalpipe.results()] == [(1, 6)] * len(rows)


def test_a_function_may_return_a_providers_whole_reply(evalpipe):
    rows = [{"id": n, "reply": reply, "ground_truth": "Lisbon"} for n, reply in enumerate(replies("Lisbon"))]
    evalpipe.write("rows.jsonl", rows)
    evalpipe.write("app.py", "def answer(reply):\n    return reply\n")
    evalpipe.write(
        "p.toml", 'data.path = "rows.jsonl"\nvariants.app.python = "app.py:answer"\nmetrics.length = {}'
    )
    evalpipe("run", "p.toml", "--out", "out")
    results = evalpipe.results("out/app")
    assert [row["response"] for row in results] == ["Lisbon"] * len(rows)
    assert results[3]["reasoning"] == "Let me see."


def test_tool_definitions_are_read_in_every_shape(evalpipe):
    schema = {"type": "object", "properties": {"seats": {"type": "integer"}}, "required": ["seats"]}
    rows = [
        {"tool_calls": [{"name": "book", "args": {"seats": seats}}], "tool_definitions": definitions}
        for definitions in tools("book", schema)
        for seats in (4, "four")
    ]
    evalpipe.write("rows.jsonl", [{"id": number, **row} for number, row in enumerate(rows)])
    evalpipe("run", "rows.jsonl", "-m", "tool_schema", "--out", "out")
    assert [row["tool_schema"] for row in evalpipe.results()] == [1, 0] * (len(rows) // 2)


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "hologram"}]}]}, "`hologram`"),
        ({"messages": [{"role": "user", "content": "Q"}, {"role": "critic", "content": "A"}]}, "`critic`"),
        ({"response": [{"type": "text", "text": "A"}, {"type": "scent", "text": "B"}]}, "`scent`"),
        ({"response": {"status_code": 429, "body": {"error": {"message": "Slow down"}}}}, "Slow down"),
        (
            {"response": {"role": "assistant", "content": "", "tool_calls": [{"name": "f", "with": 1}]}},
            "`with`",
        ),
        ({"response": {"result": {"score": 0.9, "text": "A"}}}, "response.result.text"),
    ],
)
def test_what_is_not_understood_is_a_row_error_that_names_it(evalpipe, row, named):
    evalpipe.write("rows.jsonl", [{"id": 1, "response": "Fine"}, {"id": 2, **row}])
    evalpipe("run", "rows.jsonl", "-m", "length", "--out", "out", code=3)
    fine, broken = evalpipe.results()
    assert (fine["length"], broken["length"]) == (4, None)
    assert named in broken["length_error"]


@pytest.mark.parametrize(
    "line",
    [
        {"key": "1", "error": {"code": 400, "message": "bad request"}},
        {"status": "bad request", "request": {"contents": []}, "response": {}},
        {"recordId": "1", "modelInput": {}, "error": {"errorCode": 400, "errorMessage": "bad request"}},
    ],
)
def test_a_failed_line_of_a_batch_is_no_answer(evalpipe, line):
    evalpipe.write("rows.jsonl", [{"response": json.dumps(line)}])
    evalpipe("run", "rows.jsonl", "-m", "length", "--out", "out", code=3)
    assert "bad request" in evalpipe.results()[0]["length_error"]


def test_an_object_that_only_resembles_a_block_is_compared_whole(evalpipe):
    field = {"type": "text", "text": "42", "required": True}
    rows = [{"response": {**field, "required": required}, "reference": field} for required in (True, False)]
    evalpipe.write("rows.jsonl", rows)
    evalpipe("run", "rows.jsonl", "-m", "json_equal", "--out", "out")
    assert [row["json_equal"] for row in evalpipe.results()] == [1, 0]
