"""`evalpipe serve`: the list of runs, comparisons, experiments, and runs started from the browser."""

import re
import threading

from conftest import ROOT
from playwright.sync_api import expect
from web_fixtures import Site, judged_run, prompt_project, shown, until

QUICKSTART = ROOT / "pipelines/quickstart.toml"


def run_of(evalpipe, values, expression="x", gates="", code=0):
    evalpipe.write("data.jsonl", [{"id": i, "response": f"a{x}", "x": x} for i, x in enumerate(values)])
    metrics = f'[metrics]\nvalue = {{ expr = "{expression}" }}\n'
    evalpipe.write("pipeline.toml", f'[data]\npath = "data.jsonl"\n{metrics}{gates}')
    return evalpipe.json("run", code=code)["runs"][0]["id"]


def test_from_the_list_of_runs_to_the_call_behind_a_score(evalpipe, mock_model, page):
    run = judged_run(evalpipe, mock_model())["id"]
    page.goto(Site(evalpipe).url)
    page.click(f".history >> text={run}")
    expect(page.locator(".metric strong")).to_have_text("3")
    page.click(".tabs >> text=Rows")
    page.click("thead >> text=coherence")
    page.click(".rows >> text=r5")
    expect(page.locator(".exchange")).to_contain_text("You assess the coherence")
    expect(page.locator(".exchange")).to_contain_text("answer 5 [[score:1]]")


def test_compare_opens_on_the_newest_change_with_the_command_lines_figures(evalpipe, page):
    v1, v2 = (run["id"] for run in evalpipe.json("run", QUICKSTART)["runs"])
    run_of(evalpipe, [1])
    found = evalpipe.json("compare", v1, v2)
    page.goto(Site(evalpipe).url)
    expect(page.locator(f"#run-{v2} a .badge")).to_have_text(["3 worse", "1 better"])
    page.click(".top >> text=Compare")
    expect(page.locator("h2")).to_contain_text("v2 against v1")
    for name, metric in found["metrics"].items():
        if name != "words":
            cells = page.locator(".differences").first.locator("tr", has_text=name).locator("td")
            expect(cells).to_contain_text([shown(metric[key]) for key in ("delta", "baseline", "candidate")])
            expect(cells.first).to_have_text(metric["verdict"].replace("_", " "))
    worst = found["regressed"][0]
    expect(page.locator(".regressed").first).to_contain_text("reference")
    page.click(f".regressed >> text={worst['id']}")
    expect(page.locator(".against .field > .text")).to_have_text([worst["baseline"], worst["candidate"]])


def test_any_run_can_be_compared_however_many_came_after(evalpipe):
    v1, v2 = (run["id"] for run in evalpipe.json("run", QUICKSTART)["runs"])
    variants = "".join(f'v{n} = {{ column = "response" }}\n' for n in range(205))
    evalpipe.write("many.jsonl", [{"response": "x", "reference": "x"}])
    evalpipe.write(
        "many.toml", f'[data]\npath = "many.jsonl"\n[variants]\n{variants}[metrics]\nf1_score = {{}}\n'
    )
    oldest = evalpipe.json("run", "many.toml")["runs"][1]
    site = Site(evalpipe)
    for run, baseline in ((v2, v1), (oldest["id"], oldest["comparison"]["baseline"])):
        text = site.ask(f"/compare?candidate={run}").text
        assert re.findall(r'value="(\w+)" selected', text) == [baseline, run]
        assert "· f1_score 1 ·" in text


def test_a_trend_ends_at_the_latest_run_and_leads_to_its_comparison(evalpipe, page):
    run_of(evalpipe, [1] * 20, "x / 2")
    run_of(evalpipe, [1] * 20, "x * 1")
    before = run_of(evalpipe, [1] * 20, "x * 1")
    last = run_of(evalpipe, [0] * 18 + [{}] * 2, "x * 1", code=3)
    page.goto(Site(evalpipe).url)
    expect(page.locator(".trend footer")).to_contain_text("latest 0, incomplete")
    expect(page.locator(".history tbody td:last-child")).to_have_text(["0", "1", "1", "0.500*"])
    evalpipe("run", "--limit", 3)
    page.reload()
    expect(page.locator(".trend footer")).to_contain_text("Leaves out 1 later run")
    page.locator(".trend circle").nth(1).click(trial=True)
    page.locator(".trend circle").last.click()
    expect(page.locator("h2")).to_have_text(re.compile(f"{last}.* against {before}"))


def test_accepting_a_run_moves_the_gate_unless_another_tab_was_first(evalpipe, page):
    gates = "[gates]\nvalue = { max_drop = 0.1 }\n"
    run_of(evalpipe, [1] * 40, gates=gates)
    worse, worst = (run_of(evalpipe, [value] * 40, gates=gates, code=1) for value in (0.5, 0))
    site, other = Site(evalpipe), page.context.new_page()
    page.goto(f"{site.url}/runs/{worse}")
    other.goto(f"{site.url}/runs/{worst}")
    page.dblclick("text=Accept as the baseline")
    expect(page.locator("#message")).to_have_text("This run is now the baseline.")
    other.click("text=Accept as the baseline")
    expect(other.locator("#message")).to_contain_text("the baseline has changed")
    assert evalpipe.json("show", "baseline")["id"] == worse
    run_of(evalpipe, [0.5] * 40, gates=gates)


def test_a_failed_gate_leads_to_its_cause(evalpipe, scripted_model, page):
    prompt_project(evalpipe, scripted_model(lambda request: "5" if "brief" in str(request) else "4"))
    evalpipe.write("data.jsonl", [{"id": i, "query": f"question {i}"} for i in range(30)])
    pipeline = evalpipe.folder / "pipeline.toml"
    pipeline.write_text(pipeline.read_text() + "[gates]\nhas_five = { max_drop = 0.1 }\n")
    evalpipe("run")
    evalpipe.write("answer.prompty", "system:\nBe long.\n\nuser:\n{{query}} [[score:2]]\n")
    evalpipe("run", code=1)
    page.goto(Site(evalpipe).url)
    page.click(".history >> text=failed")
    page.dblclick("text=Find out why")
    expect(page.locator(".why")).to_contain_text("answer.prompty explains 100%")
    expect(page.locator(".why p").first).to_have_text(evalpipe.json("why")["answer"])
    expect(page.get_by_text("Find out why")).to_have_count(0)


def test_an_experiment_shows_quality_against_cost(evalpipe, scripted_model, page):
    def script(request):
        text, tokens = {"small": ("4", 10), "large": ("5", 200), "wordy": ("4", 900)}[request["model"][:5]]
        usage = {"prompt_tokens": 0, "completion_tokens": tokens}
        return 200, {"choices": [{"finish_reason": "stop", "message": {"content": text}}], "usage": usage}

    model = scripted_model(script)
    prompt_project(evalpipe, model)
    names, pipeline = ["small", "large", "wordy"], evalpipe.folder / "pipeline.toml"
    prices = f'base_url = "{model.url}"\ninput_price = 1\noutput_price = 10\n'
    pipeline.write_text(
        pipeline.read_text() + "".join(f'[models.{name}]\nmodel = "{name}"\n{prices}' for name in names)
    )
    ran = evalpipe.json("run", "--set", f"variants.v1.model={names}")
    page.goto(f"{Site(evalpipe).url}/experiments/{ran['runs'][0]['group']['id']}")
    expect(page.locator(".scatter .series0 title")).to_have_text(
        ["v1-small: 0 for 0.100", re.compile("v1-large: 1 for 2")]
    )
    printed = " ".join(evalpipe("show", "latest").stdout.split())
    assert page.inner_text("#verdict") in printed
    lines = page.locator(".decision tbody tr").all_inner_texts()
    assert [line.split()[0] for line in lines] == [rank["variant"] for rank in ran["ranking"]]
    assert all(" ".join(line.split()) in printed for line in lines)
    page.click(".scatter .skipped circle")
    expect(page.locator("h1")).to_contain_text("v1-wordy")


def test_the_grid_lists_the_rows_in_which_variants_differ(evalpipe, page):
    rows = [
        {"id": f"r{i}", "reference": "yes", "a": "yes" if i else "no", "b": "Yes" if i % 4 else "yes"}
        | {"c": "no" if i % 10 == 5 else "yes"}
        for i in range(30)
    ]
    evalpipe.write("data.jsonl", rows)
    variants = "".join(f'{name} = {{ column = "{name}" }}\n' for name in "abc")
    evalpipe.write(
        "pipeline.toml", f'[data]\npath = "data.jsonl"\n[variants]\n{variants}[metrics]\nf1_score = {{}}\n'
    )
    runs = evalpipe.json("run")["runs"]
    page.goto(f"{Site(evalpipe).url}/runs/{runs[0]['id']}")
    page.click("text=All variants")
    page.click(".tabs >> text=Rows")
    expect(page.locator(".grid thead b")).to_have_text(
        [shown(run["metrics"]["f1_score"]["mean"]) for run in runs]
    )
    listed = page.locator(".grid tbody th code")
    for show, expected in (("scores", [0, 5, 15, 25]), ("better", [0]), ("worse", [5, 15, 25])):
        page.select_option("[name=show]", show)
        expect(listed).to_have_text([f"r{i}" for i in expected])
    expect(page.locator(".grid tbody tr").first.locator("td .text")).to_have_text(["yes", "Yes", "no"])
    page.select_option("[name=show]", "answers")
    expect(page.locator("#count")).to_contain_text("23 rows")
    page.select_option("[name=candidate]", label="c")
    expect(listed).to_have_count(4)
    page.reload()
    page.locator(".grid .loss a").first.click()
    expect(page.locator("h2 bdi")).to_have_text("r5")


def test_the_graph_shows_what_ran(evalpipe, mock_model, page):
    prompt_project(evalpipe, mock_model())
    for name in ("b", "c"):
        evalpipe.write(f"{name}.prompty", "user:\n{{query}}")
    settings = ("--set", 'variants.v1.prompt=["b.prompty", "c.prompty"]', "--set", "gates.latency.max=0")
    run = evalpipe.json("run", *settings, code=1)["runs"][1]["id"]
    page.goto(f"{Site(evalpipe).url}/runs/{run}/pipeline")
    expect(page.locator(".node.variant .detail")).to_have_text(["prompt b.prompty", "prompt c.prompty"])
    expect(page.locator(".node.own")).to_contain_text("v1-c")
    expect(page.locator(".node.failed")).to_contain_text("max = 0")


def test_progress_waits_for_a_slow_judge_and_leaves_the_reader_alone(evalpipe, scripted_model, page):
    release = threading.Event()

    def script(request):
        text = request["messages"][-1]["content"]
        if "response_format" not in request:
            return text
        if "question 0" not in text:
            release.wait(120)
        return {"reason": "Fine.", "score": 4}

    prompt_project(evalpipe, scripted_model(script))
    site, running = Site(evalpipe), evalpipe.start("run", "-m", "coherence")
    until(lambda: "running" in site.ask("/").text or running.poll())
    page.goto(site.url)
    expect(page.locator(".history")).to_contain_text("1 of 6")
    page.focus(".history a")
    page.route("**/", lambda route: route.abort())
    expect(page.locator("#message")).to_have_text("The server does not answer.")
    page.unroute("**/")
    expect(page.locator("#message")).to_be_hidden()
    release.set()
    expect(page.locator(".history")).to_contain_text("finished")
    expect(page.locator(".history a").first).to_be_focused()


def test_a_run_from_the_browser_says_how_it_ended(evalpipe, scripted_model, page):
    release, replies = threading.Event(), []
    model = scripted_model(lambda _: replies[0] if replies else release.wait(120) and "late")
    prompt_project(evalpipe, model)
    page.goto(Site(evalpipe).url)
    page.dblclick("text=Run pipeline.toml")
    until(lambda: len(model.requests) == 6, page)
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".job.cancelled")).to_contain_text("--resume")
    assert len(model.requests) == 6
    release.set()

    pipeline = evalpipe.folder / "pipeline.toml"
    pipeline.write_text(pipeline.read_text() + "[gates]\nhas_five = { min = 1 }\n")
    for reply, outcome, text in (
        ((401, {"error": {"message": "wrong key"}}), "failed", "no access"),
        ((400, {"error": {"message": "no"}}), "incomplete", "failed on 6 of 6 rows"),
        ("4", "failed", "gate failed"),
        ("5", "passed", "See the results"),
    ):
        replies[:] = [reply]
        with page.expect_navigation():
            page.click("text=Run pipeline.toml")
        expect(page.locator(f".job.{outcome}")).to_contain_text(text)


def test_the_keyboard_alone_gets_from_the_runs_to_a_regressed_row(evalpipe, page):
    worst = evalpipe.json("run", QUICKSTART)["comparisons"][0]["regressed"][0]["id"]
    page.goto(Site(evalpipe).url)

    def follow(text):
        for _ in range(60):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.innerText").strip().startswith(text):
                assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
                with page.expect_navigation():
                    return page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reaches {text}")

    for text in ("3 worse", worst, "All variants", "Rows"):
        follow(text)
    expect(page.locator(".grid")).to_be_visible()


def test_no_page_is_wider_than_a_phone(evalpipe, mock_model, page):
    prompt_project(evalpipe, mock_model())
    evalpipe.write("other.prompty", "user:\nIn many more words, " + "please " * 30 + "{{query}}")
    ran = evalpipe.json("run", "--set", "variants.v2.prompt=other.prompty", "-m", "coherence")["runs"][1]
    site, run, group = Site(evalpipe), ran["id"], ran["group"]["id"]
    queue = site.queue(run, rubric="Long. " * 2000)
    site.post("/api/labels", queue=queue, at=0, reviewer="a", value=1, comment="word " * 50)
    site.post("/api/feedback", run=run, row="r0", value=True, user="u" * 200, comment="word " * 50)
    page.set_viewport_size({"width": 390, "height": 800})
    paths = ["/", "/compare", "/playground", "/review", "/feedback", "/new?data=data.jsonl&metric=rubric"]
    paths += [f"/runs/{run}{tab}" for tab in ("", "/rows", "/row?id=r0", "/pipeline", "/agreement")]
    paths += [f"/experiments/{group}", f"/experiments/{group}/rows", f"/review/{queue}?reviewer=a"]
    for path in paths:
        assert page.goto(site.url + path).ok, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
    expect(page.locator(".choices")).to_be_in_viewport(ratio=1)
    expect(page.locator(".top >> text=New")).to_be_in_viewport(ratio=1)
    page.goto(f"{site.url}/compare")
    change = page.locator(".differences tr", has_text="input_tokens").locator("td").nth(1)
    assert (box := change.bounding_box())["x"] + box["width"] <= 390
