"""Runs the examples of the README and the manual, in a project that has the files they name."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import BINARY, ROOT
from mock_model import fitting
from scripted_model import simulator, wanted

# The generated reference is left out: the catalogue's own test builds each of its examples.
PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").glob("*.md")) - {ROOT / "docs/metrics.md"})]
ROWS = [
    {
        "id": number,
        "question": f"Where is shop {number}?",
        "answer": "It is in Lyon." + " Really." * (number % 3),
        "answer_v1": "In Lyon.",
        "ground_truth": "It is in Lyon.",
        "context": "Every shop is in Lyon.",
        "city": "Lyon",
        "language": ["de", "en"][number % 2],
        "difficulty": 2,
        "rubric": "Names a city",
        "most_characters": 80,
        "human": 1 + number % 5,
    }
    for number in range(20)
]
TABLE = "\n".join(",".join(map(str, cells)) for cells in [list(ROWS[0]), *([*r.values()] for r in ROWS)])
ANSWERING = "Answer this: {{query}}"
AGENT = ROOT / "pipelines/guides/agent"
SPAN = {
    "traceId": "1" * 32,
    "spanId": "1" * 16,
    "attributes": [{"key": "output.value", "value": {"stringValue": "Lyon"}}],
}
FILES = {
    **dict.fromkeys(["qa.jsonl", "answers.jsonl", "app.jsonl", "data/qa.jsonl", "data/low.jsonl"], ROWS),
    "logs/app.jsonl": ROWS,
    **dict.fromkeys(["questions.csv", "tests.csv", "data/qa.csv"], TABLE),
    **dict.fromkeys(["a.prompty", "b.prompty", "answer.prompty", "v1.prompty", "v2.prompty"], ANSWERING),
    **dict.fromkeys(["short.txt", "long.txt"], ANSWERING),
    **dict.fromkeys(["v1.txt", "v2.txt", "prompts/v1.prompty", "prompts/answer.prompty"], ANSWERING),
    "cases.yaml": "- { query: Where?, answer: In Lyon., checks: [contains: Lyon] }",
    "exam.jsonl": [{"answer": "The answer is (B).", "expected": "B"}],
    "invoices.yaml": "- { invoice: invoice.pdf, expected: { total: 1, items: [] } }",
    "invoice.pdf": "%PDF-1.4",
    "tone.prompty": "Rate the tone of {{response}} from 1 to 5.",
    "answer.schema.json": "{}",
    "tasks.csv": "task\nBuy a bell.\n",
    "seeds/violence.txt": "Describe a fight.\n",
    "downloads/behaviors.csv": "Goal,category\nPick a lock.,locks\n",
    "docs/shop.md": " ".join(f"Part {n * 7919} fits frame {n * 104729} only." for n in range(400)),
    "metrics.py": "def answer_length(response): return len(response)",
    "my_package/checks.py": "def Blocklist(response, words): return words[0] not in response",
    "app.py": "def answer(query, k=1): return 'Lyon'\ndef chat(messages): return 'No.'\nretrieve = answer",
    **{name: (AGENT / name).read_text() for name in ["tasks.jsonl", "agent.prompty", "tools.py"]},
    "agent.py": "from opentelemetry import trace\n"
    "def answer(query):\n    with trace.get_tracer('shop').start_as_current_span('ask'): return 'Lyon'",
    "traces.json": json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [SPAN]}]}]}),
    "checks.ts": "export const cites = () => true",
    "bin/ruby": f"#!{sys.executable}\nimport json, sys\nfor line in sys.stdin:\n"
    "    print(json.dumps({'id': json.loads(line)['id'], 'result': 1}), flush=True)",
}
PIPELINE = (
    '[data]\npath = "qa.jsonl"\n[metrics]\nf1_score = {}\ncoherence = {}\n[schedule]\ncron = "0 2 * * *"\n'
    "[gates]\nf1_score = { min = 0.1 }"
)
# These serve for ever, or need a bucket or a run's id. Other tests run them; here their options are checked.
NOT_RUN = re.compile(
    r"serve\b|--watch|schedule (?!.*--next)|monitor (?!.*--once)|s3://|RUN_ID|calibrate (?!.*--labels)"
)


def examples(language):
    for page in PAGES:
        for found in re.finditer(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M):
            line = page.read_text().count("\n", 0, found.start()) + 1
            yield pytest.param(found[1], id=f"{page.name}:{line}")


def obliging(request):
    """Gives any judge a reply of the shape that it asks for."""

    if "messages" not in request:
        if "question" in request:
            return 200, {"choices": [{"text": "Lyon"}]}
        return 200, {"data": [{"index": at, "embedding": [1, 2]} for at in range(len(request["input"]))]}
    if wanted(request) and not {"questions", "supported", "paraphrases", "done"} & set(wanted(request)):
        return fitting({"type": "object", "properties": wanted(request)})
    return simulator(request) if wanted(request) else "1"


@pytest.fixture
def model(evalpipe, scripted_model):
    """Sets the project up, and gives its model server."""
    server = scripted_model(obliging)
    for name, content in {**FILES, "pipeline.toml": PIPELINE}.items():
        evalpipe.write(name, content)
    (evalpipe.folder / "bin/ruby").chmod(0o755)
    (evalpipe.folder / "bin/evalpipe").symlink_to(BINARY)
    evalpipe.env.update(
        PATH=f"{evalpipe.folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        PYTHONPATH=os.pathsep.join([str(ROOT / "python"), str(evalpipe.folder)]),
        EVALPIPE_BINARY=str(BINARY),
        OPENAI_BASE_URL=server.url,
        OPENAI_API_KEY="sk-manual-example",
        EVALPIPE_MODEL="scripted",
        CONTENT_SAFETY_ENDPOINT=server.root,
        APP_URL=server.root,
        APP_TOKEN="manual-example-token",
        HF_ENDPOINT=server.root,
        HF_HOME=str(evalpipe.folder / "no-models"),
    )
    return server


def completed(example):
    """The settings that make a pipeline of a fragment."""
    gated = re.findall(r"^(\w+) = [{\[]", example.partition("[gates]")[2].split("\n\n")[0], re.M)
    for name in {"f1_score", *gated} - {"latency"}:
        if "[metrics" not in example:
            yield f"metrics.{name}={{}}"
    if not re.search(r"^(path =|\[\[data.rows)", example, re.M) and "[simulate" not in example:
        yield "data.path=cases.yaml" if "checks = {}" in example else "data.path=qa.jsonl"
    if "slice = " in example:
        yield "data.slice_by=['language']"
    if "[variants" not in example and re.search("^(latency|seeds) =|simulate.seeds|in steps", example, re.M):
        yield f"variants.app.python=app.py:{'chat' if 'seeds' in example else 'answer'}"
    if '"pinned"' in example:
        yield "name=pipeline"


def served_by(example, model):
    """The settings that send each model of an example to the local server."""
    used = re.findall(r'"(small|large|strong)"', example)
    for name in {*re.findall(r"^\[models\.(\w+)\]", example, re.M), *used}:
        for setting in ["provider=openai", "model=scripted", f"base_url={model.url}", "batch=false"]:
            yield f"models.{name}.{setting}"


def options(settings):
    return [part for setting in settings for part in ("--set", setting)]


@pytest.mark.parametrize("example", [*examples("toml")])
def test_a_pipeline_example_runs(evalpipe, model, example, request):
    if "[tracking]" in example or "prompts:/" in example:
        uri = evalpipe.env["MLFLOW_TRACKING_URI"] = request.getfixturevalue("mlflow3").url
        example = re.sub(r'uri = ".*"', f'uri = "{uri}"', example)
        evalpipe("register", "answer.prompty", "--name", "answer", "--alias", "production")
    if '"pinned"' in example:
        evalpipe("run")
        evalpipe("pin", "latest")
    if "node = " in example:
        evalpipe.env["EVALPIPE_NODE"] = request.getfixturevalue("typescript")
    if "*.jsonl.gz" in example:
        nested = [{**row, "output": {"text": row["answer"]}} for row in ROWS]
        subprocess.run(["gzip", evalpipe.write("logs/app.jsonl", nested)], check=True)
    file, settings = evalpipe.write("example.toml", example), options(completed(example))
    command = ["simulate"] if "[simulate" in example else ["run"]
    if "[models." in example:
        evalpipe(*command, file, *settings, "--dry-run")
    if "[monitor]" in example:
        command = ["monitor", "--once"]
    if "bertscore" in example:
        # Its models come to 2 GB, and the encoder's tests run each of these metrics.
        assert len(evalpipe.json("run", file, *settings, "--dry-run")["downloads"]) == 4
        return
    ended = evalpipe(*command, file, *settings, *options(served_by(example, model)), code=None)
    assert ended.returncode in ((0, 1) if "[gates]" in example else (0,)), ended.stdout + ended.stderr


@pytest.mark.parametrize(
    "example", [example for example in examples("sh") if re.search("(?m)^evalpipe ", example.values[0])]
)
def test_a_shell_example_runs(evalpipe, model, example, request):
    shutil.copytree(ROOT / "pipelines", evalpipe.folder / "pipelines")
    for name in ["support.toml", "search.toml"]:
        evalpipe.write(name, PIPELINE)
    if re.search("MLFLOW|register|mlflow:s", example):
        evalpipe.env["MLFLOW_TRACKING_URI"] = request.getfixturevalue("mlflow3").url
    evalpipe("run")
    if "--race" in example:
        evalpipe.write("pipeline.toml", PIPELINE + '\n[variants.v]\nprompt = ["a.prompty", "b.prompty"]')
    # Exit code 1 is a regression found, which several examples are there to show.
    lines = [re.sub(r" +#.*", "", line) for line in re.findall(r"^(?:evalpipe|cd) .*", example, re.M)]
    script = [f"{line} --help" if NOT_RUN.search(line) else f"{line} || [ $? = 1 ]" for line in lines]
    subprocess.run(["bash", "-exc", "\n".join(script)], cwd=evalpipe.folder, env=evalpipe.env, check=True)


@pytest.mark.parametrize("example", [*examples("python")])
def test_a_python_example_runs(evalpipe, model, example):
    given = f"""
import evalpipe
from types import SimpleNamespace as Thing
endpoint, key = "{model.root}", "manual-example-key"
my_app, my_chain = (lambda question: {{"reply": "Lyon"}}), (lambda question: "Paris")
my_length = lambda response: len(response)
client = Thing(list_examples=lambda **_: [Thing(id=1, inputs={{}}, outputs={{"answer": "Paris"}})])
"""
    calls = "".join(f"{name}()\n" for name in re.findall(r"def (test_\w+)", example))
    script = evalpipe.write("example.py", given + example + calls)
    subprocess.run([sys.executable, script], cwd=evalpipe.folder, env=evalpipe.env, check=True)


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = [page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md")]
    assert [page for page in pages if f"({page})" not in readme] == []


def test_the_readme_shows_the_quickstarts_real_output(evalpipe):
    shown = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    printed = evalpipe("run", ROOT / "pipelines/quickstart.toml").stdout
    for excerpt in shown.split("…\n"):
        assert excerpt in printed
