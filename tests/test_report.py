"""`evalpipe report`, opened from disk in a browser."""

import pytest
from conftest import ROOT
from playwright.sync_api import expect
from web_fixtures import MARKUP, judged_run, prompt_project

REASONED = '{"reason": "it reads as a {score}", "score": {score}}'


def test_a_comparison_shows_differences_and_regressed_rows_and_loads_nothing(evalpipe, page):
    ran = evalpipe.json("run", ROOT / "pipelines/quickstart.toml")
    evalpipe("report", "latest", "--out", "new/report.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((evalpipe.folder / "new/report.html").as_uri())

    difference = ran["comparisons"][0]["metrics"]["has_fact"]
    line = page.locator(".differences tr", has_text="has_fact").first
    expect(line).to_contain_text("worse")
    expect(line).to_contain_text(f"{difference['delta']:.3f}")
    worst = page.locator(".regressed").first
    expect(worst).to_contain_text(ran["comparisons"][0]["regressed"][0]["id"])
    expect(worst.locator("del").first).to_be_visible()
    expect(page.locator(".histogram")).to_have_count(8)
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_rows_are_sorted_filtered_and_searched_and_show_reasons(evalpipe, mock_model, page):
    judged_run(evalpipe, mock_model("--reply", REASONED))
    evalpipe("report")
    page.goto((evalpipe.folder / "report.html").as_uri())
    ids = page.locator(".rows tbody th")
    expect(ids).to_have_count(25)
    page.click("text=Next")
    expect(ids).to_have_count(5)
    page.click("[data-sort=coherence]")
    page.click("[data-sort=coherence]")
    expect(ids.first).to_have_text("r4")
    page.select_option("[name=slice]", "lang=b")
    page.fill("[name=min]", "5")
    expect(ids).to_have_text(["r9", "r19", "r29"])
    page.fill("[name=q]", "QUESTION 19")
    expect(ids).to_have_text(["r19"])
    expect(page.get_by_text("it reads as a 5")).to_be_hidden()
    ids.first.click()
    expect(page.get_by_text("it reads as a 5")).to_be_visible()


def test_markup_stays_text_wherever_it_is(evalpipe, page):
    rows = [
        {"id": MARKUP, "query": MARKUP, "a": f"x {MARKUP}", "b": MARKUP, "reference": "x", MARKUP: MARKUP}
    ]
    evalpipe.write("data.jsonl", rows)
    evalpipe.write(
        "pipeline.toml",
        f"name = '{MARKUP}'\n[data]\npath = 'data.jsonl'\nslice_by = 'query'\n"
        "[variants.a]\ncolumn = 'a'\n[variants.b]\ncolumn = 'b'\n"
        f"[metrics]\nf1_score = {{}}\n'{MARKUP} label' = {{ expr = 'response' }}\n",
    )
    evalpipe("run")
    evalpipe("report")
    page.goto((evalpipe.folder / "report.html").as_uri())
    expect(page.locator(".rows tbody .prose > .text").last).to_have_text(MARKUP)
    expect(page.locator("img, body script")).to_have_count(0)


def test_the_prompt_diff_is_shown_and_no_key_is(evalpipe, mock_model):
    prompt_project(evalpipe, mock_model())
    evalpipe.write("data.jsonl", [{"query": "my key is sk-not-for-anyone"}])
    evalpipe("run")
    evalpipe.write("answer.prompty", "system:\nBe kind.\n\nuser:\n{{query}} [[score:2]]\n")
    evalpipe("run")
    evalpipe("report", "latest~1", "latest", env={"OPENAI_API_KEY": "sk-not-for-anyone"})
    text = (evalpipe.folder / "report.html").read_text(encoding="utf-8")
    assert "-Be <del>brief.</del>" in text and "+Be <ins>kind.</ins>" in text
    assert "my key is [secret removed]" in text and "sk-not-for-anyone" not in text


@pytest.mark.parametrize(("rows", "text"), [(2500, "word"), (400, "<&>" * 2000)], ids=["many", "long"])
def test_a_large_run_stays_small_and_says_which_rows_it_holds(evalpipe, rows, text):
    data = [{"id": f"r{i}", "response": text, "good": i != rows - 7} for i in range(rows)]
    evalpipe.write("data.jsonl", data)
    evalpipe("run", "data.jsonl", "--set", 'metrics.fine={ expr = "good" }')
    assert evalpipe.json("report")["bytes"] < 10e6
    page = (evalpipe.folder / "report.html").read_text(encoding="utf-8")
    assert f"This file holds {page.count('<tr tabindex'):,} of the {rows:,} rows" in page
    assert f">r{rows - 7}<" in page


def test_a_long_edit_and_a_late_difference_are_both_in_view(evalpipe, scripted_model, page):
    def script(request):
        return "word " * 1000 + ("4" if "never" in request["messages"][0]["content"] else "5")

    prompt_project(evalpipe, scripted_model(script))
    for bullet, word in (("*", "always"), ("-", "never")):
        rules = "".join(f"{bullet} Rule {n} holds {word if n == 44 else 'too'}\n" for n in range(45))
        evalpipe.write("answer.prompty", f"system:\n{rules}\nuser:\n{{{{query}}}}")
        evalpipe("run")
    evalpipe("report", "latest~1", "latest")
    page.goto((evalpipe.folder / "report.html").as_uri())
    expect(page.locator(".diff .added")).to_have_count(45)
    expect(page.locator(".diff ins").last).to_have_text("never")
    expect(page.locator(".regressed").first.locator("del, ins")).to_have_text(["5", "4"])
    terminal = evalpipe("compare", "latest~1", "latest").stdout
    assert "+ - Rule 0" in terminal and "{+4+}" in terminal


def test_runs_of_one_variant_are_told_apart(evalpipe, page):
    ids = [
        run["id"]
        for _ in range(2)
        for run in evalpipe.json("run", ROOT / "pipelines/quickstart.toml")["runs"]
    ]
    evalpipe("report", "latest~1", "latest")
    page.goto((evalpipe.folder / "report.html").as_uri())
    expect(page.locator("nav bdi")).to_contain_text(ids)
    expect(page.locator(".comparison h2")).to_contain_text(ids[1:])
    assert len(set(page.locator("th a[href^='#run-']").all_inner_texts())) == 4


def test_without_script_every_row_is_open(evalpipe, mock_model, chromium):
    judged_run(evalpipe, mock_model("--reply", REASONED))
    evalpipe("report")
    with chromium.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto((evalpipe.folder / "report.html").as_uri())
        expect(page.get_by_text("it reads as a 5").last).to_be_visible()
        for control in ("text=select one", "[name=q]", "text=Next"):
            expect(page.locator(control)).to_be_hidden()


def test_a_large_report_holds_every_failed_row(evalpipe, page):
    evalpipe.write("data.jsonl", [{"id": i, "response": "x", "n": i % 9} for i in range(2700)])
    evalpipe("run", "data.jsonl", "--set", 'metrics.share={ expr = "9 // n" }', code=3)
    evalpipe("report")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((evalpipe.folder / "report.html").as_uri())
    page.select_option("[name=state]", "failed")
    expect(page.locator("output")).to_contain_text("300 of 2000 rows")
    page.click("text=Next")
    expect(page.locator(".rows tbody tr").first).to_be_in_viewport()


def test_only_a_tracked_run_gets_a_report(evalpipe, mlflow3):
    evalpipe.write("data.jsonl", [{"response": "a tracked answer", "reference": "an answer"}])
    evalpipe("run", "data.jsonl", "-m", "f1_score")
    assert not list(evalpipe.folder.rglob("report.html"))
    ran = evalpipe.json("run", "data.jsonl", "-m", "f1_score", env={"MLFLOW_TRACKING_URI": mlflow3.url})
    tracked = mlflow3.client.get_run(ran["runs"][0]["tracking"]["run_id"])
    assert b"a tracked answer" in mlflow3.artifact(tracked, "report.html")
