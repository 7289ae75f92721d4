"""The form that makes a pipeline from a data file."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from web_fixtures import Site, slow_link

SAVE = "button:text-is('Save')"


def save(site, status=200, **fields):
    answers = [[name, value] for name, value in {"data": "data.csv", "file": "made.toml", **fields}.items()]
    return site.post("/api/pipelines", status, answers=answers)


def test_the_run_is_of_the_pipeline_on_the_screen(evalpipe, page):
    evalpipe("init")
    started = (evalpipe.folder / "pipeline.toml").read_text()
    evalpipe.write("my answers.csv", 'question,"Bot ""said""",Gold\nWho?,the cat,the cat\nWhat?,no,yes\n')
    page.goto(Site(evalpipe).url + "/new")
    slow_link(page)
    page.select_option("[name=data]", "my answers.csv")
    expect(page.locator("[name=query]")).to_have_value("question")
    expect(page.locator("[value=f1_score]")).to_be_disabled()
    expect(page.locator("#metric-f1_score")).to_contain_text("needs")
    page.select_option("[name=response]", "question")
    page.select_option("[name=ground_truth]", "Gold")
    page.click(SAVE)
    expect(page.locator("#message")).to_contain_text("pick at least one metric")
    page.check("[value=f1_score]")
    page.press("[name=model]", "Enter")
    expect(page.locator("#drafts")).to_contain_text("f1_score = {}")
    assert not (evalpipe.folder / "pipeline-2.toml").exists()
    page.dblclick(SAVE)
    expect(page.locator("#message")).to_have_text("Saved pipeline-2.toml.")

    page.select_option("[name=response]", 'Bot "said"')
    page.check("[value=rougeL]")
    page.click("text=Save and run")
    expect(page.locator(".job.finished")).to_be_visible()
    assert {name: own["mean"] for name, own in evalpipe.json("show")["metrics"].items()} == {
        "f1_score": 0.5,
        "rougeL": 0.5,
    }
    expect(page.get_by_text("Run pipeline-2.toml")).to_be_visible()
    page.go_back()
    expect(page.locator("[value=rougeL]")).to_be_checked()
    page.uncheck("[value=rougeL]")
    page.click(SAVE)
    expect(page.locator("#message")).to_have_text("Saved pipeline-2.toml.")
    mine = evalpipe.write("pipeline-2.toml", "# edited by hand\n")
    page.click(SAVE)
    expect(page.locator("#message")).to_contain_text("is not as this form left it")
    assert (mine.read_text(), (evalpipe.folder / "pipeline.toml").read_text()) == (
        "# edited by hand\n",
        started,
    )


def test_after_back_the_picker_names_the_file_in_the_form(evalpipe, page):
    for name in ("first", "second"):
        evalpipe.write(f"{name}.csv", f"response,{name}\na,b\n")
    page.goto(Site(evalpipe).url + "/new")
    for name in ("first", "second"):
        page.select_option("[name=data]", f"{name}.csv")
        expect(page.locator("#drafts")).to_contain_text(f"{name}.csv")
    page.go_back()
    expect(page.locator("#drafts")).to_contain_text("first.csv")
    expect(page.locator("select[name=data]")).to_have_value("first.csv")


def test_the_chosen_provider_answers_the_prompt_and_judges_by_the_typed_criteria(
    evalpipe, scripted_model, page
):
    def claude(request):
        text = '{"reason": "Fine.", "score": 4}' if "Rhymes" in str(request) else "An answer"
        content = [{"type": "text", "text": text}]
        return 200, {"type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn"}

    openai, anthropic = scripted_model(), scripted_model(claude)
    env = {"OPENAI_API_KEY": "mock", "OPENAI_BASE_URL": openai.url, "EVALPIPE_MODEL": "gpt"}
    env |= {"ANTHROPIC_API_KEY": "mock", "ANTHROPIC_BASE_URL": anthropic.root}
    evalpipe.write("data.csv", "question,reference\nWho?,the cat\n")
    page.goto(Site(evalpipe, env=env).url + "/new?data=data.csv")
    page.select_option("[name=source]", "prompt")
    page.fill("textarea[name=prompt]", "user:\nPlease: {{query}}")
    page.select_option("[name=provider]", "anthropic")
    page.click("text=Judges: your own criteria")
    page.check("[value=rubric]")
    expect(page.locator("#problems")).to_contain_text("rubric needs its options")
    page.fill("[name='option.rubric.criteria']", "Rhymes")
    page.click("text=Save and run")
    expect(page.locator("#message")).to_contain_text("no model is named")
    page.fill("[name=model]", "claude-test")
    page.click("text=Save and run")
    expect(page.locator(".job.finished")).to_be_visible()
    assert evalpipe.json("show")["metrics"]["rubric"]["mean"] == 4
    assert not openai.requests and "Please: Who?" in str(anthropic.requests[0]["body"])
    page.click(".top >> text=Playground")
    expect(page.locator("textarea")).to_have_value("user:\nPlease: {{query}}")


def test_none_unmaps_a_guessed_column(evalpipe, scripted_model):
    model = scripted_model()
    evalpipe.env |= {"OPENAI_API_KEY": "mock", "OPENAI_BASE_URL": model.url, "EVALPIPE_MODEL": "gpt"}
    site = Site(evalpipe)
    for query in ("question", "query"):
        evalpipe.write("data.csv", f"id,{query},response,coherence\n1,Private?,{query} a,3\n1,Too?,b,3\n")
        file = f"{query}.toml"
        assert "already used" in save(site, 400, metric="coherence", file=file)["error"]
        save(site, metric="coherence", id="", query="", file=file)
        for again in ([], ["--responses", "latest", "--no-cache"]):
            assert evalpipe.json("run", file, *again)["runs"][0]["metrics"]["coherence_2"]["mean"] == 4
    assert model.requests and "Private?" not in str(model.requests)


def test_options_and_nested_fields_reach_the_file(evalpipe):
    evalpipe.write("data.jsonl", [{"out": {"choices": [{"text": "ORD-12 costs ${5}"}]}}])
    site = Site(evalpipe)
    assert 'value="out.choices.0.text"' in site.ask("/new?data=data.jsonl").text
    options = {"option.regex.pattern": r"ORD-\d+ ", "option.keywords.required": "costs\n\n${5}\n"}
    options |= {"option.length.max": "2", "option.length.unit": "words"}
    answers = [["data", "data.jsonl"], ["response", "out.choices.0.text"], *options.items()]
    site.post(
        "/api/pipelines", answers=answers + [["metric", name] for name in ("regex", "keywords", "length")]
    )
    means = {name: own["mean"] for name, own in evalpipe.json("run")["runs"][0]["metrics"].items()}
    assert (means["regex"], means["keywords"], means["length"]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"metric": "coherence"}, "a model is needed"),
        ({"metric": "coherence", "provider": "gemini", "model": "m"}, "GEMINI_API_KEY"),
        ({"metric": "regex"}, "needs its options"),
        ({"metric": "pairwise"}, "baseline_response"),
        ({"metric": "f1_score", "data": "chats.jsonl"}, "ground_truth"),
        ({"metric": "json_schema", "option.json_schema.schema": "../x.json"}, "the project has no file"),
        ({"metric": "bleu", "source": "prompt", "prompt": "{% include '.env' %}"}, "may not"),
        ({"metric": "bleu", "file": "../other.toml"}, "without a folder"),
        ({"metric": "bleu", "file": "app.py"}, "pipeline.toml"),
    ],
)
def test_a_pipeline_that_cannot_run_is_not_saved(evalpipe, fields, cause):
    evalpipe.write(".env", "OTHER=1\n")
    evalpipe.write("data.csv", "query,response,reference\na,b,c\n")
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    evalpipe.write("chats.jsonl", [{"messages": chat}])
    site = Site(evalpipe)
    assert cause in save(site, 400, **fields)["error"]
    assert (
        cause in site.ask("/new?" + urlencode({"data": "data.csv", **fields})).text.split('id="problems"')[1]
    )
    assert not list(evalpipe.folder.glob("made.*"))
