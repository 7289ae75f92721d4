"""A tool loop beside Inspect's, and reading a file of traces beside a Python script.

usage: agents.py EVALPIPE PEERS [TRACES]

Needs the package opentelemetry-proto. PEERS is where Inspect gets installed.
"""

from __future__ import annotations

import json
import shutil
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from peer_tools import CONCURRENCY, isolate
from timing import measure, mock_model, write_rows

ROWS, CALLS, LATENCY = 640, 5, 0.2
HERE = Path(__file__).resolve()
TOOL = 'def look_up(key: str) -> str:\n    """Looks a key up."""\n    return key\n'
PLACEHOLDER = b"0123456789abcdef"


def tool_loop(binary: Path, peers: Path, tool: str) -> None:
    options = ("--latency-ms", str(1000 * LATENCY), "--tool-calls", str(CALLS - 1))
    with tempfile.TemporaryDirectory() as name, mock_model(*options) as url:
        folder = Path(name)
        rows = write_rows(folder / "rows.jsonl", ROWS, words=5)
        (folder / "tools.py").write_text(TOOL)
        (folder / "pipeline.toml").write_text(
            f'[data]\npath = "rows.jsonl"\n[models.default]\nmodel = "mock"\nbase_url = "{url}"\n'
            f'concurrency = {CONCURRENCY}\n[variants.agent]\ntemplate = "{{{{query}}}}"\ntools = "tools.py"\n'
            "[metrics]\nexact_match = {}\n"
        )
        shutil.copy(HERE.with_name("judge_peers") / "inspect_job.py", folder)
        inspect = f"eval inspect_job.py@agent -T rows={rows} --model openai-api/mock/mock --display plain"
        commands = {
            "evalpipe": [str(binary), "run"],
            "Inspect": [f"{peers}/inspect/bin/inspect", *inspect.split(), f"--max-connections={CONCURRENCY}"],
        }
        cost = measure(commands[tool], folder, {"MOCK_API_KEY": "mock", "MOCK_BASE_URL": url})
        with urllib.request.urlopen(url.replace("/v1", "/stats")) as reply:
            answered = json.load(reply)["answered"]
    if answered != ROWS * CALLS:
        sys.exit(f"{tool} made {answered} calls")
    least = ROWS * CALLS * LATENCY / CONCURRENCY
    print(
        f"Tool loop, {tool}: {cost.wall:.2f} s, {least / cost.wall:.0%} of the limit, {cost.peak_mb:.0f} MB"
    )


def one_trace() -> bytes:
    """An agent's span over ten model calls and nine tool calls."""
    data = TracesData()
    spans = data.resource_spans.add().scope_spans.add().spans

    def said(role: str, text: str) -> str:
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    for number in range(20):
        span = spans.add(trace_id=PLACEHOLDER, span_id=(number + 1).to_bytes(8, "big"), name="step")
        span.parent_span_id = spans[0].span_id if number else b""
        span.start_time_unix_nano = 10**18 + number * 10**6
        span.end_time_unix_nano = span.start_time_unix_nano + (10**5 if number else 10**8)
        attributes = {"operation.name": "execute_tool", "tool.name": "look_up", "tool.call.result": "found"}
        attributes["tool.call.arguments"] = json.dumps({"key": number})
        if number % 2 or not number:
            attributes = {"operation.name": "chat" if number else "invoke_agent", "request.model": "mock"}
            attributes["input.messages"] = said("user", "Where is my order?")
            attributes["output.messages"] = said("assistant", "It ships today.")
        for key, value in attributes.items():
            span.attributes.add(key=f"gen_ai.{key}").value.string_value = value
        if number % 2:
            span.attributes.add(key="gen_ai.usage.input_tokens").value.int_value = 50
    return bytes(data.SerializeToString())


def read_in_python(path: Path) -> None:
    """The least that a script must do: each trace's answer, tokens and repeated tool calls."""
    traces: dict[bytes, dict[str, Any]] = {}
    for resource in TracesData.FromString(path.read_bytes()).resource_spans:
        for span in (span for scope in resource.scope_spans for span in scope.spans):
            found = {pair.key: pair.value.string_value or pair.value.int_value for pair in span.attributes}
            trace = traces.setdefault(span.trace_id, {"calls": [], "tokens": 0})
            trace["tokens"] += found.get("gen_ai.usage.input_tokens", 0)
            if "gen_ai.tool.name" in found:
                trace["calls"].append((found["gen_ai.tool.name"], found["gen_ai.tool.call.arguments"]))
            else:
                trace["chat"] = [
                    json.loads(str(found[f"gen_ai.{end}.messages"])) for end in ("input", "output")
                ]
    print(sum(len(trace["calls"]) - len(set(trace["calls"])) for trace in traces.values()))


def read_traces(binary: Path, count: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, trace = Path(name), one_trace()
        with (folder / "traces.pb").open("wb") as file:
            file.writelines(trace.replace(PLACEHOLDER, (n + 1).to_bytes(16, "big")) for n in range(count))
        commands: dict[str, list[str | Path]] = {
            "evalpipe": [binary, "run", "traces.pb", "-m", "repeated_calls"],
            "evalpipe, reading alone": [binary, "run", "traces.pb", "-m", "repeated_calls", "--dry-run"],
            "Python": [sys.executable, HERE, "traces.pb"],
        }
        for tool, command in commands.items():
            cost = measure(command, folder)
            print(f"{count} traces, {tool}: {cost.wall:.2f} s, {cost.peak_mb:.0f} MB")


def main() -> None:
    if len(sys.argv) == 2 and sys.argv[1].endswith(".pb"):
        return read_in_python(Path(sys.argv[1]))
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    binary, peers = (Path(argument).resolve() for argument in sys.argv[1:3])
    isolate(peers)
    for tool in ("evalpipe", "Inspect"):
        tool_loop(binary, peers, tool)
    read_traces(binary, int(sys.argv[3]) if len(sys.argv) > 3 else 100_000)


if __name__ == "__main__":
    main()
