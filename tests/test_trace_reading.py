"""Traces as applications really send them: cut short, in pieces, or with parts left out."""

import json
import signal
import time

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from test_traces import listening, post

METRICS = "[metrics]\nlength = {}\ntool_errors = {}\nrepeated_calls = {}\n"
TRACE = "ab" * 16


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def calls(name="find", **arguments):
    call = {"type": "tool_call", "id": "c1", "name": name, "arguments": arguments}
    return {"role": "assistant", "parts": [call]}


def told(text):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": text}]}


def chat(asked, *answered, **more):
    """A model call's attributes. A side that is text is sent as it is."""
    sides = {"input": asked, "output": answered[0] if isinstance(answered[0], str) else answered}
    sides = {side: said if isinstance(said, str) else json.dumps(said) for side, said in sides.items()}
    messages = {f"gen_ai.{side}.messages": text for side, text in sides.items()}
    return {"gen_ai.operation.name": "chat", **messages, **more}


def tool(name="find", **more):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, **more}


def spans_of(*steps, top=None):
    """A top span with these attributes, and a child for each step."""

    def span(number, attributes):
        attributes = dict(attributes)
        status = {"code": 2, "message": attributes.pop("failure")} if "failure" in attributes else {}
        typed = {str: "stringValue", int: "intValue"}
        return {
            "traceId": TRACE,
            "spanId": f"{number + 1:016x}",
            "parentSpanId": f"{1:016x}" if number else "",
            "name": "step",
            "startTimeUnixNano": 10**18 + number * 10**7,
            "endTimeUnixNano": 10**18 + (number * 10**7 + 10**6 if number else 10**9),
            "attributes": [{"key": k, "value": {typed[type(v)]: v}} for k, v in attributes.items()],
            "status": status,
        }

    return [span(number, attributes) for number, attributes in enumerate([top or {}, *steps])]


def export(spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def protobuf(spans):
    request = ExportTraceServiceRequest()
    out = request.resource_spans.add().scope_spans.add().spans
    for span in spans:
        made = ParseDict({key: value for key, value in span.items() if not key.endswith("Id")}, out.add())
        ids = (bytes.fromhex(span[key]) for key in ("traceId", "spanId", "parentSpanId"))
        made.trace_id, made.span_id, made.parent_span_id = ids
    return request.SerializeToString()


def scored(evalpipe, spans, code=0, data=""):
    evalpipe.write("traces.json", json.dumps(export(spans)))
    evalpipe.write("pipeline.toml", f'[data]\npath = "traces.json"\n{data}\n{METRICS}')
    evalpipe("run", "--out", "out", code=code)
    [row] = evalpipe.results()
    return row


QUERY, ANSWER = said("user", "Q"), said("assistant", "A")
RAN = tool(**{"gen_ai.tool.call.id": "c1", "gen_ai.tool.call.result": "found"})


@pytest.mark.parametrize(
    "step",
    [
        chat([QUERY], json.dumps([ANSWER])[:-9]),
        chat(json.dumps([QUERY])[:-9], ANSWER),
        chat(json.dumps([QUERY])[:-9], ANSWER, **{"gen_ai.system_instructions": "Be brief."}),
        {"mlflow.spanType": '"CHAT_MODEL"', "mlflow.spanOutputs": '{"choices": [{"message": {"ro'},
        {"openinference.span.kind": "LLM", "output.value": '{"cho', "output.mime_type": "application/json"},
        tool(**{"input.value": '{"city": "Os', "input.mime_type": "application/json"}),
    ],
)
def test_messages_that_are_cut_short_fail_their_row_whatever_the_filter(evalpipe, step):
    row = scored(evalpipe, spans_of(step), code=3, data='filter = "error is undefined"')
    assert "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT" in row["length_error"]


@pytest.mark.parametrize(
    "content",
    [{}, {"output.value": "__REDACTED__"}, {"llm.output_messages.0.message.content": "__REDACTED__"}],
)
def test_a_response_that_is_hidden_is_not_scored(evalpipe, content):
    row = scored(evalpipe, spans_of({"openinference.span.kind": "LLM", **content}), code=3)
    assert "capture the content" in row["length_error"]


def test_json_that_only_looks_broken_is_read(evalpipe):
    with_nan = chat([QUERY], calls(x=float("nan")))
    row = scored(evalpipe, spans_of(with_nan, RAN, chat([QUERY, calls(), told("found")], ANSWER)))
    assert [message["role"] for message in row["messages"]] == ["user", "assistant", "tool", "assistant"]
    bad_answer = {"openinference.span.kind": "LLM", "output.value": '{"total": '}
    assert scored(evalpipe, spans_of(bad_answer))["response"] == '{"total": '


@pytest.mark.parametrize(
    "top",
    [
        {"output.value": '{"answer": "A, and so', "output.mime_type": "application/json"},
        {"gen_ai.output.messages": json.dumps([ANSWER])[:-9]},
        {"input.value": '{"user_id": "u7"}'},
        {"input.value": '{"text": "Q"}'},
    ],
)
def test_a_top_span_that_cannot_say_gives_way_to_the_chat(evalpipe, top):
    row = scored(evalpipe, spans_of(chat([QUERY], ANSWER), top=top))
    assert (row["query"], row["response"]) == ("Q", "A")


def test_query_and_response_come_from_one_call(evalpipe):
    rewrite = chat([said("user", "Classify: Q")], said("assistant", "billing"))
    row = scored(evalpipe, spans_of(rewrite, chat([QUERY], ANSWER)))
    assert (row["query"], row["response"]) == ("Q", "A")


def test_the_first_of_several_choices_counts(evalpipe):
    step = chat([QUERY], ANSWER, said("assistant", "B"), **{"gen_ai.request.choice.count": 2})
    assert scored(evalpipe, spans_of(step))["response"] == "A"


def test_a_last_call_that_failed_is_the_trace_s_error(evalpipe):
    failed = {"gen_ai.operation.name": "chat", "failure": "429"}
    assert scored(evalpipe, spans_of(chat([QUERY], calls()), RAN, failed), code=3)["error"] == "429"


FLAGGED = {"type": "tool_result", "tool_use_id": "c1", "content": "No.", "is_error": True}


@pytest.mark.parametrize(
    ("ran", "result", "passes"),
    [
        ([RAN], told("found"), 1),
        ([RAN], told("Error: gone"), 0),
        ([RAN], {"role": "user", "content": [FLAGGED]}, 0),
        ([{**RAN, "error.type": "Timeout"}], told("found"), 0),
        ([{**RAN, "failure": "reset"}, RAN], told("found"), 1),
        ([tool("run_tool", **{"input.value": '{"name": "find"}', "output.value": "x"})], told("x"), 1),
    ],
)
def test_one_call_fails_if_its_span_or_its_message_says_so(evalpipe, ran, result, passes):
    row = scored(evalpipe, spans_of(chat([QUERY], calls()), *ran, chat([QUERY, calls(), result], ANSWER)))
    assert (row["tool_errors"], len(row["tool_calls"])) == (passes, 1)


@pytest.mark.parametrize(
    "ran", [tool(), tool(**dict.fromkeys(["input.value", "output.value"], "__REDACTED__"))]
)
def test_arguments_that_were_not_captured_are_not_taken_for_equal(evalpipe, ran):
    top = {"input.value": "Q", "output.value": "A"}
    row = scored(evalpipe, spans_of(ran, ran, chat([QUERY], ANSWER), top=top), code=3)
    assert "no span has the arguments of `find`" in row["repeated_calls_error"]
    takes_none = tool(**{"gen_ai.tool.call.result": "noon"})
    row = scored(evalpipe, spans_of(takes_none, takes_none, chat([QUERY], ANSWER), top=top))
    assert row["repeated_calls"] == 0


AGENT = spans_of(chat([QUERY], calls()), {**RAN, "failure": "down"}, chat([QUERY, calls(), told("")], ANSWER))


@pytest.mark.parametrize("ending", ["json", "pb"])
def test_a_trace_may_lie_in_several_files(evalpipe, ending):
    other = [{**span, "traceId": "cd" * 16} for span in AGENT]
    for number, spans in enumerate([AGENT[2:], [], other[:1] + AGENT[:2], other[1:]]):
        content = protobuf(spans) if ending == "pb" else json.dumps(export(spans)).encode()
        (evalpipe.folder / f"part{number}.{ending}").write_bytes(content)
    evalpipe("run", f"part*.{ending}", "-m", "tool_errors", "--out", "out")
    found = [(row["id"][:2], row["response"], row["tool_errors"]) for row in evalpipe.results()]
    assert found == [("ab", "A", 0), ("cd", "A", 0)]


@pytest.mark.parametrize(("early", "top"), [(1, {}), (2, {}), (2, {"output.value": "On it."})])
def test_a_live_trace_may_outlast_its_top_span(evalpipe, early, top):
    evalpipe.write("pipeline.toml", '[metrics]\ntool_errors = {}\n[monitor]\nwindow = 10\npoll = "50ms"')
    monitor, url = listening(evalpipe)
    ids = [f"{number + 1:032x}" for number in range(10)]
    spans = spans_of(top=top) + AGENT[1:]
    for part, pause in [(spans[:early], 3), (spans[early:], 0)]:
        assert post(url, protobuf([{**span, "traceId": own} for own in ids for span in part])) == 200
        time.sleep(pause)
    figures = json.loads(monitor.stdout.readline())["metrics"]["tool_errors"]
    assert (figures["n"], figures["mean"]) == (10, 0)
    monitor.send_signal(signal.SIGINT)
    monitor.communicate(timeout=60)
