"""A stand-in for an OpenAI-compatible model server, for benchmarks and fault tests.

It listens on loopback only, prints `ready <base url>` once bound, and stops by itself
after --lifetime seconds. Standard library only.

  POST .../chat/completions   OpenAI and Azure paths alike
  POST .../responses          the same replies, in the shape of the Responses API
  POST .../embeddings         a vector derived from each text's words
  GET  /stats                 counters as JSON; POST /reset zeroes them

The reply to a chat request is, in this order:
  1. the text after `[[reply64:` (base64, closed by `]]`) if the prompt holds that marker,
  2. --reply, with `{score}` replaced by the digit after `[[score:` if the prompt holds
     that marker, else by a digit from 1 to 5 that depends only on the prompt.
A prompt holding `[[status:NNN]]` always gets that HTTP status; 400 reads as a content
filter's refusal and 401 as a wrong key.
"""

import argparse
import asyncio
import base64
import json
import random
import re
import time
import zlib

MARKER = re.compile(rb"\[\[(reply64|score|status):([^\]]*)\]\]")
CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.I)
ERROR_CODES = {400: "content_filter", 401: "invalid_api_key"}


def fitting(schema):
    """A plain value of the shape that a JSON Schema asks for."""
    kind = schema.get("type")
    if kind == "object":
        return {name: fitting(inner) for name, inner in schema["properties"].items()}
    plain = {"boolean": True, "string": "Fine."}.get(kind, 1)
    return [fitting(schema["items"])] if kind == "array" else schema.get("enum", [plain])[0]


class Model:
    """Decides each reply and keeps the counters."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.random = random.Random(options.seed)
        self.reset()

    def reset(self) -> None:
        self.counts = dict.fromkeys(
            (
                "requests",
                "answered",
                "throttled",
                "failed",
                "dropped",
                "hung",
                "connections",
                "peak_in_flight",
            ),
            0,
        )
        self.prompts: set[int] = set()
        self.in_flight = 0
        self.first_request = self.last_answer = 0.0
        self.allowance = float(self.options.rps or 0)
        self.refilled = time.monotonic()

    def stats(self) -> dict[str, float]:
        busy = max(self.last_answer - self.first_request, 0.0)
        times = {"busy_seconds": round(busy, 4), "last_answer": self.last_answer}
        return {**self.counts, "distinct_answered": len(self.prompts), **times}

    def over_rate(self) -> bool:
        if not self.options.rps:
            return False
        now = time.monotonic()
        self.allowance = min(self.options.rps, self.allowance + (now - self.refilled) * self.options.rps)
        self.refilled = now
        if self.allowance < 1:
            return True
        self.allowance -= 1
        return False

    def fault(self) -> str | None:
        roll = self.random.random()
        for name, share in (
            ("failed", self.options.fail),
            ("dropped", self.options.drop),
            ("hung", self.options.hang),
        ):
            if roll < share:
                return name
            roll -= share
        return None

    def text(self, body: bytes, markers: dict[bytes, bytes]) -> str:
        if b"reply64" in markers:
            return base64.b64decode(markers[b"reply64"]).decode()
        score = markers.get(b"score") or b"%d" % (zlib.crc32(body) % 5 + 1)
        return self.options.reply.replace("{score}", score.decode())

    def response(self, body: bytes, markers: dict[bytes, bytes]) -> dict[str, object]:
        part = {"type": "output_text", "text": self.text(body, markers), "annotations": []}
        tokens = len(body) // 4
        return {
            "id": "resp-mock",
            "object": "response",
            "created_at": 1,
            "model": "mock",
            "status": "completed",
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "output": [
                {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [part]}
            ],
            "usage": {
                "input_tokens": tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": 8,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": tokens + 8,
            },
        }

    def chat(self, body: bytes, markers: dict[bytes, bytes]) -> dict[str, object]:
        text, tokens = self.text(body, markers), len(body) // 4
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        if (made := body.count(b'"tool_call_id"')) < self.options.tool_calls:
            function = {"name": "look_up", "arguments": json.dumps({"key": str(made)})}
            call = {"id": f"call_{made}", "type": "function", "function": function}
            choice.update(finish_reason="tool_calls", message={"role": "assistant", "tool_calls": [call]})
        return {
            "id": "chatcmpl-mock",
            "object": "chat.completion",
            "created": 1,
            "model": "mock",
            "choices": [choice],
            "usage": {"prompt_tokens": tokens, "completion_tokens": 8, "total_tokens": tokens + 8},
        }

    @staticmethod
    def embeddings(body: bytes) -> dict[str, object]:
        texts = json.loads(body)["input"]
        data = []
        for index, text in enumerate([texts] if isinstance(texts, str) else texts):
            vector = [0.0] * 64
            for word in str(text).lower().split():
                vector[zlib.crc32(word.encode()) % 64] += 1.0
            data.append({"object": "embedding", "index": index, "embedding": vector})
        return {
            "object": "list",
            "model": "mock",
            "data": data,
            "usage": {"prompt_tokens": 1, "total_tokens": 1},
        }


class Connection(asyncio.Protocol):
    """One HTTP/1.1 keep-alive connection."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.buffer = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport
        self.model.counts["connections"] += 1

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        while (end := self.buffer.find(b"\r\n\r\n")) >= 0:
            length = CONTENT_LENGTH.search(self.buffer, 0, end + 2)
            stop = end + 4 + (int(length[1]) if length else 0)
            if len(self.buffer) < stop:
                return
            path = self.buffer.split(b" ", 2)[1].split(b"?")[0]
            body, self.buffer = self.buffer[end + 4 : stop], self.buffer[stop:]
            self.handle(path, body)

    def handle(self, path: bytes, body: bytes) -> None:
        model = self.model
        if path == b"/reset":
            model.reset()
        if path in (b"/stats", b"/reset"):
            return self.send(200, model.stats())
        if not path.endswith((b"/chat/completions", b"/responses", b"/embeddings")):
            return self.error(404, "not_found")
        model.counts["requests"] += 1
        model.first_request = model.first_request or time.monotonic()
        if model.options.log:
            model.options.log.write(body.replace(b"\n", b" ") + b"\n")
            model.options.log.flush()
        markers = dict(MARKER.findall(body))
        if b"status" in markers:
            model.counts["failed"] += 1
            status = int(markers[b"status"])
            return self.error(status, ERROR_CODES.get(status, "requested_error"))
        if model.over_rate():
            model.counts["throttled"] += 1
            return self.error(429, "rate_limit_exceeded", b"retry-after: 1\r\n")
        if fault := model.fault():
            model.counts[fault] += 1
            if fault == "failed":
                self.error(500, "server_error")
            elif fault == "dropped":
                self.transport.abort()
            return
        converse = model.response if path.endswith(b"/responses") else model.chat
        reply = model.embeddings(body) if path.endswith(b"/embeddings") else converse(body, markers)
        model.in_flight += 1
        model.counts["peak_in_flight"] = max(model.counts["peak_in_flight"], model.in_flight)
        delay = model.options.latency_ms / 1000
        if model.options.spread:
            delay *= model.random.lognormvariate(-(model.options.spread**2) / 2, model.options.spread)
        if delay:
            asyncio.get_running_loop().call_later(delay, self.answer, body, reply)
        else:
            self.answer(body, reply)

    def answer(self, body: bytes, reply: dict[str, object]) -> None:
        self.model.in_flight -= 1
        self.model.counts["answered"] += 1
        self.model.prompts.add(hash(body))
        self.model.last_answer = time.monotonic()
        self.send(200, reply)

    def error(self, status: int, code: str, headers: bytes = b"") -> None:
        self.send(status, {"error": {"message": code, "type": code, "code": code}}, headers)

    def send(self, status: int, payload: object, headers: bytes = b"") -> None:
        if not self.transport.is_closing():
            body = json.dumps(payload).encode()
            head = b"HTTP/1.1 %d X\r\ncontent-type: application/json\r\ncontent-length: %d\r\n" % (
                status,
                len(body),
            )
            self.transport.write(head + headers + b"\r\n" + body)


async def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--port", type=int, default=0, help="0 picks a free port")
    parser.add_argument("--reply", default="{score}", help="reply text; {score} becomes a digit")
    parser.add_argument(
        "--reply-schema",
        dest="reply",
        type=lambda text: json.dumps(fitting(json.loads(text))),
        default=argparse.SUPPRESS,
        help="reply with JSON that fits this schema",
    )
    parser.add_argument("--latency-ms", type=float, default=0, help="mean delay before each answer")
    parser.add_argument(
        "--spread", type=float, default=0, help="log-normal sigma of the delay; 1 gives a long tail"
    )
    parser.add_argument("--tool-calls", type=int, default=0, help="calls of `look_up` before each answer")
    parser.add_argument("--rps", type=float, help="answer 429 above this many requests a second")
    parser.add_argument("--fail", type=float, default=0, help="share of requests answered 500")
    parser.add_argument("--drop", type=float, default=0, help="share of requests whose connection is reset")
    parser.add_argument("--hang", type=float, default=0, help="share of requests never answered")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", type=argparse.FileType("ab"), help="append each request body to this file")
    parser.add_argument("--lifetime", type=float, default=900, help="seconds until it stops")
    options = parser.parse_args()
    model = Model(options)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(model), "127.0.0.1", options.port, backlog=4096)
    print(f"ready http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await asyncio.sleep(options.lifetime)


if __name__ == "__main__":
    asyncio.run(main())
