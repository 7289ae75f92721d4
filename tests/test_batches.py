"""A provider's batch outlives the process that submitted it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


@pytest.fixture
def provider():
    """Anthropic's batch API. A batch ends once `is_ready` is set."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self, text):
            self.send_response(200)
            self.send_header("content-length", str(len(text)))
            self.end_headers()
            self.wfile.write(text.encode())

        def do_POST(self):
            server.batches.append(
                json.loads(self.rfile.read(int(self.headers["content-length"])))["requests"]
            )
            self.answer(json.dumps({"id": "b", "processing_status": "in_progress"}))

        def do_GET(self):
            if not self.path.endswith("results"):
                status = "ended" if server.is_ready else "in_progress"
                return self.answer(json.dumps({"id": "b", "processing_status": status}))
            message = {
                "content": [{"type": "text", "text": '{"reason": "fine", "score": 4}'}],
                "stop_reason": "end_turn",
                "usage": {"input_tokens": 1_000_000, "output_tokens": 0},
            }
            result = {"type": "succeeded", "message": message}
            lines = [json.dumps({"custom_id": r["custom_id"], "result": result}) for r in server.batches[-1]]
            return self.answer("\n".join(lines))

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.batches, server.is_ready = [], False
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_pending_batch_is_collected_by_resume_and_never_submitted_twice(evalpipe, provider):
    evalpipe.write("d.jsonl", [{"response": f"answer {n}"} for n in range(3)])
    evalpipe.write(
        "p.toml",
        f"""batch_wait = "300ms"
[data]
path = "d.jsonl"
[models.default]
provider = "anthropic"
model = "mock"
base_url = "http://127.0.0.1:{provider.server_port}"
batch = true
input_price = 2.0
[metrics]
fluency = {{}}
""",
    )
    assert "pending" in evalpipe("run", "p.toml", code=3).stderr
    evalpipe("run", "p.toml", "--resume", code=3)
    provider.is_ready = True
    run = evalpipe.json("run", "p.toml", "--resume")["runs"][0]
    assert (run["metrics"]["fluency"]["mean"], run["usage"]["cost"]) == (4, 3)
    assert [len(batch) for batch in provider.batches] == [3]
