"""A run's rows in `evalpipe serve`: the table, its exports, and a row's own page."""

import base64
import csv
import io
import re

import openpyxl
import pytest
from playwright.sync_api import expect
from web_fixtures import MARKUP, Site, judged_run, prompt_project, slow_link

PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="


def ids(site, run, query):
    return re.findall(r'/row\?[^"]*at=\d+">([^<]*)</a>', site.ask(f"/runs/{run}/rows?{query}").text)


def scored(evalpipe, rows, expression="1"):
    evalpipe.write("data.jsonl", rows)
    settings = ("--set", f'metrics.y={{ expr = "{expression}" }}', "--set", "max_error_rate=1")
    return evalpipe.json("run", "data.jsonl", *settings)["runs"][0]["id"]


def test_pages_of_rows_agree_with_a_plain_sort_and_filter(evalpipe):
    rows = [
        {"id": f"r{i}", "response": f'Say "Größe" {i}', "kind": "ab"[i % 2], "context": [f"你好{i}"]}
        | ({"x": i * 37 % 23} if i % 10 else {})
        for i in range(1200)
    ]
    evalpipe.write("data.jsonl", rows)
    ran = evalpipe.json(
        "run", "data.jsonl", "--set", 'metrics.y={ expr = "x" }', "--set", "data.slice_by=kind"
    )
    site, run = Site(evalpipe), ran["runs"][0]["id"]

    def named(chosen):
        return [row["id"] for row in chosen]

    falling = sorted(rows, key=lambda row: -row.get("x", -1))
    for number in (1, 7, 22, 24):
        assert ids(site, run, f"sort=y&order=desc&page={number}") == named(
            falling[50 * number - 50 : 50 * number]
        )
    assert "page 24 of 24" in site.ask(f"/runs/{run}/rows?page=999").text
    within = [row for row in rows if row["kind"] == "b" and 3 <= row.get("x", -1) <= 4]
    assert ids(site, run, "slice=kind%3Db&metric=y&min=3&max=4") == named(within[:50])
    assert ids(site, run, "state=skipped") == named(rows[:500:10])
    assert ids(site, run, "q=GR%C3%96%C3%9FE%22+119") == ["r119", *named(rows[1190:])]
    assert ids(site, run, "q=%E4%BD%A0%E5%A5%BD1024") == ["r1024"]
    assert ids(site, run, "q=response") == []
    assert "no score" in site.ask(f"/runs/{run}/rows?sort=z", status=400).text
    site.ask(f"/runs/{run}/row?at=1200", status=400)


def test_search_finds_what_a_reader_sees(evalpipe):
    texts = ["null", None, "The end.\nThe start", ["\u00dcber", "a\nThe"], {"null": "x"}]
    run = scored(evalpipe, [{"id": f"r{i}", "response": "x", "note": text} for i, text in enumerate(texts)])
    site = Site(evalpipe)
    found = {"null": ["r0"], "nthe": [], "end.+the": ["r2"], "%C3%BCber": ["r3"], "a+the": ["r3"]}
    assert {query: ids(site, run, f"q={query}") for query in found} == found
    assert "Über" in site.ask(f"/runs/{run}/row?id=r3").text


def test_bounds_on_any_metric_leave_out_latency_and_tokens(evalpipe, mock_model):
    prompt_project(evalpipe, mock_model("--reply", "5"))
    run, site = evalpipe.json("run")["runs"][0]["id"], Site(evalpipe)
    assert ids(site, run, "max=0.9") == ids(site, run, "min=2") == []
    assert len(ids(site, run, "metric=input_tokens&min=2")) == 6


def test_the_filter_the_table_and_the_export_agree_after_back(evalpipe, page):
    rows = [{"id": f"ticket-2026-01-{i:05}", "response": f"answer {i}", "n": i % 10} for i in range(120)]
    run = scored(evalpipe, rows, "10 // n")
    page.goto(f"{Site(evalpipe).url}/runs/{run}/rows")
    slow_link(page)

    def exported():
        with page.expect_download() as download:
            page.click("text=↓ csv")
        return len(download.value.path().read_text().splitlines()) - 1

    page.focus("[name=state]")
    for count in ("108 rows", "12 rows"):
        page.keyboard.press("ArrowDown")
        expect(page.locator("#count")).to_contain_text(count)
    expect(page.locator("[name=state]")).to_be_focused()
    assert exported() == 12
    page.go_back()
    expect(page.locator("#count")).to_contain_text("108 rows")
    expect(page.locator("[name=state]")).to_have_value("scored")
    assert exported() == 108
    page.fill("[name=q]", "answer 11")
    assert exported() == 10
    expect(page.locator("#count")).to_have_text("10 rows")
    assert page.locator(".rows tbody a").first.evaluate("link => link.scrollWidth <= link.clientWidth")


def test_a_row_page_walks_through_the_selection(evalpipe, mock_model, page):
    run = judged_run(evalpipe, mock_model())["id"]
    page.goto(f"{Site(evalpipe).url}/runs/{run}/rows?slice=lang%3Db&min=4&sort=coherence&order=desc")
    page.click(".rows >> text=r19")
    for row in ("r29", "r3"):
        page.click("text=Next row")
        expect(page.locator("h2 bdi")).to_have_text(row)
    expect(page.locator("h2")).to_contain_text("4 of 6 selected")
    page.click(".tabs >> text=Rows")
    expect(page.locator(".rows tbody a")).to_have_text(["r9", "r19", "r29", "r3", "r13", "r23"])


def test_a_call_that_failed_shows_its_prompt(evalpipe, scripted_model):
    def script(request):
        is_judge, text = "response_format" in request, request["messages"][-1]["content"]
        if "question 1" in text and not is_judge:
            return 400, {"error": {"message": "the application was refused"}}
        if is_judge:
            return 400, {"error": {"message": "the judge was refused", "code": "content_filter"}}
        return "an answer"

    prompt_project(evalpipe, scripted_model(script))
    run, site = evalpipe.json("run", "-m", "coherence", code=3)["runs"][0]["id"], Site(evalpipe)
    for row, texts in (("r1", ["Be brief.", "application was"]), ("r0", ["You assess", "judge was"])):
        last_call = site.ask(f"/runs/{run}/row?id={row}").text.split("The call behind")[-1]
        assert all(text in last_call for text in texts)


def test_a_row_reads_like_its_conversation_and_loads_nothing(evalpipe, page):
    images = [{"type": "image_url", "image_url": {"url": url}} for url in (PIXEL, "https://a.test/b.png")]
    call = {"id": "c", "type": "function", "function": {"name": "find_order", "arguments": '{"id": 7}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": MARKUP}, *images]},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "shipped"},
        {"role": "assistant", "content": "<think>It left today.</think>It is on its way."},
    ]
    run = scored(evalpipe, [{"messages": messages}])
    page.goto(f"{Site(evalpipe).url}/runs/{run}/row?at=0")
    expect(page.locator(".message")).to_contain_text([MARKUP, "find_order", "shipped", "on its way"])
    expect(page.locator(".message img")).to_have_js_property("naturalWidth", 1)
    expect(page.get_by_text("It left today.")).to_be_hidden()
    page.click("text=Reasoning")
    expect(page.get_by_text("It left today.")).to_be_visible()


def test_each_try_shows_on_the_row_page_and_to_a_blind_reviewer(evalpipe, page):
    code = "import itertools\nturns = itertools.count()\ndef answer(query):\n"
    evalpipe.write("app.py", code + "    return ['right', 'wrong', None][next(turns)].upper()\n")
    evalpipe.write("data.jsonl", [{"id": "r0", "query": "Which?"}])
    variant = '[variants.app]\npython = "app.py:answer"\nrepeats = 3\nconcurrency = 1\non_error = "fail"\n'
    metrics = "[metrics]\nright = { expr = \"response == 'RIGHT'\" }\n"
    evalpipe.write("pipeline.toml", f'[data]\npath = "data.jsonl"\n{variant}{metrics}')
    run, site = evalpipe.json("run")["runs"][0]["id"], Site(evalpipe)
    page.goto(f"{site.url}/runs/{run}/row?id=r0")
    for text, score in (("RIGHT", "right 1"), ("WRONG", "right 0"), ("AttributeError", "right 0")):
        expect(page.locator(".try").filter(has_text=re.compile(text)).locator(".chip")).to_have_text(score)
    page.goto(f"{site.url}/review/{site.queue(run, metric='right')}?reviewer=a")
    expect(page.locator(".try")).to_have_count(3)
    expect(page.locator(".try .assistant")).to_have_count(2)
    expect(page.locator(".chip")).to_have_count(0)


def test_spans_make_a_timeline(evalpipe, page):
    spans = [
        {
            "id": "c",
            "parent": "a",
            "name": "search",
            "kind": "tool",
            "start": 101,
            "seconds": 2,
            "error": "down",
        },
        {"id": "a", "name": "agent", "kind": "agent", "start": 100, "seconds": 4, "input": {"q": MARKUP}},
        {"id": "b", "parent": "a", "name": "chat", "kind": "model", "start": 100, "seconds": 1},
    ]
    run = scored(evalpipe, [{"query": "Hi", "response": "Hello", "spans": spans}])
    page.goto(f"{Site(evalpipe).url}/runs/{run}/row?at=0")
    expect(page.locator(".span bdi")).to_have_text(["agent", "chat", "search"])
    bar = page.locator(".span.failed line")
    assert (bar.get_attribute("x1"), bar.get_attribute("x2")) == ("25.0%", "75.0%")
    page.click(".span >> text=search")
    expect(page.get_by_text("down", exact=True)).to_be_visible()


def test_formulas_and_markup_stay_text_in_pages_and_exports(evalpipe):
    texts = ["=1+1", "+SUM(A1)", "@x", " -2+3", "a;=1+1", MARKUP, "你好\nworld", "007"]
    evalpipe.write("data.jsonl", [{"response": text, "=big": 10**19 + 1, "n": -2} for text in texts])
    run = evalpipe.json("run", "data.jsonl", "--set", 'metrics.m={ expr = "n / 4" }')["runs"][0]["id"]
    site = Site(evalpipe)
    assert "<img" not in site.ask(f"/runs/{run}/rows").text + site.ask(f"/runs/{run}/row?at=5").text

    exported = site.ask(f"/runs/{run}/export?format=csv").content.decode("utf-8-sig")
    lines = list(csv.reader(io.StringIO(exported)))
    assert lines[0] == ["response", "'=big", "n", "m"]
    assert [line[0] for line in lines[1:]] == [f"'{text}" for text in texts[:4]] + texts[4:]
    assert lines[1][2:] == ["-2", "-0.5"] and '"a;=1+1"' in exported

    sheet = openpyxl.load_workbook(io.BytesIO(site.ask(f"/runs/{run}/export?format=xlsx").content)).active
    assert [(cell.value, cell.data_type) for cell in sheet["A"][1:]] == [(text, "s") for text in texts]
    assert [cell.value for cell in sheet[2]][1:] == [str(10**19 + 1), -2, -0.5]
    assert site.ask(f"/runs/{run}/export?format=csv&q=SUM").text.count("\n") == 2


@pytest.mark.parametrize("column", ["checks", "tests"])
def test_a_failed_case_leads_to_each_of_its_checks(evalpipe, page, column):
    checks = [{"contains": "30 days"}, {"contains": "30"}, {"not_regex": "week"}, "short"]
    evalpipe.write(
        "cases.jsonl",
        [
            {"id": "fine", "query": "Hours?", "response": "9 to 5", column: "contains: 9"},
            {"id": "a&b", "query": "Returns?", "response": "30 weeks", column: checks},
        ],
    )
    metrics = f'checks = {{ column = "{column}" }}\nshort = {{ expr = "response | length < 20" }}'
    gates = "[gates]\nchecks = { must_pass = true }"
    evalpipe.write("pipeline.toml", f'[data]\npath = "cases.jsonl"\n[metrics]\n{metrics}\n{gates}')
    ran = evalpipe.json("run", code=1)
    [case] = ran["gates"][0]["cases"]
    page.goto(f"{Site(evalpipe).url}/runs/{ran['runs'][0]['id']}")
    expect(page.locator(".case .error .text")).to_have_text(case["faults"])
    page.get_by_role("link", name="Open the row").click()
    titles = ["contains: 30 days", "contains: 30", "not_regex: week", "short"]
    expect(page.locator(".checks code")).to_have_text(titles)
    expect(page.locator(".checks .badge")).to_have_text(["failed", "no fault", "failed", "no fault"])
    expect(page.locator(".checks .text").first).to_have_text(case["faults"][0].split(" → ")[1])


def test_a_rows_files_are_shown_from_the_store(evalpipe, page):
    content = {
        "a b.gif": base64.b64decode(PIXEL.split(",")[1]),
        "b.pdf": b"%PDF-1.4 invoice",
        "c.wav": b"RIFF\0\0\0\0WAVEfmt ",
        "d.html": MARKUP.encode(),
    }
    for name, data in content.items():
        (evalpipe.folder / name).write_bytes(data)
    evalpipe.write("data.jsonl", [{"query": "Total?", "response": "12", "doc": list(content)}])
    run = evalpipe.json("run", "data.jsonl", "-m", "length", "--set", "data.files=doc")["runs"][0]["id"]
    for name in content:
        (evalpipe.folder / name).unlink()
    site = Site(evalpipe)
    page.goto(f"{site.url}/runs/{run}/row")
    expect(page.locator(".file img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".file audio")).to_have_count(1)
    assert "doc_stored" not in page.content()
    links = page.locator(".file a").all()
    assert [link.get_attribute("download") for link in links] == list(content)
    replies = [site.ask(link.get_attribute("href")) for link in links]
    assert [reply.content for reply in replies] == list(content.values())
    kinds = ["image/gif", "application/pdf", "audio/wav", "application/octet-stream"]
    assert [reply.headers["content-type"] for reply in replies] == kinds
    for name in ("lock", "0" * 32 + ".png", "..%2Fpipeline.toml"):
        site.ask(f"/files/{name}", status=400)


def test_chosen_rows_are_added_to_a_dataset_as_the_command_adds_them(evalpipe, page):
    rows = [
        {"id": f"r{i}", "query": f"q{i}", "response": "no", "ground_truth": "old", "x": i} for i in range(5)
    ]
    run = scored(evalpipe, rows, "x")
    site = Site(evalpipe)
    slow_link(page)
    page.goto(f"{site.url}/runs/{run}/rows")
    page.get_by_label("At least").fill("2")
    page.get_by_role("button", name="Add to a dataset").click()
    expect(page.locator(".offered code")).to_have_text(["r2", "r3", "r4"])
    page.get_by_role("checkbox", name="r3").uncheck()
    page.locator("[name='reference.r4']").fill("one\ntwo")
    assert not page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")
    page.get_by_label("File").fill("sets/hard.jsonl")
    page.get_by_role("button", name="Add the ticked rows").dblclick()
    expect(page.locator("#message")).to_contain_text("Added 2 rows to sets/hard.jsonl, which now has 2.")
    evalpipe("data", "add", "same.jsonl", "--row", "r2")
    evalpipe("data", "add", "same.jsonl", "--row", "r4", "--reference", "one\ntwo")
    assert evalpipe.rows("sets/hard.jsonl") == evalpipe.rows("same.jsonl")

    page.goto(f"{site.url}/runs/{run}/row?id=r2")
    page.get_by_role("link", name="Add to a dataset").click()
    page.wait_for_url("**/add?*")
    page.get_by_label("File").fill("sets/hard.jsonl")
    page.keyboard.press("Enter")
    expect(page.locator("#message")).to_contain_text("Skipped 1 duplicate.")


def test_a_dataset_stays_within_the_project(evalpipe, tmp_path_factory):
    run, outside = (
        scored(evalpipe, [{"id": "r", "query": "q", "response": "a"}]),
        tmp_path_factory.mktemp("out"),
    )
    (evalpipe.folder / "link").symlink_to(outside)
    (evalpipe.folder / "dangling.jsonl").symlink_to(outside / "a.jsonl")
    site = Site(evalpipe)
    for file in ("", "a.py", ".a/b.jsonl", f"{outside}/a.jsonl", "link/new/a.jsonl", "dangling.jsonl"):
        refusal = site.post("/api/datasets", 400, run=run, answers=[["file", file], ["row", "r"]])
        assert "name a data file" in refusal["error"]
    assert not list(outside.iterdir())
