"""`evalpipe serve`: a run's pages, exports, and who may ask."""

import csv
import io
import re

import openpyxl
import pytest
from playwright.sync_api import expect
from web_fixtures import MARKUP, Site, judged_run

TOKEN = "a-token-of-enough-length"


def ids(site, run, query):
    return re.findall(r'/row\?at=\d+">([^<]*)</a></th>', site.ask(f"/runs/{run}/rows?{query}").text)


def test_from_the_list_of_runs_to_the_call_behind_a_score_and_a_comparison(evalpipe, mock_model, page):
    model = mock_model()
    first = judged_run(evalpipe, model)["id"]
    second = judged_run(evalpipe, model)["id"]
    page.goto(Site(evalpipe).url)
    expect(page.locator(".trend circle")).to_have_count(2)
    page.click(f".history >> text={second}")
    expect(page.locator(".metric strong")).to_have_text("3")
    page.click(".tabs >> text=Pipeline")
    expect(page.locator(".node")).to_have_count(2)
    page.click(".tabs >> text=Rows")
    page.click("thead >> text=coherence")
    page.click(".rows >> text=r5")
    expect(page.locator(".exchange")).to_contain_text("You assess the coherence")
    expect(page.locator(".exchange")).to_contain_text("answer 5 [[score:1]]")
    page.click(".top >> text=Compare")
    page.click("button:text('Compare')")
    expect(page.locator("h2")).to_contain_text(f"{second} against {first}")
    expect(page.locator(".differences")).to_contain_text("no evidence")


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
    for number in (1, 7, 22, 24, 25):
        assert ids(site, run, f"sort=y&order=desc&page={number}") == named(
            falling[50 * number - 50 : 50 * number]
        )
    within = [row for row in rows if row["kind"] == "b" and 3 <= row.get("x", -1) <= 4]
    assert ids(site, run, "slice=kind%3Db&metric=y&min=3&max=4") == named(within[:50])
    assert ids(site, run, "state=skipped") == named(rows[:500:10])
    assert ids(site, run, "q=GR%C3%96%C3%9FE%22+119") == ["r119", *named(rows[1190:])]
    assert ids(site, run, "q=%E4%BD%A0%E5%A5%BD1024") == ["r1024"]
    assert ids(site, run, "q=response") == []
    assert "no score" in site.ask(f"/runs/{run}/rows?sort=z", status=400).text
    site.ask(f"/runs/{run}/row?at=1200", status=400)


def test_a_run_of_another_process_shows_its_progress_and_then_its_end(evalpipe, page):
    code = "import os, time\ndef wait(id):\n    while id == 'last' and not os.path.exists('go'):\n"
    evalpipe.write("slow.py", code + "        time.sleep(0.05)\n    return 1\n")
    evalpipe.write("data.jsonl", [{"id": name, "response": "x"} for name in ("a", "b", "last")])
    site = Site(evalpipe)
    running = evalpipe.start("run", "data.jsonl", "-m", "slow.py:wait")
    while "running" not in site.ask("/").text:
        assert running.poll() is None
    page.goto(site.url)
    expect(page.locator(".history")).to_contain_text("2 of 3")
    evalpipe.write("go", "")
    expect(page.locator(".history")).to_contain_text("finished")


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


def test_another_site_can_neither_read_nor_trigger(evalpipe):
    site = Site(evalpipe)
    assert "default-src 'none'" in site.ask("/").headers["content-security-policy"]
    site.ask("/", host="localhost:1234")
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test"):
        site.ask("/", status=403, host=host)
    feedback = {"trace_id": "tr-1", "value": True}
    for origin in ("http://other.test", "null", "http://127.0.0.1:1"):
        site.ask("/api/feedback", feedback, 403, origin=origin)
    site.ask("/", status=403, sec_fetch_site="cross-site", sec_fetch_dest="iframe")
    site.ask("/api/feedback", feedback, 415, content_type="text/plain")
    site.ask("/api/feedback", feedback, origin=site.url)


def test_any_address_but_loopback_needs_a_token(evalpipe, page):
    assert "EVALPIPE_TOKEN" in evalpipe("serve", "--host", "0.0.0.0", "--port", 0, code=2).stderr
    site = Site(evalpipe, env={"EVALPIPE_TOKEN": TOKEN})
    site.ask("/", status=401)
    site.ask("/?token=wrong", status=401, authorization="Bearer wrong", cookie="evalpipe=" + "0" * 64)
    site.ask("/", authorization=f"Bearer {TOKEN}")
    page.goto(f"{site.url}/?token={TOKEN}")
    expect(page.locator("h1")).to_have_text("Runs")
    assert TOKEN not in page.url


@pytest.mark.parametrize("name", ["../outside.csv", "link.csv", ".hidden.csv", "{folder}/outside.csv"])
def test_no_file_outside_the_project_is_read(evalpipe, name):
    outside = evalpipe.write("outside.csv", "response\nnot for the browser\n")
    project = evalpipe.write("project/.hidden.csv", outside.read_text()).parent
    (project / "link.csv").symlink_to(outside)
    text = Site(evalpipe, cwd=project).ask("/new?data=" + name.format(folder=evalpipe.folder)).text
    assert "the project has no file" in text and "not for the browser" not in text


def test_a_signal_ends_the_server(evalpipe):
    site = Site(evalpipe)
    assert "cannot listen" in evalpipe("serve", "--port", site.url.split(":")[-1], code=2).stderr
    site.process.terminate()
    assert site.process.wait(60) == 143
