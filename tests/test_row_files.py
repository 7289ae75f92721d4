"""Images, PDFs and recordings that rows name under `files`."""

import base64
import json
import os

import pytest

CONTENT = {
    "a.png": b"\x89PNG\r\n\x1a\n" + os.urandom(50_000),
    "b.pdf": b"%PDF-1.4 invoice",
    "c.wav": b"RIFF\0\0\0\0WAVEfmt ",
}
ENCODED = {name: base64.b64encode(content).decode() for name, content in CONTENT.items()}
PATHS = "import pathlib\ndef read(doc): return f'{doc} {len(pathlib.Path(doc).read_bytes())}'"
FUNCTION = '[variants.app]\npython = "app.py:read"\n[metrics]\nlength = {}'


def project(evalpipe, docs, more):
    (evalpipe.folder / "data/scans").mkdir(parents=True, exist_ok=True)
    for name, content in CONTENT.items():
        (evalpipe.folder / "data/scans" / name).write_bytes(content)
    evalpipe.write("app.py", PATHS)
    evalpipe.write("data/rows.jsonl", [{"query": "Total?", "doc": doc} for doc in docs])
    evalpipe.write("pipeline.toml", f'[data]\npath = "data/rows.jsonl"\nfiles = ["doc"]\n{more}')


def parts(request):
    """The last message, with each file as its name."""
    content = request["body"]["messages"][-1]["content"]
    named = lambda part: next(name for name in ENCODED if ENCODED[name] in json.dumps(part))  # noqa: E731
    return content if isinstance(content, str) else [part.get("text") or named(part) for part in content]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{query}}", ["Total?", "a.png", "b.pdf", "c.wav"]),
        ("See {{doc}} {{query}}", ["See", "a.png", "b.pdf", "c.wav", "Total?"]),
        ("{% for d in doc[:2] %}-![]({{d}}){% endfor %}", ["-", "a.png", "-", "b.pdf", "c.wav"]),
    ],
)
def test_a_prompt_is_sent_the_files_where_it_prints_them(evalpipe, scripted_model, template, expected):
    model = scripted_model(lambda _: "12")
    variant = f'[variants.app]\ntemplate = "{template}"\n[metrics]\nlength = {{}}'
    project(evalpipe, [["scans/a.png", "scans\\b.pdf", "./scans/c.wav"]], model.table + variant)
    evalpipe("run")
    [request] = model.requests
    assert parts(request) == expected
    kinds = [part["type"] for part in request["body"]["messages"][-1]["content"] if "text" not in part]
    assert kinds == ["image_url", "file", "input_audio"]


def test_a_function_gets_the_path_and_an_endpoint_the_content(evalpipe, scripted_model):
    project(evalpipe, ["scans/b.pdf"], FUNCTION)
    evalpipe("run", "--out", "out")
    [row] = evalpipe.results("out/app")
    assert (row["doc"], row["response"]) == ("scans/b.pdf", f"{evalpipe.folder}/data/scans/b.pdf 16")
    app = scripted_model(lambda _: "12")
    http = (
        f'[variants.app.http]\nurl = "{app.url}"\nbody = {{ file = "{{{{doc}}}}" }}\n[metrics]\nlength = {{}}'
    )
    project(evalpipe, ["scans/b.pdf"], http)
    evalpipe("run")
    assert app.requests[0]["body"] == {"file": f"data:application/pdf;base64,{ENCODED['b.pdf']}"}


def test_content_is_stored_once_and_counts_in_ids_and_the_cache(evalpipe, scripted_model):
    model = scripted_model(lambda _: {"reason": "Fine.", "score": 4})
    judges = '\nrelevance = {}\nfluency = {}\nblind = { type = "helpfulness", files = false }'
    project(evalpipe, ["scans/a.png", "scans/b.pdf"], model.table + FUNCTION + judges)

    def run():
        model.requests.clear()
        evalpipe("run", "--out", "out")
        files = [parts(request)[-1] for request in model.requests if isinstance(parts(request), list)]
        return sorted(files)

    assert run() == ["a.png", "b.pdf"] and len(model.requests) == 6
    assert run() == []
    assert evalpipe.json("compare", "latest~1", "latest")["paired"] == 2
    stored = [path for path in (evalpipe.folder / ".evalpipe").rglob("*") if path.is_file()]
    assert [path.suffix for path in stored if path.stat().st_size > 45_000 and "cache" not in str(path)] == [
        ".png"
    ]

    (evalpipe.folder / "data/scans/b.pdf").write_bytes(CONTENT["b.pdf"][:-1] + b"E")
    model.requests.clear()
    evalpipe("run")
    assert len(model.requests) == 1
    assert evalpipe.json("compare", "latest~1", "latest")["paired"] == 1


def test_stored_responses_are_judged_with_the_files_as_they_were(evalpipe, scripted_model):
    model = scripted_model(lambda _: {"reason": "Fine.", "score": 4})
    project(evalpipe, ["scans/b.pdf"], model.table + FUNCTION)
    evalpipe("run")
    evalpipe("store", "prune", "--older-than", "1d")
    (evalpipe.folder / "data/rows.jsonl").unlink()
    (evalpipe.folder / "data/scans/b.pdf").unlink()
    evalpipe("run", "--responses", "latest", "-m", "relevance")
    assert parts(model.requests[0])[-1] == "b.pdf"


@pytest.mark.parametrize(
    ("doc", "words"),
    [
        ("scans/absent.png", "there is no file"),
        ("../pipeline.toml", "not below the dataset's folder"),
        ("link.png", "not below the dataset's folder"),
        (".env", "hidden"),
        ("scans", "not a file"),
        ("large.png", "too large"),
        ("text.png", "no image, PDF or recording"),
        ("scans/c.wav", "cannot be sent audio/wav"),
    ],
)
def test_a_file_that_cannot_be_used_exits_2_before_any_call(evalpipe, scripted_model, doc, words):
    model = scripted_model()
    table = f'{model.table}provider = "anthropic"\n'
    project(evalpipe, ["scans/a.png", doc], table + '[variants.app]\ntemplate = "Go"\n[metrics]\nlength = {}')
    (evalpipe.folder / "data/link.png").symlink_to(evalpipe.write("outside.png", "x"))
    evalpipe.write("data/.env", "A=1")
    evalpipe.write("data/text.png", "version 1 of a pointer file")
    os.truncate(evalpipe.write("data/large.png", ""), 33 << 20)
    errors = " ".join(evalpipe("run", code=2, env={"ANTHROPIC_API_KEY": "example-key"}).stderr.split())
    assert "rows.jsonl, line 2" in errors and words in errors and not model.requests


def test_a_monitor_refuses_files(evalpipe):
    project(evalpipe, ["scans/a.png"], "[metrics]\nlength = {}")
    assert "Remove `files`" in " ".join(evalpipe("monitor", "--once", code=2).stderr.split())
