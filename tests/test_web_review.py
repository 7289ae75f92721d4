"""Review queues, end users' feedback, and labels on the tracking server."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect
from web_fixtures import Site, held, judged_run, shown, slow_link, until


def row_at(site, queue, at):
    return int(re.search(r"<code>r(\d+)</code>", site.ask(f"/review/{queue}?reviewer=x&at={at}").text)[1])


def calibrate(evalpipe):
    return evalpipe.json("calibrate", "latest", "--metric", "coherence")


def test_a_blind_round_by_keyboard_with_a_correction(evalpipe, mock_model, page):
    run = judged_run(evalpipe, mock_model("--reply", '{"reason": "as the judge saw it", "score": {score}}'))
    site = Site(evalpipe)
    page.goto(site.url + "/review")
    page.select_option("[name=order]", "worst")
    page.fill("[name=size]", "3")
    page.fill("[name=rubric]", "5 is flawless")
    page.click("text=Make the queue")
    page.fill("[name=reviewer]", "李 & co")
    page.keyboard.press("Enter")
    expect(page.locator("#label")).to_contain_text("5 is flawless")
    assert "as the judge saw it" not in page.content()
    first = int(page.locator(".split code").inner_text()[1:])

    page.keyboard.press("2")
    expect(page.locator("#done")).to_have_text("1 of 3 labelled by 李 & co")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("[aria-pressed=true]")).to_have_text("2")
    page.keyboard.type("cworth 4 points")
    page.keyboard.press("Escape")
    for key, row in (("4", "Row 2"), ("1", "Row 3"), ("1", "You have labelled every row")):
        page.keyboard.press(key)
        expect(page.locator("main")).to_contain_text(row)
    page.click("text=See the agreement")
    expect(page.locator(".regressed")).to_contain_text("李 & co gave 4worth 4 points")

    found = calibrate(evalpipe)
    assert (found["n"], found["corrected"]) == (3, None)
    assert [(row["id"], row["human"], row["judge"]) for row in found["disagreements"]] == [
        (f"r{first}", 4, 1)
    ]
    page.goto(f"{site.url}/runs/{run['id']}/row?at={first}")
    expect(page.locator(".labels li")).to_contain_text(["replaced", "replaced", "worth 4 points"])


def test_a_comment_is_kept_after_a_rating_and_on_a_skipped_row(evalpipe, mock_model, page):
    run = judged_run(evalpipe, mock_model())["id"]
    site = Site(evalpipe)
    queue = site.queue(run, size=4)
    page.goto(f"{site.url}/review/{queue}?reviewer=a")
    slow_link(page)

    def press(key, then):
        page.keyboard.press(key)
        expect(page.locator("main")).to_contain_text(then)

    press("3", "Row 2")
    for comment, key, row in (
        ("on a skipped row", "ArrowLeft", "Row 1"),
        ("after it", "ArrowRight", "Row 2"),
    ):
        page.keyboard.type("c" + comment)
        page.keyboard.press("Escape")
        press(key, row)
    page.reload()
    expect(page.locator("textarea")).to_have_value("on a skipped row")
    assert "on a skipped row" in site.ask(f"/runs/{run}/row?at={row_at(site, queue, 1)}").text
    press("ArrowRight", "Row 3")
    page.dblclick(".choices >> text=2")
    expect(page.locator("main")).to_contain_text("Row 4")
    for row in ("Row 3", "Row 2", "Row 1"):
        press("ArrowLeft", row)
    expect(page.locator("textarea")).to_have_value("after it")
    press("4", "Row 4")
    press("ArrowRight", "You skipped 2 rows")
    assert calibrate(evalpipe)["n"] == 2


def test_keys_typed_during_a_save_label_no_unread_row(evalpipe, mock_model, page):
    run = judged_run(evalpipe, mock_model())["id"]
    site = Site(evalpipe)
    queue = site.queue(run, form="thumbs")
    page.goto(f"{site.url}/review/{queue}?reviewer=a")
    with held(page, "**/api/labels"):
        page.keyboard.type("bgcwrong thing")
    expect(page.locator("[aria-pressed=true]")).to_contain_text("Bad")
    page.keyboard.type(", bad grammar")
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowRight")
    expect(page.locator("main")).to_contain_text("Row 2")
    assert "wrong thing, bad grammar" in site.ask(f"/review/{queue}?reviewer=a&at=0").text

    with held(page, "**/api/labels"):
        page.keyboard.press("g")
        page.keyboard.press("ArrowLeft")
    expect(page.locator("[aria-pressed=true]")).to_contain_text("Good")
    expect(page.locator("main")).to_contain_text("Row 2")
    page.route("**/review/*", lambda route: route.abort())
    page.keyboard.press("b")
    expect(page.locator("#message")).to_contain_text("Your work is saved")
    assert calibrate(evalpipe)["n"] == 2


def test_ten_is_one_label_and_a_new_scale_keeps_the_agreement(evalpipe, scripted_model, page):
    def judged(factor, *arguments):
        model = scripted_model(lambda request: str(factor * int(re.search(r"score:(\d)", str(request))[1])))
        own = f'coherence = {{ template = "{{{{response}}}} {{{{lang}}}}", scale = [0, {5 * factor}] }}'
        evalpipe.write("pipeline.toml", f'[data]\npath = "data.jsonl"\n{model.table}[metrics]\n{own}\n')
        return evalpipe.json("run", *arguments)["runs"][0]["id"]

    rows = [
        {"id": f"r{i}", "response": f"score:{i}", "lang": "read by it", "human": "unread"} for i in range(6)
    ]
    evalpipe.write("data.jsonl", rows)
    site = Site(evalpipe)
    queue = site.queue(judged(2), order="worst")
    page.goto(f"{site.url}/review/{queue}?reviewer=a&at=5")
    assert "read by it" in page.content() and "unread" not in page.content()
    page.keyboard.type("10")
    expect(page.locator("#done")).to_contain_text("1 of 6")
    for at in range(5):
        site.post("/api/labels", queue=queue, at=at, reviewer="a", value=2 * at)
    assert calibrate(evalpipe)["kappa"] == 1
    judged(1, "--responses", "latest")
    found = calibrate(evalpipe)
    assert (found["kappa"], found["mean_difference"]) == (1, 0) and "from 0 to 10" in str(found["notes"])


def test_every_page_shares_labels_across_responses_as_calibrate_does(evalpipe, mock_model, page):
    first = judged_run(evalpipe, mock_model())["id"]
    site = Site(evalpipe)

    def label(queue, rows, value, **more):
        for at in range(rows):
            site.post(
                "/api/labels", queue=queue, at=at, reviewer="a", value=value(row_at(site, queue, at)), **more
            )

    blind = site.queue(first, size=30)
    label(blind, 30, lambda row: 1 + (row + (row % 7 == 0)) % 5, comment="blind")
    alone = calibrate(evalpipe)
    second = evalpipe.json("run", "--responses", "latest")["runs"][0]["id"]
    thumbs = site.queue(second, order="worst", form="thumbs", shows_scores=True)
    label(thumbs, 10, lambda _: 1)
    found = calibrate(evalpipe)
    assert (found["n"], found["kappa"]) == (30, alone["kappa"]) and "10 labels gave way" in str(
        found["notes"]
    )
    assert found["disagreements"][0]["comments"] == ["blind"]
    for path in (f"/runs/{second}/agreement", f"/review/{thumbs}/agreement", f"/review/{blind}/agreement"):
        page.goto(site.url + path)
        figures = (found["kappa"], found["spearman"], found["judge_mean"], found["corrected"]["mean"])
        expect(page.locator(".metric strong")).to_have_text([shown(figure) for figure in figures])
        expect(page.locator(".by-queue td:nth-child(2)")).to_have_text(["10", "30"])
    assert "blind" in site.ask(f"/runs/{second}/row?id=r1").text

    pipeline = evalpipe.folder / "pipeline.toml"
    pipeline.write_text(pipeline.read_text().replace("coherence = {}", 'v2 = { type = "coherence" }'))
    renamed = evalpipe.json("run", "--responses", "latest")["runs"][0]["id"]
    assert "have labels for `coherence`" in site.ask(f"/runs/{renamed}/agreement").text


def test_equal_ratings_give_an_interval_with_some_width(evalpipe, mock_model):
    site = Site(evalpipe)
    queue = site.queue(judged_run(evalpipe, mock_model())["id"])
    for at in range(6):
        site.post("/api/labels", queue=queue, at=at, reviewer="a", value=5)
    low, high = calibrate(evalpipe)["corrected"]["ci"]
    assert 1 < low < 4.5 and high == 5


def test_a_pairwise_queue_asks_which_response_is_better(evalpipe, scripted_model, page):
    def script(request):
        text = request["messages"][-1]["content"]
        return {"reason": "Clearer.", "winner": "A" if text.index("fine") < text.index("poor") else "B"}

    pairs = [("fine", "poor"), ("poor", "fine")] * 3
    rows = [{"id": i, "query": f"q{i}", "old": old, "new": new} for i, (old, new) in enumerate(pairs)]
    evalpipe.write("data.jsonl", rows)
    variants = '[variants]\nold = { column = "old" }\nnew = { column = "new" }\n'
    table = scripted_model(script).table
    evalpipe.write(
        "pipeline.toml", f'[data]\npath = "data.jsonl"\n{table}{variants}[metrics]\npairwise = {{}}\n'
    )
    run, site = evalpipe.json("run")["runs"][1]["id"], Site(evalpipe)
    page.goto(f"{site.url}/review/{site.queue(run, metric='pairwise')}?reviewer=a")
    for done in range(1, 7):
        responses = page.locator(".response .text").all_inner_texts()
        assert sorted(responses) == ["fine", "poor"]
        page.keyboard.press("ab"[responses.index("fine")])
        expect(page.locator("#done")).to_contain_text(f"{done} of 6")
    assert evalpipe.json("calibrate", run, "--metric", "pairwise")["kappa"] == 1


def test_a_queue_is_made_once_and_can_be_removed(evalpipe, mock_model, page):
    model = mock_model()
    first, _ = (judged_run(evalpipe, model)["id"] for _ in range(2))
    site = Site(evalpipe)
    page.goto(site.url + "/review")
    slow_link(page)
    page.fill("[name=rubric]", "5 is flawless")
    page.select_option("[name=run]", first)
    page.dblclick("text=Make the queue")
    page.wait_for_url("**/review/*")
    queue = page.url.split("/")[-1]
    assert site.queue(first, id=queue) == queue
    for at, reviewer in enumerate(("a", "test", "test")):
        site.post("/api/labels", queue=queue, at=at, reviewer=reviewer, value=3)
    assert "5 is flawless" in site.ask(f"/review/{queue}?reviewer=a").text
    page.go_back()
    expect(page.locator(".queues li")).to_have_text([re.compile(f"pipeline {first}.*1 to 5, blind", re.S)])
    page.locator(".chip", has_text="test").get_by_text("remove").click()
    expect(page.locator(".queues .chip")).to_have_count(1)
    assert evalpipe.json("calibrate", first, "--metric", "coherence")["n"] == 1
    site.post("/api/labels", queue=queue, at=1, reviewer="a", value=3)
    page.click("button:text-is('Remove')")
    expect(page.locator("#message")).to_contain_text("have changed")
    page.reload()
    page.click("button:text-is('Remove')")
    expect(page.locator(".queues")).to_have_count(0)
    evalpipe("calibrate", first, "--metric", "coherence", code=2)


def test_feedback_is_counted_listed_and_searched(evalpipe, mock_model, page):
    run = judged_run(evalpipe, mock_model())["id"]
    site = Site(evalpipe)
    site.post("/api/feedback", run=run, row="r8", value=False, comment="Wrong order number")
    site.post("/api/feedback", trace_id="tr-4f1c", value=False, comment="Too slow")
    assert "waits for a tracking server" in site.process.stderr.readline()
    assert "1 label on traces must wait" in evalpipe("sync").stdout
    page.goto(site.url)
    page.click(".history >> text=1 feedback")
    expect(page.locator(".rows tbody th")).to_have_text(["r81 feedback"])
    page.goto(f"{site.url}/runs/{run}/rows?q=ORDER+number")
    expect(page.locator(".rows tbody a")).to_have_text(["r8"])
    page.goto(site.url)
    page.click("text=2 feedback from users")
    expect(page.locator(".labels li")).to_contain_text(["not sent", "Wrong order number"])


def test_acknowledged_labels_of_reviewers_at_once_survive_a_kill(evalpipe, mock_model):
    run = judged_run(evalpipe, mock_model(), rows=40)["id"]
    sites = [Site(evalpipe), Site(evalpipe)]
    queue = sites[0].queue(run, size=40)

    def label(reviewer):
        for at in range(40):
            sites[reviewer % 2].post(
                "/api/labels", queue=queue, at=at, reviewer=f"p{reviewer}", value=1 + at % 5
            )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(label, range(4)))
    for site in sites:
        site.process.kill()
        site.process.wait()
    found = calibrate(evalpipe)
    assert [(pair["n"], pair["kappa"]) for pair in found["reviewers"]] == [(40, 1)] * 6


def test_a_reviewer_is_one_however_typed_and_a_user_may_be_a_number(evalpipe, mock_model):
    run = judged_run(evalpipe, mock_model(), rows=3)["id"]
    site = Site(evalpipe)
    queue = site.queue(run)
    for at, name in enumerate(("Équipe one", " ÉQUIPE  ONE")):
        site.post("/api/labels", queue=queue, at=at, reviewer=name, value=3)
    assert "2 of 3 labelled" in site.ask(f"/review/{queue}?reviewer=%C3%A9quipe+one").text
    assert "<bdi>Équipe one</bdi> <b>2</b>" in site.ask("/review").text
    for user in (10**21 + 1, "aB", "Ab"):
        site.post("/api/feedback", run=run, row="r0", value=True, user=user)
    site.post("/api/feedback", 422, run=run, row="r0", value=True, user=[1])
    text = site.ask(f"/runs/{run}/row?at=0").text
    assert all(user in text for user in (str(10**21 + 1), "aB", "Ab"))


def test_feedback_keeps_its_run_from_pruning_and_replaces_no_reviewers_label(evalpipe, mock_model):
    model = mock_model()
    rated, unrated, latest = (judged_run(evalpipe, model, rows=1)["id"] for _ in range(3))
    site = Site(evalpipe)
    site.post("/api/feedback", run=rated, row="r0", value=True)
    assert evalpipe.json("store", "prune", "--older-than", "0s")["removed"] == [unrated]
    site.post("/api/labels", queue=site.queue(latest), at=0, reviewer="a", value=3)
    site.post("/api/feedback", run=latest, row="r0", name="coherence", value=1, user="a")
    assert "replaced" not in site.ask(f"/runs/{latest}/row?at=0").text


def test_only_randomly_drawn_labels_correct_the_mean(evalpipe, mock_model):
    run = judged_run(evalpipe, mock_model())["id"]
    site = Site(evalpipe)
    drawn, worst = site.queue(run, size=4), site.queue(run, order="worst", size=6, form="thumbs")
    rows = {row_at(site, drawn, at) for at in range(4)}
    picked = [at for at in range(6) if row_at(site, worst, at) not in rows]
    for at in range(4):
        site.post("/api/labels", queue=drawn, at=at, reviewer="a", value=4)
    for at in picked:
        site.post("/api/labels", queue=worst, at=at, reviewer="a", value=0)
    site.post("/api/feedback", run=run, row="r1", name="coherence", value=1)
    found = calibrate(evalpipe)
    assert (found["n"], found["corrected"]["n"], found["corrected"]["mean"]) == (4 + len(picked), 4, 4)
    for _ in range(2):
        evalpipe("run", "--responses", "latest")
    assert calibrate(evalpipe)["corrected"] == found["corrected"]
    for wrong in ({"value": 6}, {"at": 4}, {"reviewer": " "}):
        site.post("/api/labels", 400, **{"queue": drawn, "at": 0, "reviewer": "a", "value": 1, **wrong})


def test_labels_serve_every_run_of_the_same_responses(evalpipe, mock_model):
    first = judged_run(evalpipe, mock_model())["id"]
    labelled, between, last = (evalpipe.json("run", "--responses", "latest") for _ in range(3))
    site = Site(evalpipe)
    queue = site.queue(labelled["runs"][0]["id"], size=4)
    for at in range(4):
        site.post("/api/labels", queue=queue, at=at, reviewer="a", value=at + 1)
    shutil.rmtree(between["folders"][0])
    for run in (first, last["runs"][0]["id"]):
        assert evalpipe.json("calibrate", run, "--metric", "coherence")["n"] == 4


def test_a_queue_starts_where_a_panel_disagrees_most(evalpipe, mock_model):
    model = mock_model()
    model.table += f'[models.stern]\nmodel = "stern"\nbase_url = "{mock_model("--reply", "1").url}"\n'
    run = judged_run(evalpipe, model, metric='coherence = { models = ["default", "stern"] }')["id"]
    site = Site(evalpipe)
    queue = site.queue(run, order="disagreement")
    assert [1 + row_at(site, queue, at) % 5 for at in range(8)] == [5] * 6 + [4] * 2


def test_labels_reach_mlflow_at_once_or_after_an_outage(evalpipe, mock_model, mlflow3):
    tracked = {"MLFLOW_TRACKING_URI": mlflow3.url}
    run = judged_run(evalpipe, mock_model(), rows=1, env=tracked)
    remote = mlflow3.client.get_run(run["tracking"]["run_id"])

    def from_people():
        given = mlflow3.traces(remote)[0].info.assessments
        return sorted(
            (a.source.source_id, a.name, a.value, a.valid) for a in given if a.source.source_type == "HUMAN"
        )

    # For the outage, the run is owed to a server that has stopped.
    stopped, (state,) = mock_model(), evalpipe.folder.rglob("tracking.json")
    stopped.stop()
    claim = state.read_text()
    state.write_text(claim.replace(mlflow3.url, stopped.root))
    site = Site(evalpipe)
    queue = site.queue(run["id"])
    for value in (2, 3):
        site.post("/api/labels", queue=queue, at=0, reviewer="a", value=value, comment="why")
    site.process.kill()
    state.write_text(claim)
    assert from_people() == []
    assert [evalpipe.json("sync")["labels"]["sent"] for _ in range(2)] == [2, 0]
    assert from_people() == [("a", "coherence", 2, False), ("a", "coherence", 3, True)]

    site = Site(evalpipe, env=tracked)
    site.post("/api/feedback", run=run["id"], row="r0", value=False, user="u1")
    site.post(
        "/api/feedback", trace_id=mlflow3.traces(remote)[0].info.trace_id, name="stars", value=4, user="u2"
    )
    site.post("/api/feedback", 400, run=run["id"], row="r1", value=True)
    site.post("/api/feedback", 400, trace_id="../runs", value=True)
    until(lambda: len(from_people()) == 4)
    assert from_people()[2:] == [("u1", "user_feedback", False, True), ("u2", "stars", 4, True)]
    assert "u2" in site.ask(f"/traces/{mlflow3.traces(remote)[0].info.trace_id}").text.split("Row <bdi>r0")[1]

    site.post("/api/feedback", trace_id="tr-unknown", value=True)
    refused = evalpipe("sync", env=tracked, code=4)
    assert "refused 1 label" in refused.stderr and "lacks nothing" not in refused.stdout
