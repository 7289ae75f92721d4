"""Fills corpus/ from the repository's own prompts, fixtures and examples."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent

# What no file in the repository shows.
TEMPLATES = [
    "Be brief.\n{{#items}}\nuser:\n{{.}} {{{text}}}\n{{/items}}\n{{^items}}None{{/items}}{{! note }}",
    'user:\nRate {response} for {query} as {{"score": 1}}\nassistant:\n',
    'user[name="{{ who }}"]:\n{{ query }} ![chart]({{ url }})\nassistant:\n{{ response }}',
    "{% macro say(x) %}{{ x | trim }}{% endmacro %}{% for m in chat %}\n# user:\n{{ say(m) }}\n{% endfor %}",
    "---\ninputs:\n  q: {type: string}\n---\ntool:\nname:\n{{q}}\ntool_call_id:\n1\ncontent:\n{{q}}",
]
RESPONSES = [
    "1. It costs -$1,234.5e2 or 3/4.\n2. Call +44 20 7946 0958\n  - jo@example.com, 10.0.0.1, fe80::1",
    "4111 1111 1111 1111 DE89 3704 0044 0532 0130 00 sk-a1a1a1a1a1a1a1a1a1a1a1",
    '```json\n{"answer": [1.0, 2e3, null]}\n```',
    "<answer><sources><source>a &amp; b</source></sources></answer>",
    '[{"type": "function", "function": {"name": "find", "arguments": "{\\"a\\": 1}"}}]',
    'She said "the old bridge … is closed" (ORD-123456).',
]
CALL = {"index": 0, "id": "c", "function": {"name": "find", "arguments": "{}"}}
STREAMS: list[list[dict[str, Any]]] = [
    [
        {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Hi", "tool_calls": [CALL]}}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 1}},
    ],
    [
        {"type": "message_start", "message": {"type": "message", "role": "assistant", "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "input_json_delta", "partial_json": "{"},
        },
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ],
    [
        {"type": "response.output_text.delta", "delta": "Hi"},
        {"type": "response.completed", "response": {"object": "response", "output": []}},
    ],
    [{"candidates": [{"content": {"role": "model", "parts": [{"text": "Hi"}]}, "finishReason": "STOP"}]}],
    [{"message": {"role": "assistant", "content": "Hi"}, "done": False}, {"message": {}, "done": True}],
]


def rows(file: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def prompts() -> Iterator[tuple[int, str]]:
    for file in sorted([*ROOT.glob("crates/*/prompts/*.prompty"), *ROOT.glob("pipelines/**/*.prompty")]):
        yield 0, file.read_text(encoding="utf-8")
    yield from ((kind, f"{template}\0user:") for template in TEMPLATES for kind in range(3))


def replies() -> Iterator[tuple[int, str]]:
    for number, case in enumerate(rows(ROOT / "crates/judge/src/reply/cases.jsonl")):
        yield number % 24, case["reply"]


def metrics() -> Iterator[tuple[int, str]]:
    for file in sorted(ROOT.glob("crates/metrics/tests/fixtures/*.jsonl")):
        for number, row in enumerate(rows(file)):
            yield number % 8, f"{row.get('response', '')}\0{row.get('ground_truth', '')}"
    yield from ((share, f"{text}\0{text}") for text in RESPONSES for share in range(8))


def tables() -> Iterator[tuple[int, str]]:
    for file in sorted(ROOT.glob("pipelines/**/*.jsonl")):
        some = rows(file)[:2]
        yield 2, json.dumps(some, indent=1)
        yield 3, "\n".join(map(json.dumps, some))
        for kind, separator in [(0, ","), (1, "\t"), (4, ";")]:
            text = io.StringIO()
            writer = csv.writer(text, delimiter=separator, lineterminator="\n")
            writer.writerows([some[0].keys(), *(row.values() for row in some)])
            yield kind, text.getvalue()
            yield kind, f"sep={separator}\nExport\n\n{text.getvalue()}Total{separator}2\n"


def literals(*patterns: str) -> Iterator[tuple[int, str]]:
    """The strings and the JSON in these files' tests."""
    for file in sorted(file for pattern in patterns for file in ROOT.glob(pattern)):
        source = file.read_text(encoding="utf-8")
        for found in re.finditer(
            r'r#"(.*?)"#|json!\(([\[{].*?[\]}])\)|"((?:[^"\\\n]|\\.){12,})"', source, re.S
        ):
            text = (
                found[1]
                or found[2]
                or found[3].replace("\\n", "\n").replace('\\"', '"').replace("\\\\", "\\")
            )
            yield 4, re.sub(r",\s*([\]}])", r"\1", text)


def streams() -> Iterator[tuple[int, str]]:
    for _, text in literals("crates/providers/src/stream.rs", "crates/variant/src/reply.rs"):
        yield 0, text
    for chunks in STREAMS:
        yield 0, "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
        yield 0, "\n".join(map(json.dumps, chunks))


for target, seeds in {
    "answer": literals("crates/answer/src/*.rs"),
    "stream": streams(),
    "transcript": literals("crates/core/src/transcript/**/*.rs", "crates/core/tests/**/*.rs"),
    "prompt": prompts(),
    "reply": replies(),
    "metrics": metrics(),
    "table": tables(),
}.items():
    folder = HERE / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for choice, seed in seeds:
        content = bytes([choice]) + seed.encode(errors="replace")
        (folder / hashlib.sha256(content).hexdigest()[:16]).write_bytes(content)
