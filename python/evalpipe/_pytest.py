"""The pytest plugin: a test for each case of a pipeline, and one run of evalpipe for them all."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest

from ._binary import environment, find_binary
from ._result import Result

GATES = "gates"
POLL_SECONDS = 0.05


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("evalpipe_files", "names of the pipelines to collect", "args", ["*.eval.toml"])
    parser.getgroup("evalpipe").addoption(
        "--evalpipe",
        action="append",
        default=[],
        metavar="OPTION",
        help="an option for `evalpipe run`, as in --evalpipe=--no-cache; may be repeated",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "evalpipe: a case or the gates of an evalpipe pipeline")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Suite | None:
    is_named = file_path.suffix == ".toml" and parent.session.isinitpath(file_path)
    is_listed = any(fnmatch(file_path.name, pattern) for pattern in parent.config.getini("evalpipe_files"))
    if file_path.name != "pyproject.toml" and (is_named or is_listed):
        return Suite.from_parent(parent, path=file_path)
    return None


def pytest_collection_finish(session: pytest.Session) -> None:
    for item in session.items:
        if isinstance(item, SuiteItem):
            item.suite.selected.append(item)


class Suite(pytest.File):
    """One pipeline. Collecting it calls nothing; the first of its tests runs all that were selected."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.selected: list[SuiteItem] = []
        self.size = 0
        self.ended: dict[str, Any] | None = None

    def collect(self) -> Iterator[SuiteItem]:
        listing = self.evalpipe("--list-cases")
        if "error" in listing:
            raise self.CollectError(listing["error"])
        self.size = len(listing["cases"])
        seen = {GATES: 1}
        for case in listing["cases"]:
            # pytest parts a test's address at these.
            name = case["name"].replace("::", ": :").replace("[", "(").replace("]", ")")
            seen[name] = seen.get(name, 0) + 1
            name = name if seen[name] == 1 else f"{name} ({seen[name]})"
            yield CaseItem.from_parent(self, name=name, row=case["id"])
        yield GatesItem.from_parent(self, name=GATES)

    def evalpipe(self, *options: str) -> dict[str, Any]:
        """What `run --json` prints, with its log under `log`."""
        given = self.config.getoption("evalpipe")
        command = [find_binary(), "run", "--json", *options, *given, "--", str(self.path)]
        env = {**environment(), "NO_COLOR": "1"}
        ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=env)
        log = ended.stderr.decode(errors="replace")
        printed = json.loads(ended.stdout) if ended.stdout.strip() else {"error": log or "evalpipe ended"}
        return {**printed, "log": log}

    def run(self) -> dict[str, Any]:
        """The report, and under `cases` each row's results by id."""
        rows = [item.row for item in self.selected if isinstance(item, CaseItem)]
        chosen = [f"--row={row}" for row in rows] if len(rows) < self.size else []
        with tempfile.TemporaryDirectory() as folder:
            junit = Path(folder, "cases.xml")
            report = self.evalpipe(f"--junit={junit}", *chosen)
            return {**report, "cases": read_cases(junit) if junit.exists() else {}}

    def report(self) -> dict[str, Any]:
        if self.ended is None:
            # An exception must not make each further test pay for another run.
            self.ended = {"error": "the run of this pipeline broke off in an earlier test"}
            self.ended = self.run_once_among_workers() if hasattr(self.config, "workerinput") else self.run()
        if "error" in self.ended:
            pytest.fail(self.ended["error"], pytrace=False)
        return self.ended

    def run_once_among_workers(self) -> dict[str, Any]:
        """Under pytest-xdist, the first worker runs the pipeline and the others wait for its report."""
        shared = Path(self.config.option.basetemp).parent / "evalpipe" / self.nodeid.encode().hex()[-200:]
        report = shared / "report.json"
        try:
            shared.mkdir(parents=True)
        except FileExistsError:
            while not report.exists():
                time.sleep(POLL_SECONDS)
            return dict(json.loads(report.read_text()))
        ended = {"error": "the run of this pipeline broke off in another worker"}
        try:
            ended = self.run()
        finally:
            (shared / "draft").write_text(json.dumps(ended))
            os.replace(shared / "draft", report)
        return ended


def read_cases(junit: Path) -> dict[str, list[dict[str, str]]]:
    """For each row's id, its result in each gated variant."""
    cases: dict[str, list[dict[str, str]]] = {}
    for test in ElementTree.parse(junit).iter("testcase"):
        properties = {entry.attrib["name"]: entry.attrib["value"] for entry in test.iter("property")}
        if "id" in properties:
            ending = next((part for part in test if part.tag in ("failure", "error", "skipped")), None)
            kind, text = ("passed", "") if ending is None else (ending.tag, ending.text or "")
            cases.setdefault(properties["id"], []).append({**properties, "kind": kind, "text": text})
    return cases


class SuiteItem(pytest.Item):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.add_marker("evalpipe")

    @property
    def suite(self) -> Suite:
        assert isinstance(self.parent, Suite)
        return self.parent

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class CaseItem(SuiteItem):
    """One row, by the pipeline's `must_pass` gates."""

    def __init__(self, row: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.row = row

    def runtest(self) -> None:
        results = self.suite.report()["cases"].get(self.row)
        if not results:
            pytest.fail(f"the run has no result for the row `{self.row}`", pytrace=False)
        faults = [
            (f"variant: {result['variant']}\n" if "variant" in result else "") + result["text"]
            for result in results
            if result["kind"] in ("failure", "error")
        ]
        if faults:
            pytest.fail("\n\n".join(faults), pytrace=False)
        if all(result["kind"] == "skipped" for result in results):
            pytest.skip("no `must_pass` gate covers this row")


class GatesItem(SuiteItem):
    """All that the cases do not show: the other gates, and whether the run is complete."""

    def runtest(self) -> None:
        report = self.suite.report()
        self.add_report_section("call", "evalpipe", report["log"])
        has_cases = any(isinstance(item, CaseItem) for item in self.suite.selected)
        gates = [
            {**gate, "outcome": "passed"} if has_cases and gate.get("cases") else gate
            for gate in report["gates"]
        ]
        try:
            Result({**report, "gates": gates}).assert_gates()
        except AssertionError as faults:
            raise pytest.fail.Exception(str(faults), pytrace=False) from None
