"""The playground: editing a prompt, trying it, and saving it."""

import re
import threading

import pytest
from playwright.sync_api import expect
from web_fixtures import Site, prompt_project, slow_link, until

KEY = "sk-not-for-anyone"
PROMPT = {"pipeline": "pipeline.toml", "table": "variants.v1", "file": "answer.prompty"}
TRY = "button:text-is('Try')"


def plain(html):
    return " ".join(re.sub("<[^>]+>", " ", html).split())


def tried(site, text, prompt=PROMPT, **settings):
    """The text of the page's panel once the try has ended."""
    address = site.post("/api/playground/try", **prompt, text=text, **{"rows": 2, **settings})["here"]
    until(lambda: "data-live" not in site.ask(address).text)
    return plain(site.ask(address).text.split('id="trial">')[1])


def version(site):
    return re.search(r'data-version="(\w+)"', site.ask("/playground").text)[1]


def test_a_prompt_is_edited_tried_marked_saved_and_run(evalpipe, mock_model, page):
    model = mock_model("--reply", "answer {score}")
    prompt_project(evalpipe, model)
    file = evalpipe.folder / "answer.prompty"
    file.chmod(0o600)
    page.goto(Site(evalpipe).url + "/playground")
    slow_link(page)
    saved = file.read_text()
    expect(page.locator("textarea")).to_have_value(saved)
    edited = saved.replace("score:2", "score:5")
    page.fill("textarea", edited)
    page.fill("[name=rows]", "2")
    page.fill("[name=model]", "other-1")
    page.dblclick(TRY)
    expect(page.locator(".answer .text")).to_have_text(["answer 2", "answer 5"] * 2)
    assert model.stats()["requests"] == 4
    expect(page.locator(".means thead")).to_contain_text("openai/other-1")
    page.locator("button:text-is('Good')").nth(1).click()
    expect(page.locator(".tally").last).to_have_text("1 of 1")
    page.reload()
    expect(page.locator("textarea")).to_have_value(edited)
    expect(page.locator("[aria-pressed=true]")).to_have_count(1)
    page.click(TRY)
    expect(page.locator(".earlier li")).to_contain_text(["2 rows", "edited 1 of 1 good"])
    assert "no runs" in evalpipe("runs").stdout
    assert file.read_text() == saved

    page.click("text=Start the full run")
    expect(page.locator("#message")).to_contain_text("Save your edit first")
    page.dblclick("#save")
    expect(page.locator("#message")).to_have_text("Saved answer.prompty.")
    assert (file.read_text(), file.stat().st_mode & 0o777) == (edited, 0o600)
    page.click("text=Start the full run")
    expect(page.locator(".job.finished")).to_be_visible()
    shown = evalpipe.json("show")
    assert (shown["rows"], shown["metrics"]["has_five"]["mean"]) == (6, 1)


def test_a_try_on_a_hanging_model_can_be_replaced_cancelled_or_left(evalpipe, scripted_model, page):
    release = threading.Event()

    def script(request):
        text = request["messages"][-1]["content"]
        if "hang" in text:
            release.wait(120)
        return (401, {"error": {"message": "wrong key"}}) if "refuse" in text else text

    prompt_project(evalpipe, scripted_model(script))
    site = Site(evalpipe)
    page.goto(site.url + "/playground")

    def start(text):
        page.fill("textarea", f"user:\n{text} {{{{query}}}}")
        page.press("textarea", "Control+Enter")

    start("hang")
    expect(page.locator(".job")).to_contain_text("Calling")
    page.reload()
    expect(page.locator(".job")).to_contain_text("Calling")
    start("second")
    expect(page.locator(".answer .text").nth(1)).to_have_text("second question 0")
    expect(page.locator("#stale")).to_be_hidden()
    page.fill("textarea", "third")
    expect(page.locator("#stale")).to_be_visible()

    start("refuse")
    expect(page.locator(".ending")).to_contain_text("no access")
    expect(page.locator("#trial")).not_to_contain_text("second question")
    start("hang again")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".ending")).to_have_text("cancelled")
    start("hang unseen")
    expect(page.locator(".job")).to_contain_text("Calling")
    page.close()
    until(lambda: site.ask("/playground").text.count("badge cancelled") == 3)
    release.set()


def test_save_writes_the_file_that_is_named_after_back_and_after_a_new_variant(evalpipe, mock_model, page):
    prompt_project(evalpipe, mock_model())
    pipeline, first = evalpipe.folder / "pipeline.toml", evalpipe.folder / "answer.prompty"
    second = evalpipe.write("second.prompty", "user:\nSecond {{query}}")
    pipeline.write_text(pipeline.read_text() + '[variants.v2]\nprompt = "second.prompty"\n')
    page.goto(Site(evalpipe).url + "/playground")
    page.click(".prompts >> text=second.prompty")
    expect(page.locator("#save")).to_have_text("Save second.prompty")
    page.go_back()
    copy = evalpipe.write("copy.prompty", first.read_text())
    pipeline.write_text('[variants.v0]\nprompt = "copy.prompty"\n' + pipeline.read_text())
    page.fill("textarea", "user:\nEdited {{query}}")
    page.click("text=Save answer.prompty")
    expect(page.locator("#message")).to_have_text("Saved answer.prompty.")
    expect(page.locator("#playground h2")).to_contain_text("answer.prompty")
    assert ["Edited" in file.read_text() for file in (first, second, copy)] == [True, False, False]


def test_another_tabs_edit_survives_back_and_reload(evalpipe, mock_model, page):
    prompt_project(evalpipe, mock_model())
    site, other, file = Site(evalpipe), page.context.new_page(), evalpipe.folder / "answer.prompty"
    for tab, text in ((page, "Mine {{query}}"), (other, "Theirs {{query}}")):
        tab.goto(site.url + "/playground")
        tab.fill("textarea", text)
    other.click("#save")
    expect(other.locator("#message")).to_contain_text("Saved")

    def leave_and_return():
        page.click(".top >> text=Runs")
        page.go_back()

    for detour in (lambda: None, leave_and_return, page.reload):
        detour()
        expect(page.locator("textarea")).to_have_value("Mine {{query}}")
        page.click("#save")
        expect(page.locator("#message")).to_contain_text("has changed")
        expect(page.locator("#conflict pre")).to_have_text("Theirs {{query}}")
        assert file.read_text() == "Theirs {{query}}"
    page.fill("textarea", "Both {{query}}")
    page.click("[data-edit=merged]")
    page.click("#save")
    expect(page.locator("#message")).to_contain_text("Saved")
    assert file.read_text() == "Both {{query}}"


@pytest.mark.parametrize(
    "text",
    [
        "---\ninputs:\n  x:\n    default: ${env:OPENAI_API_KEY}\n---\n{{ x | reverse }}",
        "---\ninputs:\n  x:\n    default: ${env:OPENAI_API_KEY:none}\n---\n{{ x | reverse }}",
        "---\ninputs:\n  x:\n    default: ${file:.env}\n---\n{{ x }}",
        "{% include '.env' %}",
        "---\nmodel:\n  configuration:\n    type: openai\n    base_url: ENDPOINT\n---\n{{ query }}",
    ],
)
def test_an_edit_reaches_no_key_hidden_file_or_other_endpoint(evalpipe, mock_model, text):
    model = mock_model()
    prompt_project(evalpipe, model)
    evalpipe.write(".env", f"OPENAI_API_KEY={KEY}\n")
    site, text = Site(evalpipe), text.replace("ENDPOINT", model.url)
    for action in ("try", "save"):
        refusal = site.post(f"/api/playground/{action}", 400, **PROMPT, text=text, rows=1, version="")
        assert "may not" in refusal["error"]
    assert model.stats()["requests"] == 0


def test_a_key_is_hidden_and_kept_but_an_example_is_ordinary_text(evalpipe, scripted_model):
    model = scripted_model()
    prompt_project(evalpipe, model)
    site, examples = Site(evalpipe), '{"sort_key": "created_at"} https://a.test/?token=abcdef123456'
    for ending in ("{{query}}", "{{query"):
        evalpipe.write(
            "answer.prompty", f"---\nmodel:\n  configuration:\n    api_key: {KEY}\n---\n{ending}\n"
        )
        assert KEY not in site.ask("/playground").text
        refusal = site.post("/api/playground/save", 400, **PROMPT, text="{{query}}", version=version(site))
        assert "holds a key" in refusal["error"]

    evalpipe.write("answer.prompty", f"user:\n{examples} {{{{query}}}}")
    assert "token=abcdef123456" in site.ask("/playground").text
    edited = f"user:\nNow {examples} {{{{query}}}}"
    tried(site, edited)
    assert all(examples in request["body"]["messages"][0]["content"] for request in model.requests)
    site.post("/api/playground/save", **PROMPT, text=edited, version=version(site))
    assert (evalpipe.folder / "answer.prompty").read_text() == edited


def test_broken_files_are_named_and_can_be_mended(evalpipe, mock_model):
    prompt_project(evalpipe, mock_model("--reply", "{score}"))
    site = Site(evalpipe)
    assert "answer.prompty" in site.post("/api/playground/try", 400, **PROMPT, text="{{ q", rows=1)["error"]
    mistake = tried(site, "{{ querry }}")
    assert "the edited answer.prompty" in mistake and "pipeline.toml" not in mistake

    evalpipe.write("answer.prompty", "user:\n{{ query")
    assert "{{ query</textarea>" in site.ask("/playground").text
    saved = site.post("/api/playground/save", **PROMPT, text="{{qestion}}", version=version(site))
    assert "cannot run yet" in saved["warning"] and "qestion" in saved["warning"]
    mended = tried(site, "{{query}} [[score:5]]")
    assert "only the edited prompt was tried" in mended and mended.count("edited 5 has_five 1") == 2

    for address in ("prompt=0:pipeline.toml", "pipeline=pipeline.toml&table=variants.v9&file=answer.prompty"):
        text = site.ask(f"/playground?{address}").text
        assert "notice failed" in text and "<textarea" not in text and "variants.v1" in text
    evalpipe.write("pipeline.toml", "[metrics]\nf1_score = {\n")
    assert "pipeline.toml, line" in site.ask("/playground").text


def test_means_are_over_the_rows_that_both_sides_scored(evalpipe, scripted_model):
    def script(request):
        text = request["messages"][-1]["content"]
        if "question 0" not in text:
            return "4"
        return (400, {"error": {"message": "no"}}) if "edited" in text else "5"

    prompt_project(evalpipe, scripted_model(script))
    assert "has_five 2 rows that both scored 0 0" in tried(Site(evalpipe), "edited {{query}}", rows=3)


def test_a_filter_narrows_the_pipelines_own(evalpipe, mock_model):
    prompt_project(evalpipe, mock_model())
    pipeline = evalpipe.folder / "pipeline.toml"
    pipeline.write_text(pipeline.read_text().replace("[data]", "[data]\nfilter = 'id > \"r2\"'"))
    site = Site(evalpipe)
    assert re.findall(r"\br\d\b", tried(site, "{{query}}", filter='id != "r3" or id == "r0"')) == ["r4", "r5"]
    for typed in ("id ==", "topic == 1"):
        mistake = tried(site, "{{query}}", filter=typed)
        assert "Only rows where: " in mistake and "pipeline.toml" not in mistake


def test_judges_and_steps_are_tried_too(evalpipe, mock_model):
    model = mock_model("--reply", "{score}")
    rows = [{"id": i, "query": f"question {i}"} for i in range(4)]
    evalpipe.write("data.jsonl", rows)
    evalpipe.write("step.jinja2", "{{query}} [[score:1]]")
    evalpipe.write("judge.jinja2", "[[score:2]] {{query}} {{response}}")
    variants = '[variants]\nv1 = { steps = [{ prompt = "step.jinja2" }] }\nv2 = { column = "query" }\n'
    metrics = '[metrics]\nown = { prompt = "judge.jinja2", scale = [1, 5] }\n'
    evalpipe.write("pipeline.toml", f'[data]\npath = "data.jsonl"\n{model.table}{variants}{metrics}')
    site = Site(evalpipe)
    judge = {**PROMPT, "table": "metrics.own", "file": "judge.jinja2"}
    step = {**PROMPT, "table": "variants.v1.steps.0", "file": "step.jinja2"}

    assert tried(site, "{{query}} {{response}} [[score:5]]", judge).count("edited 1 own 5") == 2
    # The application answered each row once, for both judges.
    assert model.stats()["requests"] == 6
    assert tried(site, "{{query}} [[score:3]]", step).count("edited 3 ") == 2
    assert "the edited judge.jinja2" in tried(site, "{{absent}}", judge)
    evalpipe.write("data.jsonl", [{**row, "response": "x" * 5000 + " recorded"} for row in rows])
    assert tried(site, "{{response}} [[score:5]]", judge).count("recorded own") == 4


def test_a_judge_of_labels_is_summed_up(evalpipe, scripted_model):
    model = scripted_model(lambda request: "rude" if "Stern" in str(request["messages"]) else "kind")
    evalpipe.write("data.jsonl", [{"response": f"answer {i}"} for i in range(2)])
    evalpipe.write("judge.jinja2", "{{response}}")
    metrics = '[metrics]\ntone = { prompt = "judge.jinja2", labels = ["kind", "rude"] }\n'
    evalpipe.write("pipeline.toml", f'[data]\npath = "data.jsonl"\n{model.table}{metrics}')
    judge = {**PROMPT, "table": "metrics.tone", "file": "judge.jinja2"}
    assert "its own rows kind 2 rude 2" in tried(Site(evalpipe), "Stern {{response}}", judge)
