"""`data add`, and what comparisons say of a dataset that has changed."""

import csv
import gzip
import io
import json
import random

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tomllib
import yaml

TRICKY = 'Two lines,\nwith "quotes"; a\ttab | é 😀 <b>&_x0041_ \\ # : ]]'
LOGS = [
    {"id": "a", "question": "Known?", "answer": "BAD 1", "good": 0, "topic": "old"},
    {"id": "b", "question": TRICKY, "answer": "BAD 2", "good": 0, "topic": "new", "user": "u1"},
    {"id": "c", "question": "Fine?", "answer": "Yes", "good": 1, "topic": "new"},
    {"id": "d", "question": f" {TRICKY}  ", "answer": "BAD 3", "good": 0, "topic": "new"},
]
OLD = {"Input": "Known?", "expected": "Yes", "topic": "old"}
NEW = {"Input": TRICKY, "expected": None, "topic": "new"}


def run_on(evalpipe, rows, tables=""):
    evalpipe.write("logs.jsonl", rows)
    metrics = '[metrics]\nok = { expr = "good == 1" }\n'
    evalpipe.write("pipeline.toml", f'[data]\npath = "logs.jsonl"\n{metrics}{tables}')
    return evalpipe.json("run")


def text_format(text, parse, encoding="utf-8"):
    return (lambda path: path.write_bytes(text.encode(encoding))), (
        lambda path: parse(path.read_bytes().decode(encoding))
    )


def table(separator, skipped=0):
    def parse(text):
        lines = io.StringIO(text.replace("\r\n", "\n"), newline="")
        [next(lines) for _ in range(skipped)]
        return [{k: v or None for k, v in row.items()} for row in csv.DictReader(lines, delimiter=separator)]

    return parse


def write_workbook(path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes for the team"])
    sheet = workbook.create_sheet("Cases & more")
    sheet.append(list(OLD))
    sheet.append(list(OLD.values()))
    sheet["A1"].font = sheet["A3"].font = sheet["A9"].font = openpyxl.styles.Font(bold=True)
    workbook.save(path)


def read_workbook(path):
    workbook = openpyxl.load_workbook(path)
    assert workbook.active["A1"].value == "Notes for the team" and workbook["Cases & more"]["A1"].font.bold
    header, *rows = openpyxl.load_workbook(path, read_only=True)["Cases & more"].values
    unescape = openpyxl.utils.escape.unescape
    return [{k: v and unescape(v) for k, v in zip(header, row, strict=True)} for row in rows if any(row)]


def lines(text):
    return [json.loads(line) for line in text.split("\n") if line.strip()]


FORMATS = {
    "cases.jsonl": text_format(json.dumps(OLD), lines),
    "cases.json": text_format(json.dumps([OLD], indent=4).replace("\n", "\r\n"), json.loads),
    "flat.json": text_format(json.dumps([OLD]), json.loads),
    "cases.csv": text_format("Input,expected,topic\nKnown?,Yes,old", table(",")),
    "excel.csv": text_format(
        "sep=;\r\nInput;expected;topic\r\nKnown?;Yes;old\r\n", table(";", 1), "utf-8-sig"
    ),
    "cases.tsv": text_format("Input\texpected\ttopic\r\nKnown?\tYes\told\r\n", table("\t"), "utf-16"),
    "cases.yaml": text_format(
        "# Ours\ntests:\n  - Input: Known?\n    expected: 'Yes'\n\n    topic: old\n\n# By\nowner: me\n",
        lambda text: yaml.safe_load(text)["tests"],
    ),
    "cases.toml": text_format(
        '[[cases]] # Ours\nInput = "Known?"\nexpected = "Yes"\ntopic = "old"',
        lambda text: [{"expected": None, **row} for row in tomllib.loads(text)["cases"]],
    ),
    "cases.jsonl.gz": (
        lambda path: path.write_bytes(gzip.compress(json.dumps(OLD).encode())),
        lambda path: lines(gzip.decompress(path.read_bytes()).decode()),
    ),
    "cases.parquet": (
        lambda path: pq.write_table(pa.Table.from_pylist([OLD]), path),
        lambda path: pq.read_table(path).to_pylist(),
    ),
    "cases.xlsx": (write_workbook, read_workbook),
}


@pytest.mark.parametrize("name", FORMATS)
def test_failures_join_a_file_in_its_own_columns_and_format(evalpipe, name):
    (write, read), path = FORMATS[name], evalpipe.folder / name
    write(path)
    before = path.read_bytes()
    run_on(evalpipe, LOGS)
    assert "Would add 1 row" in evalpipe("data", "add", name, "--dry-run").stdout
    assert path.read_bytes() == before

    added = evalpipe.json("data", "add", name, "--from", "latest")
    assert read(path) == [OLD, NEW]
    assert [row["from"] for row in added["added"]] == ["b"]
    assert [row["from"] for row in added["duplicates"]] == ["a", "d"]
    assert (added["rows"], added["left_out"]) == (2, ["good", "id", "user"])

    after = path.read_bytes()
    assert "Nothing is new" in evalpipe("data", "add", name).stdout
    assert path.read_bytes() == after


@pytest.mark.parametrize(
    "ending", ["jsonl", "json", "csv", "tsv", "yaml", "toml", "xlsx", "parquet", "csv.zst"]
)
def test_a_new_file_runs_and_keeps_the_bad_answer_out_of_the_response(evalpipe, ending):
    name, chance = f"new/cases.{ending}", random.Random(ending)
    pieces = [*"a\"',;|\t\n#:-[]{}\\<&é😀\x01\x85\u2028", '"""', "_x000D_", " "]
    queries = [f"q{n} " + "".join(chance.choices(pieces, k=12)) + "?" for n in range(40)]
    run_on(evalpipe, [{"question": query, "answer": "BAD", "good": 0} for query in queries])
    evalpipe.write("p.toml", f'[data]\npath = "{name}"\n[metrics]\nlength = {{}}')
    evalpipe("data", "add", name, "--worst", 20)
    assert "Write a reference under `ground_truth` for 20 new rows" in evalpipe("data", "add", name).stdout
    assert "no column `response`" in evalpipe("run", "p.toml", code=2).stderr

    evalpipe.write("app.py", "def answer(query): return query")
    evalpipe("run", "p.toml", "--set", "variants.v.python=app.py:answer", "--out", "out")
    found = evalpipe.results("out/v")
    assert [(row["response"], row["rejected_response"]) for row in found] == [(q, "BAD") for q in queries]


def test_what_a_variant_gave_stays_out_and_what_it_read_tells_rows_apart(evalpipe):
    app = "def answer(query, language): return {'response': 'BAD', 'context': 'RETRIEVED'}"
    evalpipe.write("app.py", app)
    rows = [
        {"id": n, "query": "Hi", "language": language, "response": "STALE", "context": "own", "good": 0}
        for n, language in enumerate(["de", "fr", "de"])
    ]
    run_on(evalpipe, rows, '[variants.v]\npython = "app.py:answer"\n[variants.w]\npython = "app.py:answer"')
    old = {"id": 41, "query": "Hi", "language": "de", "response": "kept", "context": "c"}
    evalpipe.write("cases.jsonl", [old])
    assert "no `response`" in evalpipe("data", "add", "cases.jsonl").stdout
    new = {"id": 42, "query": "Hi", "language": "fr", "context": "own", "ground_truth": None}
    assert evalpipe.rows("cases.jsonl") == [old, new]


def test_no_variants_column_of_answers_is_copied(evalpipe):
    variants = '[variants.v]\ncolumn = "first"\n[variants.w]\ncolumn = "second"'
    run_on(evalpipe, [{"query": "Hi", "first": "BAD 1", "second": "BAD 2", "good": 0}], variants)
    evalpipe("data", "add", "cases.jsonl")
    new = {"query": "Hi", "good": 0, "ground_truth": None, "rejected_response": "BAD 1"}
    assert evalpipe.rows("cases.jsonl") == [new]


def test_a_monitors_low_scores_join_a_dataset(evalpipe):
    def logged(text, good):
        return {"id": "r", "request": {"text": text}, "reply": {"text": "BAD"}, "good": good}

    evalpipe.write("app.jsonl", [logged("=1+1", 0), logged("Fine?", 1), logged("Why?", 0), logged("Why?", 0)])
    evalpipe.write(
        "pipeline.toml",
        '[data]\npath = "app.jsonl"\ncolumns = { query = "request.text", response = "reply.text" }\n'
        '[metrics]\nok = { expr = "good", threshold = 1 }\n[monitor]\nexport = "low.jsonl"',
    )
    evalpipe("monitor", "pipeline.toml", "--once")
    cases = evalpipe.write("cases.csv", "id,question,answer,reference,rejected_response\n")
    evalpipe("data", "add", "cases.csv", "--from", "monitor")
    assert cases.read_text().splitlines()[1:] == ['r," =1+1",,,BAD', "r-2,Why?,,,BAD"]
    assert evalpipe.json("data", "add", "cases.csv", "--from", "low.jsonl", "-m", "ok")["added"] == []

    evalpipe("data", "add", "same.jsonl", "--from", "low.jsonl", "--row", "r-2", "--reference", "Because.")
    (row,) = evalpipe.rows("same.jsonl")
    assert row == {
        "id": "r-2",
        "request": {"text": "Why?"},
        "good": 0,
        "ground_truth": "Because.",
        "rejected_response": "BAD",
    }


def test_a_chat_ends_where_the_assistant_is_to_speak(evalpipe):
    turns = [("human", "Hi"), ("gpt", "Hello"), ("human", "Open?"), ("gpt", "BAD")]
    chat = [{"from": speaker, "value": text} for speaker, text in turns]
    run_on(evalpipe, [{"messages": chat, "good": 0}, {"messages": chat[2:], "good": 0}])
    evalpipe("data", "add", "chats.jsonl")
    assert [row["messages"] for row in evalpipe.rows("chats.jsonl")] == [chat[:3], chat[2:3]]
    evalpipe.write("queries.jsonl", [{"query": "Old"}])
    evalpipe("data", "add", "queries.jsonl")
    assert [row["query"] for row in evalpipe.rows("queries.jsonl")] == ["Old", chat[:3], "Open?"]

    run_on(evalpipe, [{"query": text, "response": "BAD", "good": 0} for text in ["Open?", "New"]])
    evalpipe("data", "add", "chats.jsonl")
    assert [row["messages"] for row in evalpipe.rows("chats.jsonl")[2:]] == [
        [{"role": "user", "content": "New"}]
    ]


def test_the_pipeline_says_how_its_own_file_is_laid_out(evalpipe):
    evalpipe.write("new.jsonl", [{"query": "New", "context": ["a", "b"], "ground_truth": "R"}])
    table = evalpipe.write("t.csv", "Old,x,y\n")
    layout = 'header = ["ask", "context", "answer"]\nsplit = { context = "/" }'
    columns = 'columns = { query = "ask", ground_truth = "answer" }'
    evalpipe.write("pipeline.toml", f'[data]\npath = "t.csv"\n{layout}\n{columns}')
    evalpipe("data", "add", "t.csv", "--from", "new.jsonl")
    assert table.read_text() == "Old,x,y\nNew,a/b,R\n"

    document = evalpipe.write("d.json", '{"set": {"examples": [{"query": "Old"}]}, "after": [1]}')
    evalpipe.write("pipeline.toml", '[data]\npath = "d.json"\nrows = "set.examples"')
    evalpipe("data", "add", "d.json", "--from", "new.jsonl")
    examples = [{"query": "Old"}, {"query": "New", "ground_truth": "R"}]
    assert json.loads(document.read_text()) == {"set": {"examples": examples}, "after": [1]}


def test_parquet_keeps_its_types(evalpipe):
    schema = pa.schema(
        {
            "id": pa.int32(),
            "query": pa.large_string(),
            "ground_truth": pa.list_(pa.string()),
            "topic": pa.dictionary(pa.int8(), pa.string()),
            "about": pa.struct({"level": pa.float64()}),
        }
    )
    old = {"id": 7, "query": "Old", "ground_truth": ["a"], "topic": "t", "about": {"level": 1.5}}
    path = evalpipe.folder / "cases.parquet"
    pq.write_table(pa.Table.from_pylist([old], schema), path)
    evalpipe.write("new.jsonl", [{"query": "New", "expected": "b", "topic": "u", "about": {"level": 2}}])
    evalpipe("data", "add", path, "--from", "new.jsonl")
    new = {"id": 8, "query": "New", "ground_truth": ["b"], "topic": "u", "about": {"level": 2.0}}
    assert (pq.read_table(path).to_pylist(), pq.read_table(path).schema) == ([old, new], schema)


@pytest.mark.parametrize(
    ("content", "options", "said"),
    [
        ("query,expected,n\nq,a,1\nTotal,,1\n", [], "totals"),
        ("prompt,expected\nq,a\n", [], "no column for the query"),
        ("query,topic\nq,a\n", ["--row", "b", "--reference", "R"], "no column for a reference"),
        ('query,topic\n"q,a\n', [], "line 2"),
        ("query\nq\n", ["--row", "zz"], "no row `zz`"),
        ("query\nq\n", ["-m", "zz"], "no score `zz`"),
        ("query\nq\n", ["--from", "gone.jsonl"], "no such file"),
    ],
)
def test_a_refusal_leaves_the_file_as_it_was(evalpipe, content, options, said):
    run_on(evalpipe, LOGS)
    path = evalpipe.write("cases.csv", content)
    assert said in evalpipe("data", "add", "cases.csv", *options, code=2).stderr
    assert path.read_text() == content


def test_additions_at_once_lose_nothing(evalpipe):
    for n in range(6):
        evalpipe.write(f"{n}.jsonl", [{"query": f"q{n}"}])
    started = [evalpipe.start("data", "add", "cases.jsonl", "--from", f"{n}.jsonl") for n in range(6)]
    assert [process.wait() for process in started] == [0] * 6
    assert sorted(row["query"] for row in evalpipe.rows("cases.jsonl")) == [f"q{n}" for n in range(6)]


@pytest.mark.parametrize("variant", ["", '[variants.v]\npython = "app.py:answer"\n'])
def test_a_comparison_names_the_rows_that_were_added_removed_or_edited(evalpipe, variant):
    evalpipe.write("app.py", "def answer(query): return 'a'")
    gated = "[metrics]\nf1_score = {}\n[gates]\nf1_score = { max_drop = 0.5 }\n"
    evalpipe.write("pipeline.toml", f'[data]\npath = "d.jsonl"\n{variant}{gated}')
    rows = [{"id": f"r{n}", "query": f"q{n}", "response": "a", "expected": "a"} for n in range(30)]
    evalpipe.write("d.jsonl", rows)
    evalpipe("run")
    rows[5]["response"] = "a a"
    evalpipe.write("d.jsonl", rows[::-1])
    assert "rows" not in evalpipe.json("run")["comparisons"][0]

    rows[9]["expected"] = "a b"
    evalpipe.write("d.jsonl", rows)
    edited = {"count": 1, "rows": [{"id": "r9", "columns": ["expected"]}]}
    assert evalpipe.json("run")["comparisons"][0]["rows"]["edited"] == edited

    rows[3]["query"] = "other"
    evalpipe.write(
        "d.jsonl", [*rows[1:], *({**rows[0], "id": f"n{n}", "query": f"new {n}"} for n in range(7))]
    )
    evalpipe("run", code=None)
    said = " ".join(evalpipe("compare", "latest~1", "latest").stdout.split())
    for line in [
        "7 rows added: n0, n1, n2, n3, n4, and 2 more",
        "1 row removed: r0",
        "1 row edited: r3 (query)",
    ]:
        assert line in said
