"""Fixtures that drive the built binary as a user would."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import pytest
from scripted_model import ScriptedModel, simulator

pytest_plugins = ["mlflow_servers", "vendors", "web_fixtures", "webhooks"]

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("EVALPIPE_BINARY", ROOT / "target/debug/evalpipe")).resolve()
NODE = os.environ.get("EVALPIPE_TEST_NODE") or shutil.which("node")
# Nothing else of the developer's environment reaches the binary: no key, server or CI variable.
INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "SYSTEMROOT", "SSL_CERT_FILE", "SSL_CERT_DIR")


class Evalpipe:
    """The binary, in a folder of its own. `env` holds the variables that every call gets."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if name in INHERITED}
        self.env.update(EVALPIPE_PYTHON=sys.executable, EVALPIPE_STORE=str(folder / ".evalpipe"))
        self.started = []

    def start(self, *arguments, env=None, cwd=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [BINARY, *map(str, arguments)],
            cwd=cwd or self.folder,
            env={**self.env, **(env or {})},
            encoding="utf-8",
            **{**pipes, **options},
        )
        self.started.append(process)
        return process

    def __call__(self, *arguments, code=0, stdin="", timeout=180, **options):
        """Runs to the end and checks the exit code, unless `code` is None."""
        process = self.start(*arguments, **options)
        out, errors = process.communicate(stdin, timeout=timeout)
        assert code in (None, process.returncode), f"exit {process.returncode}\n{out}\n{errors}"
        return subprocess.CompletedProcess(process.args, process.returncode, out, errors)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def write(self, name, content):
        """Writes text, or a list of rows as JSON Lines."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
        path.write_text(text, encoding="utf-8")
        return path

    def results(self, out="out"):
        return self.rows(f"{out}/eval_results.jsonl")

    def exported(self, run="latest"):
        """The folder that `evalpipe export` fills with the run's files."""
        folder = Path(tempfile.mkdtemp(dir=self.folder, prefix="exported-"))
        self("export", run, "--out", str(folder))
        return folder

    def rows(self, name):
        with (self.folder / name).open(encoding="utf-8", newline="\n") as lines:
            return [json.loads(line) for line in lines]


class MockModel:
    """tests/mock_model.py, started with these options."""

    def __init__(self, *options):
        command = [sys.executable, Path(__file__).with_name("mock_model.py"), *map(str, options)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().split()[1]
        self.root = self.url.removesuffix("/v1")
        self.table = f'[models.default]\nmodel = "mock"\nbase_url = "{self.url}"\n'

    def stats(self):
        with urllib.request.urlopen(f"{self.root}/stats") as reply:
            return json.load(reply)

    def stop(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def evalpipe(tmp_path):
    binary = Evalpipe(tmp_path)
    yield binary
    for process in binary.started:
        if process.poll() is None:
            process.kill()
            process.wait()


@pytest.fixture
def mock_model():
    """A function that starts a mock model server."""
    started = []

    def start(*options):
        started.append(MockModel(*options))
        return started[-1]

    yield start
    for model in started:
        if model.process.poll() is None:
            model.stop()


@pytest.fixture
def scripted_model():
    """A function that starts a model server with a script, by default one that plays the simulators."""
    started = []

    def start(script=simulator):
        started.append(ScriptedModel(script))
        return started[-1]

    yield start
    for model in started:
        model.stop()


@pytest.fixture
def llama():
    """A [models] table for the real llama.cpp server, whose model is too small to be right."""
    if "LLAMA_SERVER_URL" not in os.environ:
        pytest.skip("LLAMA_SERVER_URL is not set")
    url = os.environ["LLAMA_SERVER_URL"]
    return f'[models.default]\nmodel = "judge"\nbase_url = "{url}"\nconcurrency = 1\ntimeout = "10m"\n'


@pytest.fixture
def typescript():
    """A Node that runs TypeScript."""
    asked = NODE and subprocess.run([NODE, "-p", "process.features.typescript"], capture_output=True)
    if not asked or asked.stdout.strip() not in (b"strip", b"transform"):
        pytest.skip("EVALPIPE_TEST_NODE names no Node that runs TypeScript")
    return NODE


@pytest.fixture
def node_packages():
    """The packages of tests/node/package.json, as .ci/run installs them."""
    folder = Path(os.environ.get("EVALPIPE_TOOLS", ROOT / ".tools")) / "npm/node_modules"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder


@pytest.fixture
def cases():
    """The public test files beside the repository, which are no part of it."""
    folder = ROOT.parent / "shared/cases"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, a test that lacks its data or tools fails."""
    report = yield
    if report.skipped and os.environ.get("EVALPIPE_TEST_ALL") and not item.get_closest_marker("may_skip"):
        report.outcome = "failed"
    return report
