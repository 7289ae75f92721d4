"""`evalpipe serve`, a browser, and small projects for them to show."""

import json
import shutil
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest

MARKUP = '</td></script><img src=x onerror="document.title=1"><script>document.title=1</script>{{ 7 * 7 }}'
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Site:
    """A running `evalpipe serve`."""

    def __init__(self, evalpipe, **options):
        self.process = evalpipe.start("serve", "--port", 0, **options)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.url = line.split()[-1]

    def ask(self, path, body=None, status=200, **headers):
        data = None if body is None else json.dumps(body).encode()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        request = urllib.request.Request(
            self.url + path, data, {"content-type": "application/json", **headers}
        )
        try:
            reply = urllib.request.urlopen(request, timeout=120)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            content = reply.read()
        assert reply.status == status, content
        return SimpleNamespace(content=content, text=content.decode(errors="replace"), headers=reply.headers)

    def post(self, path, status=200, **body):
        return json.loads(self.ask(path, body, status).content)

    def queue(self, run, **options):
        return self.post(
            "/api/queues", run=run, **{"metric": "coherence", "order": "random", "size": 10, **options}
        )["id"]


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is absent")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """Fails the test on a script error, or on anything that the content policy had to block."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    own, faults = chromium.new_page(), []
    own.set_default_timeout(60_000)
    own.on("pageerror", lambda error: faults.append(str(error)))
    own.on(
        "console", lambda message: "Content Security Policy" in message.text and faults.append(message.text)
    )
    yield own
    own.close()
    assert not faults


def judged_run(evalpipe, model, rows=30, metric="coherence = {}", **options):
    """Row i has the id `r{i}`, and the judge gives it 1 + i % 5."""
    data = [
        {
            "id": f"r{i}",
            "query": f"question {i}",
            "response": f"answer {i} [[score:{1 + i % 5}]]",
            "lang": "ab"[i % 2],
        }
        for i in range(rows)
    ]
    evalpipe.write("data.jsonl", data)
    evalpipe.write(
        "pipeline.toml", f'[data]\npath = "data.jsonl"\nslice_by = "lang"\n{model.table}[metrics]\n{metric}\n'
    )
    return evalpipe.json("run", **options)["runs"][0]


def prompt_project(evalpipe, model):
    evalpipe.write("data.jsonl", [{"id": f"r{i}", "query": f"question {i}"} for i in range(6)])
    evalpipe.write("answer.prompty", "system:\nBe brief.\n\nuser:\n{{query}} [[score:2]]\n")
    variants = '[variants.v1]\nprompt = "answer.prompty"\n'
    metrics = "[metrics]\nhas_five = { expr = \"'5' in response\" }\n"
    evalpipe.write("pipeline.toml", f'[data]\npath = "data.jsonl"\n{model.table}{variants}{metrics}')
