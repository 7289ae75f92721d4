"""`evalpipe serve`, a browser, and small projects for them to show."""

import contextlib
import json
import shutil
import time
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest

MARKUP = '</td></script><img src=x onerror="document.title=1"><script>document.title=1</script>{{ 7 * 7 }}'
PATIENCE_MS = 60_000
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
    """Fails the test on a script error, or on anything that the content policy had to block.

    Dialogs are accepted. `page.context.new_page()` is a second tab.
    """
    from playwright.sync_api import expect

    def watch(tab):
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        tab.on("dialog", lambda dialog: dialog.accept())

    expect.set_options(timeout=PATIENCE_MS)
    # The TLS proxy's certificate is made by its test.
    context, faults = chromium.new_context(ignore_https_errors=True), []
    context.set_default_timeout(PATIENCE_MS)
    context.on("page", watch)
    yield context.new_page()
    context.close()
    assert not faults


def slow_link(page):
    """Adds 150 ms to each request."""
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    conditions = {"offline": False, "latency": 150, "downloadThroughput": -1, "uploadThroughput": -1}
    session.send("Network.emulateNetworkConditions", conditions)


@contextlib.contextmanager
def held(page, pattern):
    """Keeps the page's requests for these addresses from the server until the block ends."""
    waiting, is_holding = [], True
    page.route(pattern, lambda route: waiting.append(route) if is_holding else route.continue_())
    yield
    is_holding = False
    for route in waiting:
        route.continue_()


def until(condition, page=None):
    """A page's events are handled only while it is waited on."""
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not condition():
        assert time.monotonic() < deadline
        page.wait_for_timeout(50) if page else time.sleep(0.05)


def shown(number):
    """As pages and the terminal print a figure below 10."""
    return str(int(number)) if number == int(number) else f"{number:.3f}"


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
