"""A model server whose replies a test decides, and a script for it that plays every simulator."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ScriptedModel(ThreadingHTTPServer):
    """`script` gets a request's body. It gives a reply's text or JSON, or a (status, body) pair."""

    request_queue_size = 256

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = script
        self.requests = []
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/v1"
        self.table = f'[models.default]\nmodel = "scripted"\nbase_url = "{self.url}"\n'
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append({"path": self.path, "headers": self.headers, "body": request})
        reply = self.server.script(request)
        if not isinstance(reply, tuple):
            message = {"role": "assistant", "content": reply if isinstance(reply, str) else json.dumps(reply)}
            head = {"id": "c", "object": "chat.completion", "created": 1, "model": request.get("model", "")}
            reply = 200, head | {"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}
        body = json.dumps(reply[1]).encode()
        self.send_response(reply[0])
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def tagged(request, tag):
    """What the request's last message holds between these tags."""
    found = re.search(f"<{tag}>\n(.*?)\n</{tag}>", request["messages"][-1]["content"], re.S)
    return found[1] if found else ""


def wanted(request):
    """The fields that the request asks for."""
    return request.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", {})


def simulator(request):
    """Asks about sentences, chats for two turns, and as a judge gives 4."""
    fields, text = wanted(request), request["messages"][-1]["content"]
    count = int(found[1]) if (found := re.search(r"to write: (\d+)", text)) else 0
    if "questions" in fields:
        body = " ".join(re.sub(r"(?m)^#.*", "", tagged(request, "context")).split())
        fresh = [item for item in re.split(r"(?<=\.) ", body) if item not in tagged(request, "earlier")]
        return {"questions": [{"question": f"True? {own}", "answer": own} for own in fresh[:count]]}
    if "supported" in fields:
        return {"reason": "Checked.", "supported": "rumour" not in tagged(request, "reference")}
    if "paraphrases" in fields:
        return {"paraphrases": [f"Put in way {n}: {tagged(request, 'query')}" for n in range(count)]}
    if "done" in fields:
        turn = tagged(request, "conversation").count('"role":"user"') + 1
        topic = tagged(request, "task") or tagged(request, "seed")
        return {"done": turn > 2 and "endless" not in topic, "message": f"{topic} ({turn})"}
    return {"reason": "Fine.", "score": 4} if fields else f"You said: {text}"
