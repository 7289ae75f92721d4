"""A stand-in for every hosted model service. It refuses a request that the vendor's SDK types would."""

import email
import json
import re
import threading
import time
import traceback
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import anthropic.types as claude
import openai.types as openai
import pytest
import vendor_replies as replies
from anthropic.types.messages import MessageBatch, MessageBatchIndividualResponse, batch_create_params
from openai.types.chat import CompletionCreateParams
from openai.types.responses import ResponseCreateParams
from sdk_types import CONVERSE, bedrock_faults, faults, gemini_faults
from vendor_replies import Say, built

# Each API, by the end of its path.
APIS = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "claude",
    "awPredict": "claude",
    "enerateContent": "gemini",
    "/converse": "bedrock",
}
EVENTS = {
    "chat": replies.chat_events,
    "responses": replies.response_events,
    "claude": replies.claude_events,
    "gemini": lambda whole: [whole],
}


@dataclass
class Call:
    """A request to a model, directly or as a line of a batch."""

    path: str
    headers: object
    raw: bytes
    is_batched: bool = False

    def __post_init__(self):
        self.body = json.loads(self.raw)
        self.api = next(api for end, api in APIS.items() if self.path.split("?")[0].endswith(end))
        named = re.search(r"/models?/([^/:]+)", self.path)
        self.model = self.body.get("model") or unquote(named[1])
        self.streams = self.body.get("stream", "alt=sse" in self.path)
        self.is_judge = b"material to assess" in self.raw

    def faults(self):
        if self.api == "gemini":
            return gemini_faults(self.body)
        if self.api == "bedrock":
            return bedrock_faults(self.body | {"modelId": self.model}, CONVERSE.input_shape)
        body = dict(self.body)
        if "awPredict" in self.path:
            assert body.pop("anthropic_version") and "model" not in body
            body["model"] = self.model
        kinds = {
            "chat": CompletionCreateParams,
            "responses": ResponseCreateParams,
            "claude": claude.MessageCreateParams,
        }
        return faults(body, kinds[self.api])


@dataclass
class Refuse:
    message: str
    param: str | None = None
    code: str | None = None
    status: int = 400

    def body(self, api):
        error = {"type": "invalid_request_error", "message": self.message}
        if api == "claude":
            return built(claude.ErrorResponse, {"type": "error", "error": error})
        if api == "bedrock":
            return {"message": self.message}
        return {"error": built(openai.ErrorObject, error | {"param": self.param, "code": self.code})}


class Vendor(ThreadingHTTPServer):
    """`script` gets a Call and gives a Say or a Refuse. `routes` has functions for other paths."""

    request_queue_size = 256
    checks = True
    # Whether Anthropic's batches have ended.
    is_ready = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.routes = lambda call: Say(), {}
        self.calls, self.faults, self.files, self.batches = [], [], {}, []
        # Seconds of thinking, seconds after which a silent connection is cut, and the largest batch.
        self.delay, self.idle_limit, self.queue_limit = 0, None, None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def table(self, model, provider="openai", name="default", more=""):
        url = f"{self.url}/v1" if provider == "openai" else self.url
        place = 'project = "p"\n' if provider == "vertex" else ""
        place += f'base_url = "{url}"'
        return f'[models.{name}]\nprovider = "{provider}"\nmodel = "{model}"\n{place}\n{more}\n'

    def answer(self, call):
        self.calls.append(call)
        found = call.faults() if self.checks else []
        self.faults += found
        say = Refuse("; ".join(found)) if found else self.script(call)
        if isinstance(say, Refuse):
            return say.status, say.body(call.api)
        if call.api == "bedrock":
            return 200, replies.converse(say)
        build = {
            "chat": replies.chat_completion,
            "responses": replies.response,
            "claude": replies.claude_message,
        }
        return 200, build.get(call.api, replies.gemini_content)(say, say.model or call.model)

    def upload(self, headers, raw):
        form = email.message_from_bytes(f"content-type: {headers['content-type']}\r\n\r\n".encode() + raw)
        purpose, file = form.get_payload()
        # Azure refuses a file without a type.
        assert purpose.get_payload() == "batch" and file["content-type"] == "application/json"
        id_ = f"file{len(self.files)}"
        self.files[id_] = file.get_payload(decode=True)
        fields = {
            "bytes": len(raw),
            "created_at": 1,
            "filename": "f",
            "purpose": "batch",
            "status": "processed",
        }
        return built(openai.FileObject, {"id": id_, "object": "file", **fields})

    def create_batch(self, request):
        self.faults += faults(request, openai.BatchCreateParams)
        lines = [json.loads(line) for line in self.files[request["input_file_id"]].splitlines()]
        id_ = f"batch{len(self.batches)}"
        batch = request | {"id": id_, "object": "batch", "created_at": int(time.time())}
        if self.queue_limit is not None and len(lines) > self.queue_limit:
            error = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached"}
            batch |= {"status": "failed", "errors": {"data": [error]}}
        else:
            results = []
            for line in lines:
                assert line["url"] == request["endpoint"] and not line["body"].get("stream")
                status, body = self.answer(Call(line["url"], {}, json.dumps(line["body"]).encode(), True))
                results.append(
                    {"custom_id": line["custom_id"], "response": {"status_code": status, "body": body}}
                )
            self.files[id_] = "\n".join(map(json.dumps, results)).encode()
            batch |= {"status": "completed", "output_file_id": id_}
        self.batches.append((len(lines), built(openai.Batch, batch)))
        return self.batches[-1][1]

    def create_claude_batch(self, request):
        self.faults += faults(request, batch_create_params.BatchCreateParams)
        id_, results = f"batch{len(self.batches)}", []
        for line in request["requests"]:
            status, body = self.answer(Call("/messages", {}, json.dumps(line["params"]).encode(), True))
            result = (
                {"type": "succeeded", "message": body}
                if status == 200
                else {"type": "errored", "error": body}
            )
            results.append(
                built(MessageBatchIndividualResponse, {"custom_id": line["custom_id"], "result": result})
            )
        self.files[id_] = "\n".join(map(json.dumps, results)).encode()
        counts = dict.fromkeys(["canceled", "errored", "expired", "processing"], 0) | {
            "succeeded": len(results)
        }
        batch = {"id": id_, "type": "message_batch", "processing_status": "ended", "request_counts": counts}
        batch |= dict.fromkeys(["created_at", "expires_at"], int(time.time()))
        self.batches.append((len(results), built(MessageBatch, batch)))
        return self.batches[-1][1]

    def create_gemini_batch(self, path, request):
        results, batch = [], request["batch"]
        for line in batch["inputConfig"]["requests"]["requests"]:
            call = Call(path.replace("batchG", "g"), {}, json.dumps(line["request"]).encode(), True)
            status, body = self.answer(call)
            result = (
                {"response": body}
                if status == 200
                else {"error": {"code": 3, "message": body["error"]["message"]}}
            )
            results.append(result | {"metadata": line["metadata"]})
        metadata = {"displayName": batch["displayName"], "state": "BATCH_STATE_SUCCEEDED"}
        metadata["output"] = {"inlinedResponses": {"inlinedResponses": results}}
        self.batches.append(
            (len(results), {"name": f"batches/batch{len(self.batches)}", "metadata": metadata})
        )
        self.last_gemini_batch = request
        return self.batches[-1][1]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            self.route(self.path.split("?")[0])
        except ConnectionError:
            pass
        except Exception:
            self.server.faults.append(traceback.format_exc())
            self.send(401, {"error": "the stand-in failed"})

    do_GET = do_DELETE = do_POST

    def route(self, path):
        vendor = self.server
        if path in vendor.routes:
            self.send(*vendor.routes[path](self))
        elif self.command == "DELETE":
            self.send(200, built(openai.FileDeleted, {"id": "f", "deleted": True, "object": "file"}))
        elif found := re.search(r"/(batch\d+)(/content|/results)?$", path):
            waiting = {} if vendor.is_ready else {"processing_status": "in_progress"}
            self.send(
                200, vendor.files[found[1]] if found[2] else vendor.batches[int(found[1][5:])][1] | waiting
            )
        elif path.endswith(":batchGenerateContent"):
            self.send(200, vendor.create_gemini_batch(path, json.loads(self.raw)))
        elif path.endswith("/files"):
            self.send(200, vendor.upload(self.headers, self.raw))
        elif path.endswith("/batches"):
            create = vendor.create_claude_batch if "/messages/" in path else vendor.create_batch
            self.send(200, create(json.loads(self.raw)))
        else:
            self.converse(Call(self.path, self.headers, self.raw))

    def converse(self, call):
        vendor = self.server
        status, body = vendor.answer(call)
        if status != 200 or not call.streams:
            is_cut = vendor.idle_limit is not None and status == 200
            time.sleep(vendor.idle_limit if is_cut else vendor.delay)
            return self.send(504, b"Gateway Timeout") if is_cut else self.send(status, body)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b": thinking\n\n")
        time.sleep(vendor.delay)
        for event in EVENTS[call.api](body):
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            self.wfile.write(
                f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            )
        return None

    def send(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def vendor():
    """The stand-in. A test that sent it anything which the SDKs' types refuse fails."""
    server = Vendor()
    yield server
    server.shutdown()
    server.server_close()
    assert not server.faults, "\n".join(sorted(set(server.faults)))


def pipeline(evalpipe, tables, rows=3, metrics="fluency = {}", top=""):
    """Writes p.toml, with these tables and a few rows that all differ."""
    evalpipe.write("d.jsonl", [{"query": f"Question {n}?", "response": f"Answer {n}."} for n in range(rows)])
    evalpipe.write("p.toml", f'{top}\n[data]\npath = "d.jsonl"\n{tables}\n[metrics]\n{metrics}\n')
