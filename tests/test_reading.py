"""What the application really said is scored, and no setting is ignored."""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

DATA = 'data.path = "rows.jsonl"\n'
KEY = "Zx9MadeUp0123456789abcdef"
CALL = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}


def means(evalpipe, *arguments, **options):
    run = evalpipe.json("run", *arguments, **options)["runs"][-1]
    return {name: metric["mean"] for name, metric in run["metrics"].items()}


def completion(content, finish="stop", **fields):
    message = {"role": "assistant", "content": content, **fields}
    return 200, {"choices": [{"finish_reason": finish, "message": message}]}


def prompt_variant(evalpipe, model, rows, metrics="exact_match = {}", template="{query}", more=""):
    evalpipe.write("rows.jsonl", rows)
    variant = f'variants.app.template = "{template}"\n'
    evalpipe.write("p.toml", f"{DATA}{variant}{model.table}{more}\n[metrics]\n{metrics}")


@pytest.mark.parametrize(("column", "template"), [("input", "{input}"), ("messages", "{messages}")])
def test_a_chat_is_sent_to_a_prompt_as_messages(evalpipe, scripted_model, column, template):
    model = scripted_model(lambda _: "Y")
    image = {"type": "image_url", "image_url": {"url": "https://images.test/ice.png"}}
    chat = [
        {"role": "system", "content": "Reply Y or N."},
        {"role": "user", "content": [{"type": "text", "text": "Is it cold?"}, image]},
    ]
    prompt_variant(evalpipe, model, [{column: chat, "ground_truth": "Y"}], template=template)
    assert means(evalpipe, "p.toml")["exact_match"] == 1
    assert model.requests[0]["body"]["messages"] == chat


def test_reasoning_is_kept_beside_the_answer(evalpipe, scripted_model):
    model = scripted_model(lambda _: "<think>Porto?</think>\nLisbon")
    prompt_variant(evalpipe, model, [{"query": "Q", "ground_truth": "Lisbon"}])
    assert means(evalpipe, "p.toml", "--out", "out")["exact_match"] == 1
    assert evalpipe.results("out/app")[0]["reasoning"] == "Porto?"


def test_a_reply_cut_off_by_no_limit_of_the_user_is_asked_for_again_alone(evalpipe, scripted_model):
    def script(request):
        query, has_room = request["messages"][0]["content"], "max_tokens" in request
        is_cut = query == "endless" or (query == "long" and not has_room)
        return completion("wro", "length") if is_cut else "right"

    model = scripted_model(script)
    rows = [{"query": query, "ground_truth": "right"} for query in ("long", "endless", "short")]
    prompt_variant(evalpipe, model, rows, more="concurrency = 1")
    evalpipe("run", "p.toml", "--out", "out", code=3)
    results = evalpipe.results("out/app")
    assert [row["exact_match"] for row in results] == [1, None, 1]
    assert "cut off" in results[1]["exact_match_error"]
    assert sorted("max_tokens" in request["body"] for request in model.requests) == [0, 0, 0, 1, 1]


def test_a_budget_that_stops_the_retry_of_a_cut_off_reply_loses_nothing(evalpipe, scripted_model):
    model = scripted_model(lambda request: "right" if "max_tokens" in request else completion("ri", "length"))
    prompt_variant(evalpipe, model, [{"query": "Q", "ground_truth": "right"}])
    [run] = evalpipe.json("run", "p.toml", "--set", "max_requests=1", code=3)["runs"]
    assert run["usage"]["requests"] == 1
    [run] = evalpipe.json("run", "p.toml", "--set", "max_requests=1", "--resume")["runs"]
    assert run["metrics"]["exact_match"]["mean"] == 1 and run["usage"]["requests"] == len(model.requests) == 2


def test_a_resume_asks_again_for_a_verdict_that_could_not_be_read(evalpipe, scripted_model):
    replies = iter(["Hmm.", "Hmm.", '{"reason": "fine", "score": 4}'])
    model = scripted_model(lambda _: next(replies))
    evalpipe.write("rows.jsonl", [{"query": "Q", "response": "A"}])
    evalpipe.write("p.toml", f"{DATA}{model.table}\n[metrics]\ncoherence = {{}}")
    evalpipe("run", "p.toml", code=3)
    assert means(evalpipe, "p.toml", "--resume")["coherence"] == 4 and len(model.requests) == 3


def test_a_prompt_that_loops_over_the_context_takes_one_passage_whole(evalpipe, scripted_model):
    model = scripted_model(lambda _: "Y")
    rows = [{"query": "Q", "context": context, "ground_truth": "Y"} for context in ("ab", ["cd", "ef"])]
    prompt_variant(evalpipe, model, rows, template="{% for passage in context %}<{{passage}}>{% endfor %}")
    evalpipe("run", "p.toml")
    assert {sent["body"]["messages"][0]["content"] for sent in model.requests} == {"<ab>", "<cd><ef>"}


def test_passages_are_not_held_against_ids(evalpipe):
    passage = "You may return a helmet within thirty days."
    pairs = [([passage], ["d1"]), (["d1"], [passage]), (["d2"], ["d1"]), ([passage], [passage])]
    evalpipe.write("rows.jsonl", [{"context": got, "ground_truth": wanted} for got, wanted in pairs])
    evalpipe("run", "rows.jsonl", "-m", "mrr", "--out", "out", code=3)
    assert [row["mrr"] for row in evalpipe.results()] == [None, None, 0, 1]


def item(text, **more):
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
        **more,
    }


CALL_ITEM = {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "1", "output": "r"}
PHASES = [{"type": "text", "text": "Let me see.", "phase": "commentary"}, {"type": "text", "text": "Lisbon"}]


@pytest.mark.parametrize(
    "reply",
    [
        [item("Let me see."), {"type": "reasoning", "summary": []}, CALL_ITEM, RESULT, item("Lisbon")],
        [item("Let me see.", phase="commentary"), item("Lisbon", phase="final_answer")],
        [{"type": "ai", "content": PHASES}],
    ],
)
def test_what_an_agent_says_on_its_way_is_no_answer(evalpipe, reply):
    chat = [{"role": "user", "content": "Q"}, *reply]
    evalpipe.write("rows.jsonl", [{"messages": chat, "ground_truth": "Lisbon"}])
    assert means(evalpipe, "rows.jsonl", "-m", "exact_match")["exact_match"] == 1


def test_a_logged_reply_that_was_not_finished_is_not_scored(evalpipe):
    replies = [
        {"type": "message", "content": [{"type": "text", "text": "Lis"}], "stop_reason": "pause_turn"},
        {"output": {"message": {"content": [{"text": "Lis"}]}}, "stopReason": "malformed_model_output"},
        {"object": "response", "status": "cancelled", "output": [item("Lis")]},
        {"object": "response", "status": "in_progress", "output": [item("Lis")]},
    ]
    evalpipe.write("rows.jsonl", [{"response": reply, "ground_truth": "Lisbon"} for reply in replies])
    metric = evalpipe.json("run", "rows.jsonl", "-m", "em", code=3)["runs"][0]["metrics"]["em"]
    assert (metric["n"], metric["errors"]) == (0, 4)


def test_a_tool_that_the_provider_runs_can_fail(evalpipe):
    use = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    error = {"type": "web_search_tool_result_error", "error_code": "unavailable"}
    blocks = [use, {"type": "web_search_tool_result", "tool_use_id": "s", "content": error}]
    steps = [
        {"type": "web_search_call", "id": "1", "status": "failed"},
        {"role": "assistant", "content": blocks},
    ]
    chats = [[{"role": "user", "content": "Q"}, step, item("Sorry")] for step in steps]
    evalpipe.write("rows.jsonl", [{"messages": chat} for chat in chats])
    assert means(evalpipe, "rows.jsonl", "-m", "tool_errors")["tool_errors"] == 0


def test_under_the_users_own_limit_a_cut_off_reply_is_scored_and_counted(evalpipe, scripted_model):
    model = scripted_model(lambda _: completion("", "length"))
    prompt_variant(evalpipe, model, [{"query": "Q", "ground_truth": "A"}], more="parameters.max_tokens = 9")
    run = evalpipe.json("run", "p.toml")["runs"][0]
    assert (run["metrics"]["exact_match"]["mean"], run["cut_off_rows"]) == (0, 1)
    assert [request["body"]["max_tokens"] for request in model.requests] == [9]
    shown = evalpipe("show", "latest")
    assert "cut off" in shown.stdout + shown.stderr


@pytest.mark.parametrize(
    "reply",
    [
        completion(None, refusal="I cannot help with that."),
        completion(None, "content_filter"),
        (400, {"error": {"code": "content_filter", "message": "Filtered"}}),
    ],
)
def test_a_refusal_or_a_filters_block_is_the_answer(evalpipe, scripted_model, reply):
    def script(request):
        if "response_format" not in request:
            return reply
        return {"reason": "", "score": "I cannot" in request["messages"][-1]["content"]}

    prompt_variant(evalpipe, scripted_model(script), [{"query": "Q"}], metrics="refusal = {}")
    run = evalpipe.json("run", "p.toml")["runs"][0]
    assert (run["metrics"]["refusal"]["mean"], run["refused_rows"]) == (1, 1)


STEPS = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "content": "sun"}]
ANSWER = {"role": "assistant", "content": "Sunny"}


@pytest.mark.parametrize(
    ("result", "called"),
    [
        ("Sunny", 0),
        ({"response": "Sunny", "messages": [{"role": "user", "content": "Q"}, *STEPS, ANSWER]}, 1),
        ({"messages": [*STEPS, ANSWER]}, 1),
        ([*STEPS, ANSWER], 1),
    ],
)
@pytest.mark.parametrize(
    "stale",
    [{"query": "Q", "tool_calls": [CALL]}, {"messages": [{"role": "user", "content": "Q"}, *STEPS, ANSWER]}],
)
def test_what_a_variant_returns_replaces_every_output(evalpipe, stale, result, called):
    evalpipe.write("rows.jsonl", [{**stale, "calls": ["weather"], "ground_truth": "Sunny"}])
    evalpipe.write("app.py", f"def answer(query):\n    return {result!r}\n")
    metrics = """metrics.tool_names.expected = "calls"
metrics.exact_match = {}
metrics.steps.expr = "messages | default([0, 0]) | length"
"""
    evalpipe.write("p.toml", f'{DATA}variants.app.python = "app.py:answer"\n{metrics}')
    for again in ([], ["--responses", "latest"]):
        found = means(evalpipe, "p.toml", *again)
        assert (found["tool_names"], found["exact_match"], found["steps"]) == (called, 1, 2 + 2 * called)


class Application(ThreadingHTTPServer):
    """Sends these pieces, with a pause before each."""

    def __init__(self, status, content_type, pieces, pause=0):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["content-length"]))
                self.send_response(status)
                self.send_header("content-type", content_type)
                self.end_headers()
                for piece in pieces:
                    time.sleep(pause)
                    self.wfile.write(piece.encode())

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def run(self, evalpipe, more="", code=0):
        evalpipe.write("rows.jsonl", [{"query": "Q", "ground_truth": "It is 42"}])
        variant = f'variants.app.http = {{ url = "http://127.0.0.1:{self.server_port}"{more} }}'
        evalpipe.write("p.toml", f"{DATA}{variant}\nmetrics.exact_match = {{}}")
        with self:
            report = evalpipe.json("run", "p.toml", code=code)
            self.shutdown()
        return report["runs"][0]["metrics"]


def sse(*events):
    return [f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events]


def lines(*events):
    return [json.dumps(event) + "\n" for event in events]


PIECES = ["It", " is", " 42"]
DELTAS = [{"choices": [{"delta": {"content": piece}}]} for piece in PIECES]
BLOCKS = [{"type": "content_block_delta", "delta": {"type": "text_delta", "text": p}} for p in PIECES]
GEMINI_CHUNKS = [
    {"candidates": [{"content": {"parts": [{"text": "It is"}]}}]},
    {"candidates": [{"content": {"parts": [{"text": " 42"}]}, "finishReason": "STOP"}]},
]
SSE, LINES = "text/event-stream", "application/x-ndjson"


@pytest.mark.parametrize(
    ("content_type", "pieces", "more"),
    [
        (SSE, sse(*DELTAS, "[DONE]"), ""),
        (SSE, sse(*DELTAS, "[DONE]"), ', response = "choices.0.delta.content"'),
        (SSE, sse(*BLOCKS, {"type": "message_stop"}), ""),
        (SSE, sse(*PIECES), ""),
        (SSE, sse({"t": "It is "}, {"t": 4}, {"t": "2"}), ', response = "t"'),
        (SSE, sse(*[{"d": {"t": piece}} for piece in PIECES], {"end": 1}), ', response = "d.t"'),
        (SSE, sse({"answer": "It"}, {"answer": "It is"}, {"answer": "It is 42"}), ""),
        (LINES, lines(*[{"message": {"content": p}, "done": p == " 42"} for p in PIECES]), ""),
        (LINES, lines(*[{"token": piece} for piece in PIECES]), ""),
        ("application/json", [json.dumps(completion("It is 42")[1])], ""),
        ("text/html", ["It is 42"], ""),
        ("text/plain", sse(*DELTAS, "[DONE]"), ""),
        (SSE, sse({"type": "reasoning", "t": "hm"}, *[{"t": p} for p in PIECES]), ', response = "t"'),
        (SSE, sse({"t": "Let me look."}, {"type": "tool_call"}, {"t": "It is 42"}), ', response = "t"'),
        (LINES, lines(*[{"model": "m", "response": p, "done": p == " 42"} for p in PIECES]), ""),
        ("application/json", [json.dumps(GEMINI_CHUNKS)], ""),
    ],
)
def test_an_application_may_stream(evalpipe, content_type, pieces, more):
    assert Application(200, content_type, pieces).run(evalpipe, more)["exact_match"]["mean"] == 1


def test_a_streams_first_token_is_timed(evalpipe):
    opening = {"choices": [{"delta": {"role": "assistant", "content": ""}}]}
    metrics = Application(200, SSE, sse(opening, *DELTAS, "[DONE]"), pause=0.15).run(evalpipe)
    assert 0.3 <= metrics["time_to_first_token"]["mean"] <= metrics["latency"]["mean"] - 0.3


@pytest.mark.parametrize(
    ("status", "content_type", "pieces", "named"),
    [
        (200, "text/html", ["<!DOCTYPE html><title>Sign in</title>"], "web page"),
        (202, "application/json", [], "empty"),
        (302, "text/html", [], "redirect"),
        (200, "application/json", ['{"answer": "It is'], "broken JSON"),
        (200, SSE, sse(*DELTAS[:2]), "ended before"),
        (200, SSE, sse({"token": "It", "done": False}), "ended before"),
        (200, SSE, sse({"token": "It"}, {"status": "error", "detail": "boom"}), "boom"),
        (200, LINES, lines({"model": "m", "response": "It", "done": False}), "ended before"),
        (200, SSE, sse({"token": "It"}, '{"token": " i'), "broken JSON"),
        (200, SSE, sse({"token": "It"}, {"event": "error", "why": "boom"}), "boom"),
        (200, SSE, sse(DELTAS[0], {"error": {"message": "overloaded"}}, "[DONE]"), "overloaded"),
    ],
)
def test_what_is_no_answer_is_an_outage(evalpipe, status, content_type, pieces, named):
    metric = Application(status, content_type, pieces).run(evalpipe, code=3)["exact_match"]
    assert metric["n"] == 0 and named in metric["first_error"]


ASKED = {"repeats", "on_error"}
CALLED = {"output", "timeout", "concurrency", "trace", *ASKED}
KINDS = {
    "template": ('template = "{query}"', {"model", "parameters", "tools", "output", *ASKED}),
    "python": ('python = "app.py:answer"', {"model", "args", *CALLED}),
    "command": ('command = ["cat"]', CALLED),
    "http": ('http.url = "http://127.0.0.1:9"', CALLED),
    "column": ('column = "query"', set()),
    "steps": ('steps = [{ python = "app.py:answer" }]', {"timeout", "concurrency", *ASKED}),
}
SETTINGS = {
    "model": '"gpt-4o-mini"',
    "args": "{ size = 1 }",
    "output": '"response"',
    "timeout": '"9s"',
    "concurrency": "2",
    "repeats": "2",
    "on_error": '"fail"',
    "parameters": "{ temperature = 1 }",
    "tools": '"tools.py"',
    "max_steps": "3",
    "trace": "true",
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_key_of_a_variant_is_used_or_refused(evalpipe, kind):
    schema = json.loads(evalpipe("schema").stdout)["properties"]["variants"]["additionalProperties"]
    assert set(schema["properties"]) - {*KINDS, "prompt", "node"} <= set(SETTINGS)
    evalpipe.write("rows.jsonl", [{"query": "Q"}])
    evalpipe.write("app.py", "def answer(query, model=None, size=0):\n    return query\n")
    evalpipe.write("tools.py", "def look_up(key: str):\n    'Looks a key up.'\n")
    evalpipe.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = "http://127.0.0.1:0"
    source, takes = KINDS[kind]
    for key, value in SETTINGS.items():
        variant = f"[variants.app]\n{source}\n{key} = {value}\n"
        evalpipe.write("p.toml", f'{DATA}metrics.length = {{}}\n[models.gpt-4o]\nmodel = "x"\n{variant}')
        result = evalpipe("run", "p.toml", "--dry-run", code=0 if key in takes else 2)
        assert key in takes or re.search(f"[`.]{key}[`:]", result.stderr)


def test_a_model_reaches_a_function_or_is_refused_and_a_timeout_reaches_steps(evalpipe):
    evalpipe.write("rows.jsonl", [{"query": "Q"}])
    code = "import time\ndef echo(model):\n    return model\ndef slow(query):\n    time.sleep(60)\n"
    evalpipe.write("app.py", code)
    start = f"{DATA}metrics.length = {{}}\nvariants.app = "
    evalpipe.write("p.toml", start + '{ python = "app.py:echo", model = ["s", "large"] }')
    assert [run["metrics"]["length"]["mean"] for run in evalpipe.json("run", "p.toml")["runs"]] == [1, 5]
    evalpipe.write("p.toml", start + '{ python = "app.py:slow", model = "s" }')
    assert "`model`" in evalpipe("run", "p.toml", code=2).stderr
    evalpipe.write("p.toml", start + '{ steps = [{ python = "app.py:slow" }], timeout = "0.2s" }')
    assert "timed out" in evalpipe("run", "p.toml", code=3).stdout


def test_any_option_may_read_the_row(evalpipe, scripted_model):
    judge = scripted_model(lambda request: {"score": 5 if "Greets" in json.dumps(request) else 1})
    evalpipe.write(
        "rows.csv",
        "response,rubric,must,most,name,schema\n"
        'Hello a.c,Greets,"[\'hello\', \'a.c\']",20,a.c,"{""type"": ""string""}"\n'
        "Hello abc,Rhymes,goodbye,3.0,a.c,/etc/hostname\n"
        "Hello,,,,,\n",
    )
    metrics = """
own = { type = "rubric", criteria = "{{rubric}}" }
keywords = { required = "{{must}}" }
length = { min = 2, max = "{{most}}" }
regex = { pattern = "o {{name}}$" }
json_schema = { schema = "{{schema}}" }
"""
    evalpipe.write("p.toml", f'data.path = "rows.csv"\n{judge.table}[metrics]{metrics}')
    evalpipe("run", "p.toml", "--out", "out", code=3)
    results = evalpipe.results()
    scores = [[row[name] for name in ("own", "keywords", "length", "regex")] for row in results]
    assert scores == [[5, 1, 1, 1], [1, 0, 0, 0], [None] * 4]
    assert "never names a file" in results[1]["json_schema_error"]


@pytest.mark.parametrize(
    ("name", "text", "data"),
    [
        ("a.json", '{"v": 1, "set": {"all": [\n{"response": "B", "reference": "B"}]}}', 'rows = "set.all"'),
        ("a.csv", "B;B\n", 'header = ["response", "ground_truth"]'),
        ("a.csv", "response,ground_truth\nB,B\n", 'header = ["response", "ground_truth"]'),
        ("a.csv", "response,ground_truth\nB,A | B\n", 'split = { ground_truth = "|" }'),
        ("a.csv", "response,expected\nB,\"{'text': array(['B'], dtype=object), 'answer_start': [1]}\"", ""),
        (
            "a.jsonl",
            '{"actual_output": "B", "expected_output": "B", "context": 1, "retrieval_context": 2}',
            "",
        ),
        ("a.jsonl", '{"response": "B", "ok": [{"v": "A"}, {"v": "B"}]}', 'columns.ground_truth = "ok.*.v"'),
    ],
)
def test_tables_as_other_tools_write_them(evalpipe, name, text, data):
    evalpipe.write(name, text)
    evalpipe.write("p.toml", f'metrics.exact_match = {{}}\n[data]\npath = "{name}"\n{data}')
    run = evalpipe.json("run", "p.toml")["runs"][0]
    assert (run["rows"], run["metrics"]["exact_match"]["mean"]) == (1, 1)
    assert means(evalpipe, "p.toml", "--responses", "latest")["exact_match"] == 1


@pytest.mark.parametrize(
    ("rows", "arguments", "named"),
    [
        ([{"examples": [{"response": "A"}]}], ["-m", "length"], 'rows = "examples"'),
        ([{"response": "A"}], ["-m", "length", "--set", "data.header=['a']"], "`header`"),
        ([{"response": "A"}], ["-m", "length", "--set", "data.sheet=a"], "`sheet`"),
        (
            [{"question": "Q", "response": "A"}, {"query": "R", "response": "B"}],
            ["-m", "length"],
            "query+question",
        ),
        (
            [{"response": "A", "context": "a", "retrieval_context": "b"}],
            ["-m", "exact_quotation"],
            "both `context`",
        ),
        ([{"response": {"role": "x", "answer": "A"}}], ["-m", "length"], "response.answer"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_with_the_remedy(evalpipe, rows, arguments, named):
    evalpipe.write("rows.jsonl", rows)
    assert named in evalpipe("run", "rows.jsonl", *arguments, code=2).stderr


def test_a_hint_never_suggests_a_score_column(evalpipe):
    evalpipe.write("rows.jsonl", [{"text": "A", "response_score": 4}])
    assert "Did you mean" not in evalpipe("run", "rows.jsonl", "-m", "length", code=2).stderr


def test_alpacas_instruction_and_input_are_one_query(evalpipe):
    rows = [{"instruction": "Add", "input": text, "output": "3"} for text in ("1 2", "")]
    evalpipe.write("rows.jsonl", rows)
    evalpipe.write("p.toml", DATA + 'metrics.asked.expr = "query | length"')
    evalpipe("run", "p.toml", "--out", "out")
    assert [row["asked"] for row in evalpipe.results()] == [len("Add\n\n1 2"), len("Add")]
    assert means(evalpipe, "p.toml", "--responses", "latest")["asked"] == 5.5


def test_the_true_text_is_scored_and_no_key_is_stored_or_sent_to_a_judge(evalpipe, scripted_model):
    judge = scripted_model(lambda _: {"score": 4})
    evalpipe.write("rows.jsonl", [{"query": "Q", "ground_truth": f"customerId {KEY}"}])
    evalpipe.write("app.py", "def answer(ground_truth):\n    return ground_truth\n")
    metrics = "[metrics]\nlength = {}\nexact_match = {}\npii = {}\ncorrectness = {}\n"
    evalpipe.write("p.toml", f'{DATA}variants.app.python = "app.py:answer"\n{judge.table}{metrics}')
    env = {"PARTITION_KEY": "customerId", "REDIS": f"redis://:{KEY}@cache:6379"}
    found = means(evalpipe, "p.toml", "--out", "out", env=env)
    assert (found["length"], found["exact_match"], found["pii"]) == (11 + len(KEY), 1, 1)
    assert evalpipe.results("out/app")[0]["response"] == "customerId [secret removed]"
    assert KEY not in json.dumps(judge.requests[0]["body"])
    written = [path for folder in ("out", ".evalpipe") for path in (evalpipe.folder / folder).rglob("*")]
    assert not [path for path in written if path.is_file() and KEY.encode() in path.read_bytes()]


def test_long_chats_take_memory_and_journal_in_proportion(evalpipe, scripted_model):
    judge = scripted_model(lambda _: {"score": 4})
    chat = []
    for turn in range(150):
        chat += [
            {"role": "user", "content": f"{turn} " * 30},
            {"role": "assistant", "content": "other " * 80},
        ]
    evalpipe.write("rows.jsonl", [{"ground_truth": "other", "messages": chat}])
    evalpipe.write("p.toml", f"{DATA}{judge.table}[metrics]\nf1_score = {{}}\nrelevance = {{}}")
    evalpipe("run", "p.toml")
    sent = sum(len(json.dumps(request["body"])) for request in judge.requests)
    stored = sum(path.stat().st_size for path in evalpipe.folder.glob(".evalpipe/runs/*/calls/*"))
    assert 0 < stored < sent / 6


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ('def answer(query):\n    yield "Sun"\n    yield "ny"', 0),
        ('async def answer(query):\n    yield "Sun"\n    yield "ny"', 0),
        ('def answer(query):\n    return {"response": iter(["Sun", "ny"])}', 0),
        ('def answer(query):\n    return b"Sunny"', 0),
        ("def answer(query):\n    return object()", 3),
        ('def answer(query):\n    return {"response": "", "error": "boom"}', 3),
    ],
)
def test_a_function_may_stream_and_what_is_no_answer_is_not_scored(evalpipe, body, code):
    evalpipe.write("app.py", body + "\n")
    evalpipe.write("rows.jsonl", [{"query": "Q", "ground_truth": "Sunny"}])
    evalpipe.write("p.toml", f'{DATA}variants.app.python = "app.py:answer"\nmetrics.exact_match = {{}}')
    assert means(evalpipe, "p.toml", code=code)["exact_match"] == (None if code else 1)


@pytest.mark.parametrize(
    "printed",
    [
        "{'model': 'm', 'response': 'Sunny', 'done': True}",
        "[{'generated_text': 'Sunny'}]",
        "{'candidates': [{'content': {'parts': [{'text': 'Sunny'}]}, 'finish_reason': <F.STOP: 'STOP'>}]}",
        "ChatCompletion(choices=[Choice(message=ChatCompletionMessage(content='Sunny', role='assistant'))])",
        "content='Sunny' additional_kwargs={} response_metadata={}",
    ],
)
def test_a_reply_that_python_printed_into_a_cell_is_read(evalpipe, printed):
    evalpipe.write("rows.csv", f'response,ground_truth\n"{printed}",Sunny\n')
    assert means(evalpipe, "rows.csv", "-m", "exact_match")["exact_match"] == 1


def test_rows_may_lie_in_many_lists_of_a_document(evalpipe):
    right, wrong = ({"response": said, "ground_truth": "a"} for said in "ab")
    evalpipe.write(
        "all.json", json.dumps({"data": [{"qas": [right, right]}, {"qas": []}, {"qas": [wrong] * 2}]})
    )
    evalpipe.write("p.toml", 'data = { path = "all.json", rows = "data.*.qas" }\nmetrics.exact_match = {}')
    assert means(evalpipe, "p.toml")["exact_match"] == 0.5


def test_a_stray_quote_does_not_swallow_the_rows_of_a_tsv_file(evalpipe):
    evalpipe.write("rows.tsv", 'response\tground_truth\n"Open\tParis\nParis\tParis\nsize 5"\tParis\n')
    assert "looks like a row" in evalpipe("run", "rows.tsv", "-m", "exact_match", code=2).stderr


def test_a_removed_secret_is_not_scored_as_the_response(evalpipe):
    evalpipe.write("rows.jsonl", [{"response": "It is [secret removed]"}])
    metrics = means(evalpipe, "rows.jsonl", "-m", "length", "-m", "pii", code=3)
    assert metrics == {"length": None, "pii": 1}
