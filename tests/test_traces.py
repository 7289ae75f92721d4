"""The application's own spans: from real instrumentations, from files, and live."""

import gzip
import json
import random
import resource
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from agent_model import following
from google.protobuf.json_format import MessageToJson
from mlflow_servers import free_port
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

AGENT = """
import json, openai
{setup}
client = openai.OpenAI(base_url="{url}", api_key="none")
TOOLS = [{{"type": "function", "function": {{"name": "weather", "parameters": {{"type": "object"}}}}}}]

def answer(query):
    messages = [{{"role": "user", "content": query}}]
    while True:
        completion = client.chat.completions.create(model="scripted", messages=messages, tools=TOOLS)
        reply = completion.choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            messages.append({{"role": "tool", "tool_call_id": call.id, "content": "Rain for " + query}})
"""
EXPORTING = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
"""
OPENINFERENCE = (
    "from openinference.instrumentation.openai import OpenAIInstrumentor\nOpenAIInstrumentor().instrument()"
)
SETUPS = {
    "opentelemetry": EXPORTING + "from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor\n"
    "OpenAIInstrumentor().instrument()",
    "openinference": OPENINFERENCE,
    "mlflow": "import mlflow\nmlflow.openai.autolog()",
}
CALLS = [("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})]
METRICS = """[metrics]
tool_names = { expected = "calls" }
tool_arguments = { expected = "calls" }
step_budget = { max = 4 }
own_row = { expr = "steps[1].text == 'Rain for ' ~ query" }
"""


def project(evalpipe, model, setup, variant='python = "app.py:answer"', rows=12):
    evalpipe.env.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="1")
    evalpipe.write("app.py", AGENT.format(setup=setup, url=model.url))
    calls = [{"name": name, "arguments": given} for name, given in CALLS]
    evalpipe.write("rows.jsonl", [{"id": n, "query": f"q{n}", "calls": calls} for n in range(rows)])
    evalpipe.write(
        "pipeline.toml", f'[data]\npath = "rows.jsonl"\n[variants.a]\ntrace = true\n{variant}\n{METRICS}'
    )


def assert_scored(report):
    means = {
        name: metric["mean"] for name, metric in report["runs"][0]["metrics"].items() if name != "latency"
    }
    assert means == dict(
        tool_names=1, tool_arguments=1, step_budget=1, own_row=1, input_tokens=20, output_tokens=4
    )


@pytest.mark.parametrize("name", SETUPS)
def test_real_instrumentations_give_the_same_scores_and_one_trace_in_mlflow(
    evalpipe, scripted_model, mlflow3, name
):
    project(evalpipe, scripted_model(following(CALLS)), SETUPS[name])
    assert_scored(
        evalpipe.json("run", "--set", f"name=traced-{name}", "--set", f"tracking.uri={mlflow3.url}")
    )
    (run,) = (run for run in mlflow3.runs(f"traced-{name}") if run.data.tags["evalpipe.kind"] == "run")
    client = mlflow3.client
    traces = client.search_traces(locations=[run.info.experiment_id])
    assert len(traces) == 12
    for trace in traces:
        assert [span.span_type for span in trace.data.spans].count("CHAT_MODEL") == 2
        assert trace.info.execution_duration > 0 and trace.info.token_usage["total_tokens"] == 24
        (score,) = (given.value for given in trace.info.assessments if given.name == "tool_names")
        assert score == 1 and score is not True


def test_a_command_s_spans_are_tied_to_its_rows_without_a_traceparent(evalpipe, scripted_model):
    variant = f'command = ["{sys.executable}", "serve.py"]\nconcurrency = 2'
    project(evalpipe, scripted_model(following(CALLS)), EXPORTING + OPENINFERENCE, variant, rows=6)
    evalpipe.write(
        "serve.py",
        "import json, sys, app\nfor line in sys.stdin:\n    request = json.loads(line)\n"
        "    result = app.answer(request['row']['query'])\n"
        "    print(json.dumps({'id': request['id'], 'result': result}), flush=True)\n",
    )
    assert_scored(evalpipe.json("run"))


SERVER = """
import json, app
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from opentelemetry import propagate, trace
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        query = json.loads(self.rfile.read(int(self.headers["content-length"])))["query"]
        context, kind = propagate.extract(dict(self.headers)), trace.SpanKind.SERVER
        with trace.get_tracer("app").start_as_current_span("POST", context, kind):
            body = app.answer(query).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


def test_a_server_s_spans_come_in_batches_after_its_replies(evalpipe, scripted_model):
    project(
        evalpipe, scripted_model(following(CALLS)), EXPORTING + OPENINFERENCE, 'http.url = "${APP}"', rows=4
    )
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "OTEL_BSP_SCHEDULE_DELAY": "1500",
    }
    command = [sys.executable, "-c", SERVER]
    with subprocess.Popen(command, cwd=evalpipe.folder, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert_scored(
                evalpipe.json(
                    "run", env={**env, "APP": f"http://127.0.0.1:{server.stdout.readline().strip()}"}
                )
            )
        finally:
            server.kill()


def test_a_node_function_runs_within_its_row_s_trace(evalpipe, node_packages):
    (evalpipe.folder / "node_modules").symlink_to(node_packages)
    evalpipe.write(
        "app.cjs",
        """const { trace } = require("@opentelemetry/api");
const { NodeTracerProvider, BatchSpanProcessor } = require("@opentelemetry/sdk-trace-node");
const { OTLPTraceExporter } = require("@opentelemetry/exporter-trace-otlp-http");
new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] }).register();
exports.answer = async (query) => {
  for (const name of [query, "last"]) {
    await new Promise((resolve) => setTimeout(resolve, Math.random() * 30));
    const attributes = { "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name };
    trace.getTracer("app").startSpan(name, { attributes }).end();
  }
  return "done";
};""",
    )
    evalpipe.write("rows.jsonl", [{"query": f"q{n}", "expected": [f"q{n}", "last"]} for n in range(40)])
    evalpipe.write(
        "pipeline.toml",
        '[data]\npath = "rows.jsonl"\n[variants.a]\nnode = "app.cjs:answer"\ntrace = true\n'
        '[metrics]\ntool_names = { order = "any" }',
    )
    assert evalpipe.json("run")["runs"][0]["metrics"]["tool_names"]["mean"] == 1


def test_an_application_without_spans_is_not_scored(evalpipe, scripted_model):
    project(evalpipe, scripted_model(following(CALLS)), "", rows=2)
    assert "made no span" in evalpipe.json("run", code=3)["runs"][0]["metrics"]["tool_names"]["first_error"]


def test_a_worker_sends_its_buffered_spans_at_exit(evalpipe):
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["content-length"]))
            )
            received.extend(
                span for resource in request.resource_spans for span in resource.scope_spans[0].spans
            )
            self.send_response(200)
            self.end_headers()

    backend = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=backend.serve_forever, daemon=True).start()
    evalpipe.write(
        "app.py",
        EXPORTING + "def answer(query):\n    trace.get_tracer('a').start_span('s').end()\n    return 'a'",
    )
    evalpipe.write("rows.jsonl", [{"query": f"q{n}", "ground_truth": "a"} for n in range(50)])
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{backend.server_port}"}
    evalpipe("run", "rows.jsonl", "-m", "f1_score", "--set", "variants.a.python=app.py:answer", env=env)
    backend.shutdown()
    assert len(received) == 50


def finished_spans(count):
    """Trace N asks `qN`, calls a tool, and answers right if N is even. The spans are shuffled."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    start = provider.get_tracer("test").start_as_current_span
    for n in range(count):
        top = {
            "openinference.span.kind": "AGENT",
            "input.value": f"q{n}",
            "output.value": "no" if n % 2 else "yes",
        }
        with start("agent", attributes=top):
            with start("chat", attributes={"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": n}):
                pass
            with start(
                "tool", attributes={"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": f"t{n}"}
            ):
                pass
    spans = list(exporter.get_finished_spans())
    random.Random(1).shuffle(spans)
    return spans


def requests_of(spans, size=7):
    return [encode_spans(spans[at : at + size]) for at in range(0, len(spans), size)]


WRITERS = {
    "one.pb": lambda parts: b"".join(part.SerializeToString() for part in parts),
    "framed.binpb": lambda parts: b"".join(
        part.ByteSize().to_bytes(4, "big") + part.SerializeToString() for part in parts
    ),
    "lines.jsonl": lambda parts: "".join(MessageToJson(part, indent=None) + "\n" for part in parts).encode(),
    "indented.json": lambda parts: ("[" + ",\r\n".join(map(MessageToJson, parts)) + "]").encode("utf-8-sig"),
}
FILE_METRICS = ["--set", "metrics.right.expr=\"response == 'yes'\"", "-m", "repeated_calls"]


@pytest.mark.parametrize("name", WRITERS)
def test_a_trace_file_is_a_dataset(evalpipe, name):
    content = WRITERS[name](requests_of(finished_spans(20)))
    (evalpipe.folder / name).write_bytes(content)
    assert (
        evalpipe.json("run", name, *FILE_METRICS, "--out", "out")["runs"][0]["metrics"]["right"]["mean"]
        == 0.5
    )
    found = {
        row["query"]: (row["tool_calls"][0]["function"]["name"], row["input_tokens"])
        for row in evalpipe.results()
    }
    assert found == {f"q{n}": (f"t{n}", n) for n in range(20)}
    (evalpipe.folder / name).write_bytes(content[:-40])
    assert name in evalpipe("run", name, *FILE_METRICS, code=2).stderr


def test_tempo_s_export_reads(evalpipe, cases):
    evalpipe(
        "run", cases / "agents/tempo-export.json.gz", "-m", "tool_errors", "-m", "tool_schema", "--out", "out"
    )
    (row,) = evalpipe.results()
    assert row["query"].strip() == "list all helm releases" and "kagent" in row["response"]
    assert [call["function"]["name"] for call in row["tool_calls"]] == ["helm_list_releases"]
    assert [span["input_tokens"] for span in row["spans"] if "input_tokens" in span][0] == 2256
    assert sum(span["kind"] == "model" for span in row["spans"]) == 2
    assert (row["tool_errors"], row["tool_schema"]) == (1, 1)


def post(url, body, **headers):
    headers = {
        "content-type": "application/x-protobuf",
        **{name.replace("_", "-"): value for name, value in headers.items()},
    }
    try:
        return urllib.request.urlopen(urllib.request.Request(url, body, headers)).status
    except urllib.error.HTTPError as refusal:
        return refusal.code


def test_monitor_scores_a_trace_s_true_text_and_stores_no_key(evalpipe):
    key = "sk-a-key-that-an-answer-repeats-1234"
    evalpipe.write(
        "pipeline.toml",
        '[metrics]\nsize = { expr = "response | length" }\n[monitor]\nwindow = 1\npoll = "50ms"',
    )
    monitor = evalpipe.start("monitor", "--otlp", "0", "--json", env={"OPENAI_API_KEY": key})
    url = monitor.stderr.readline().split()[-1]
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    attributes = {"openinference.span.kind": "CHAIN", "input.value": "Which key?", "output.value": key}
    provider.get_tracer("app").start_span("answer", attributes=attributes).end()
    assert post(url, encode_spans(exporter.get_finished_spans()).SerializeToString()) == 200
    assert json.loads(monitor.stdout.readline())["metrics"]["size"]["mean"] == len(key)
    monitor.send_signal(signal.SIGINT)
    monitor.communicate(timeout=60)
    files = [path for path in (evalpipe.folder / ".evalpipe").rglob("*") if path.is_file()]
    assert files and not any(key.encode() in path.read_bytes() for path in files)


def test_monitor_takes_traces_live(evalpipe):
    evalpipe.write(
        "pipeline.toml",
        '[metrics]\nright = { expr = "response == \'yes\'" }\n[monitor]\nwindow = 10\npoll = "50ms"',
    )
    token = "a-long-token-for-this-test"
    monitor = evalpipe.start("monitor", "--otlp", "0", "--json", env={"EVALPIPE_TOKEN": token})
    url = monitor.stderr.readline().split()[-1]
    bodies = [request.SerializeToString() for request in requests_of(finished_spans(10))]
    allowed = {"authorization": f"Bearer {token}"}
    assert post(url, bodies[0]) == 401
    assert post(url, b"\x0a\x7f", **allowed) == 400
    assert post(url, gzip.compress(bytes(65 << 20), 1), content_encoding="gzip", **allowed) == 413
    for body in [*bodies, bodies[0]]:
        assert post(url, gzip.compress(body), content_encoding="gzip", **allowed) == 200
    figures = json.loads(monitor.stdout.readline())["metrics"]["right"]
    assert (figures["n"], figures["mean"]) == (10, 0.5)
    monitor.send_signal(signal.SIGINT)
    assert json.loads(monitor.communicate(timeout=60)[0])["rows"] == 10
    assert "needs a token" in evalpipe("monitor", "--otlp", "0", "--host", "0.0.0.0", code=2).stderr


LIVE = '[metrics]\ntokens = { expr = "input_tokens" }\n[monitor]\nwindow = 60\npoll = "50ms"'


def listening(evalpipe, **options):
    monitor = evalpipe.start("monitor", "--otlp", "0", "--json", **options)
    return monitor, monitor.stderr.readline().split()[-1]


def assert_each_trace_is_scored_once(monitor):
    figures = json.loads(monitor.stdout.readline())["metrics"]["tokens"]
    assert (figures["n"], figures["mean"]) == (60, 29.5)
    time.sleep(2.5)
    monitor.send_signal(signal.SIGINT)
    assert json.loads(monitor.communicate(timeout=60)[0])["rows"] == 60


def test_a_killed_monitor_loses_no_span_that_it_accepted(evalpipe):
    evalpipe.write("pipeline.toml", LIVE)
    spans = sorted(finished_spans(60), key=lambda span: span.end_time)
    # Each part but the last ends within a trace. After the longer pause, some traces are logged already.
    for part, pause in [(spans[:40], 0), (spans[40:80], 2.6), (spans[80:121], 0.3)]:
        monitor, url = listening(evalpipe)
        assert {post(url, request.SerializeToString()) for request in requests_of(part)} == {200}
        time.sleep(pause)
        monitor.kill()
        monitor.communicate()
    for path in (evalpipe.folder / ".evalpipe").glob("**/*.traces/*"):
        with path.open("a") as file:
            file.write('{"half a line')
    monitor, url = listening(evalpipe)
    assert post(url, encode_spans(spans[121:]).SerializeToString()) == 200
    assert_each_trace_is_scored_once(monitor)


@pytest.mark.parametrize("with_room", [0, 59], ids=["as spans come", "as traces are logged"])
def test_a_monitor_on_a_full_disk_has_senders_try_again(evalpipe, with_room):
    evalpipe.write("pipeline.toml", LIVE)
    spans = sorted(finished_spans(60), key=lambda span: span.end_time)
    bodies = [request.SerializeToString() for request in requests_of(spans, size=3)]
    monitor, url = listening(evalpipe)
    replies = [post(url, body) for body in bodies[:with_room]]
    resource.prlimit(monitor.pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
    replies += [post(url, body) for body in bodies[with_room:-1]]
    time.sleep(2.6)
    replies.append(post(url, bodies[-1]))
    assert set(replies) == {200, 503}
    assert "no spans are accepted" in monitor.stderr.readline()
    resource.prlimit(monitor.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    time.sleep(1)
    assert {post(url, body) for body, reply in zip(bodies, replies, strict=True) if reply == 503} == {200}
    assert_each_trace_is_scored_once(monitor)
