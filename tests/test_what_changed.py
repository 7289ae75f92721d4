"""Notes on runs, and the commits and files behind a difference."""

import json

from repositories import Repository

PIPELINE = """
[data]
path = "rows.jsonl"
[variants.app]
python = "app.py:answer"
[metrics]
exact_match = {}
[gates]
exact_match = { max_drop = 0.05 }
"""
FILES = {
    ".gitignore": "__pycache__\n",
    "rows.jsonl": [{"query": f"q{number}", "ground_truth": "yes"} for number in range(30)],
    "app.py": "from search import WORD\ndef answer(query): return WORD\n",
    "search.py": "WORD = 'yes'\n",
}


def test_commits_and_files_are_listed_wherever_a_change_is_shown(evalpipe, webhook):
    repository = Repository(evalpipe)
    first = repository.commit("Start", {**FILES, "pipeline.toml": PIPELINE + webhook.table})
    evalpipe("run", "--note", "the first try")
    docs = repository.commit("Write <b>docs</b>", {"docs/é a.md": "Hello"})
    broken = repository.commit("Speed up search", {"search.py": "WORD = 'never'\n"})
    evalpipe.write("docs/é a.md", "Edited")
    shown = evalpipe("run", code=1).stdout

    lines = [f"{broken[:7]} Speed up search (search.py)", f"{docs[:7]} Write <b>docs</b> (docs/é a.md)"]
    lines.append("uncommitted edits: (none) → docs/é a.md")
    for text in [shown, evalpipe("compare", "latest~1", "latest").stdout, webhook.bodies[0]["text"]]:
        assert all(line in text for line in lines), text
    assert webhook.bodies[0]["changes"][-3:] == lines
    assert lines[0] in evalpipe("compare", "latest~1", "latest", "--markdown").stdout
    evalpipe("report", "latest~1", "latest")
    page = (evalpipe.folder / "report.html").read_text()
    assert lines[0] in page and "<b>docs" not in page

    listing = " ".join(evalpipe("runs").stdout.split())
    assert f'{first[:7]}; "the first try"' in listing
    assert f"{broken[:7]}+edits; changed: " in listing and "commit, files; worse: exact_match" in listing
    assert "commit, files" in evalpipe("runs", "-n", 1).stdout
    assert [run.get("note") for run in evalpipe.json("runs")["runs"]] == [None, "the first try"]


def test_a_note_keeps_no_key(evalpipe):
    for name, content in {**FILES, "pipeline.toml": PIPELINE}.items():
        evalpipe.write(name, content)
    key = "sk-proj-4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c"
    note = evalpipe.json("run", "--note", f"with {key}", env={"OPENAI_API_KEY": key})["runs"][0]["note"]
    assert note.startswith("with ") and key not in note


def test_a_short_list_of_runs_still_says_what_changed_and_keeps_the_index_whole(evalpipe):
    def score(name, answer):
        evalpipe.write(f"{name}.jsonl", [{"response": answer, "ground_truth": "a"}])
        return evalpipe.json("run", f"{name}.jsonl", "-m", "exact_match")["runs"][0]["id"]

    ids = [score("old", "a"), score("ours", "a"), score("other", "a")]
    evalpipe("runs")
    ids.append(score("ours", "b"))
    shown = evalpipe("runs", "--limit", "1").stdout
    assert [run in shown for run in ids] == [False, False, False, True] and "changed: data" in shown
    index = (evalpipe.folder / ".evalpipe/index.jsonl").read_text()
    assert sorted(json.loads(line)["id"] for line in index.splitlines()) == sorted(ids)
