"""The pytest plugin, in a pytest of its own."""

import subprocess
import sys

import pytest
from conftest import BINARY, ROOT

CASES = """
- { id: first, query: a, checks: [contains: a] }
- { description: "knows b::c", query: b, checks: [contains: missing] }
- { query: c }
"""
APP = """
import threading
together = threading.Barrier(int(open("rows.txt").read()))
def answer(query):
    with open("calls.txt", "a") as calls: calls.write(query)
    together.wait(60)
    return f"about {query}"
"""
PIPELINE = '[data]\npath = "cases.yaml"\n[variants.app]\npython = "app.py:answer"\n[metrics]\nchecks = {}\n'
GATE = "[gates]\nchecks = { must_pass = true }\n"


@pytest.fixture
def run_pytest(evalpipe):
    """Gives pytest's output and the queries asked. Each call waits until all `rows` are in flight."""
    for name, content in {"cases.yaml": CASES, "app.py": APP, "shop.eval.toml": PIPELINE + GATE}.items():
        evalpipe.write(name, content)
    env = {**evalpipe.env, "PYTHONPATH": str(ROOT / "python"), "EVALPIPE_BINARY": str(BINARY)}
    env.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", RAYON_NUM_THREADS="1")

    def run(*arguments, rows=3, code):
        evalpipe.write("rows.txt", str(rows))
        calls = evalpipe.write("calls.txt", "")
        command = [sys.executable, "-m", "pytest", "-p", "evalpipe._pytest", "-q", *arguments]
        ended = subprocess.run(command, cwd=evalpipe.folder, env=env, capture_output=True, text=True)
        assert ended.returncode == code, ended.stdout + ended.stderr
        return ended.stdout, "".join(sorted(calls.read_text()))

    return run


@pytest.mark.parametrize("options", [[], ["-p", "xdist.plugin", "-n", "2"]])
def test_each_case_is_a_test_and_all_share_one_concurrent_run(evalpipe, run_pytest, options):
    printed, asked = run_pytest(*options, code=1)
    assert "1 failed, 2 passed, 1 skipped" in printed and asked == "abc"
    for line in ["input: b", "answer: about b", "check: contains: missing"]:
        assert line in printed
    assert len(list((evalpipe.folder / ".evalpipe/runs").iterdir())) == 1


def test_only_the_selected_cases_are_paid_for(run_pytest):
    printed, asked = run_pytest("--collect-only", code=0)
    assert "shop.eval.toml::first" in printed and asked == ""
    assert run_pytest("shop.eval.toml::first", rows=1, code=0)[1] == "a"
    assert run_pytest("-k", "knows", rows=1, code=1)[1] == "b"
    assert "1 of 2 cases failed" in run_pytest("-k", "gates", code=1)[0]


def test_no_gate_another_gate_and_a_mistake_all_fail(evalpipe, run_pytest):
    evalpipe.write("other.toml", PIPELINE)
    assert "no gate was checked" in run_pytest("other.toml", code=1)[0]
    assert "below 0.9" in run_pytest("other.toml", "--evalpipe=--set=gates.checks.min=0.9", code=1)[0]
    evalpipe.write("cases.yaml", CASES.replace("contains: a", "contain: a"))
    assert "cases.yaml, line 2" in run_pytest(code=2)[0]
