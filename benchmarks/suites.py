"""Times test suites: beside promptfoo, and beside the same metrics applied to every row. Needs Linux.

usage: suites.py BINARY [PEERS_FOLDER] [--cases N] [--rows N]

The responses are recorded, so both tools only read, check and write. Without PEERS_FOLDER promptfoo is
left out. It is run once, and evalpipe's time is the best of three.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from peer_tools import isolate, promptfoo
from timing import Cost, made_up_rows, measure

Row = dict[str, Any]

GATE = "[gates]\nchecks = { must_pass = true }\n"
FUNCTION = "module.exports = { short: (output) => output.length < 4000 };\n"
PATTERN = "^[a-z ]+$"
METRICS = f"""
has = {{ type = "keywords", required = "WORD", substrings = true }}
lacks = {{ type = "keywords", forbidden = "xyzzy", substrings = true }}
any = {{ type = "keywords", any_of = ["a", "e"], substrings = true }}
shape = {{ type = "regex", pattern = "{PATTERN}" }}
other = {{ type = "regex", pattern = "[0-9]", forbidden = true }}
"""


def checks(word: str) -> list[Row]:
    others: list[Row] = [{"not_contains": "xyzzy"}, {"contains_any": ["a", "e"]}, {"regex": PATTERN}]
    return [{"contains": word}, *others, {"not_regex": "[0-9]"}]


def assertions(word: str) -> list[Row]:
    kinds = ["icontains", "not-icontains", "icontains-any", "regex", "not-regex"]
    return [{"type": kind, "value": next(iter(check.values()))} for kind, check in zip(kinds, checks(word))]


def own_words(row: Row) -> str:
    return " ".join(row["response"].split()[:2])


def best(binary: Path, folder: Path, pipeline: str, rows: int) -> Cost:
    (folder / "pipeline.toml").write_text(pipeline)
    costs = [measure([binary, "run", "--json", "--out", "out"], folder) for _ in range(3)]
    scores = json.loads(costs[0].output)["runs"][0]["metrics"].values()
    assert all((score["n"], score["mean"]) == (rows, 1) for score in scores), scores
    return min(costs, key=lambda cost: cost.wall)


def shown(cost: Cost) -> str:
    return f"{cost.wall:.3f} s ({cost.cpu:.3f} s of CPU)"


def beside_promptfoo(binary: Path, peers: Path | None, folder: Path, count: int, has_function: bool) -> bool:
    rows = list(made_up_rows(count, 17))
    (folder / "checks.js").write_text(FUNCTION)
    cases = (
        f"- query: {row['query']}\n  response: {row['response']}\n  checks:\n"
        + "".join(f"    - {json.dumps(check)}\n" for check in checks(own_words(row)))
        + ("    - short\n" if has_function else "")
        for row in rows
    )
    (folder / "cases.yaml").write_text("".join(cases))
    function = 'short = { node = "checks.js:short", when = "false" }\n' if has_function else ""
    ours = best(
        binary, folder, f'[data]\npath = "cases.yaml"\n[metrics]\nchecks = {{}}\n{function}{GATE}', count
    )
    title = f"{count:,} cases, five rule checks{' and a JavaScript check' if has_function else ''}"
    if peers is None:
        print(f"{title}: {shown(ours)}")
        return True

    script = [{"type": "javascript", "value": "file://checks.js:short"}] if has_function else []
    tests = [{"vars": row, "assert": assertions(own_words(row)) + script} for row in rows]
    config = {"prompts": ["{{response}}"], "providers": ["echo"], "tests": tests}
    (folder / "config.json").write_text(json.dumps(config))
    theirs = promptfoo(peers, folder / "config.json", folder, {})
    assert re.search(rf'"successes": {count}\b', (folder / "results.json").read_text())
    print(f"{title}: {shown(ours)}, promptfoo {shown(theirs)}")
    return ours.wall <= theirs.wall / 10


def beside_metrics(binary: Path, folder: Path, count: int, is_varied: bool) -> bool:
    """With `is_varied` each row looks for its own words, which the metrics read from a column."""
    with (folder / "cases.jsonl").open("w") as cases, (folder / "rows.jsonl").open("w") as plain:
        for row in made_up_rows(count, 17):
            word = own_words(row) if is_varied else "a"
            row["response"] += " a"
            cases.write(json.dumps({**row, "checks": checks(word)}) + "\n")
            plain.write(json.dumps({**row, "word": word} if is_varied else row) + "\n")
    metrics = METRICS.replace("WORD", "{{word}}" if is_varied else "a")
    as_checks = best(binary, folder, f'[data]\npath = "cases.jsonl"\n[metrics]\nchecks = {{}}\n{GATE}', count)
    as_metrics = best(binary, folder, f'[data]\npath = "rows.jsonl"\n[metrics]{metrics}', count)
    title = f"{count:,} rows, {'each with its own text' if is_varied else 'all with the same checks'}"
    print(f"{title}: {shown(as_checks)}, as metrics {shown(as_metrics)}")
    return as_checks.wall <= 2 * as_metrics.wall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda name: Path(name).resolve())
    parser.add_argument("peers", nargs="?", type=lambda name: Path(name).resolve())
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=100_000)
    given = parser.parse_args()
    if given.peers:
        isolate(given.peers, with_inspect=False)
    with tempfile.TemporaryDirectory() as scratch:
        folder, both = Path(scratch), (False, True)
        met = [beside_promptfoo(given.binary, given.peers, folder, given.cases, item) for item in both]
        met += [beside_metrics(given.binary, folder, given.rows, is_varied) for is_varied in both]
    sys.exit(0 if all(met) else "a target was missed")


if __name__ == "__main__":
    main()
