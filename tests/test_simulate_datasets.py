"""Questions from documents, paraphrases and typos, and where datasets are written."""

import collections
import shutil

import pytest
from conftest import ROOT
from scripted_model import simulator, wanted


def facts(name, count):
    return " ".join(f"The {name}{n} weighs {name}{n}kg and is {name}{n}cm long." for n in range(count))


def test_the_example_goes_from_documents_to_a_rag_evaluation(evalpipe, scripted_model):
    shutil.copytree(ROOT / "pipelines/simulation", evalpipe.folder, dirs_exist_ok=True)
    evalpipe.env.update(OPENAI_BASE_URL=scripted_model().url, OPENAI_API_KEY="none", EVALPIPE_MODEL="m")
    assert "made 8 of 8 rows" in evalpipe("simulate", "rag.toml").stdout
    rows = evalpipe.rows("simulated/questions.jsonl")
    assert list(collections.Counter(row["document"] for row in rows).values()) == [2] * 4
    metrics = evalpipe.json("run", "rag.toml")["runs"][0]["metrics"]
    assert (metrics["f1_score"]["mean"], metrics["groundedness"]["n"]) == (1, 8)


def test_questions_are_spread_sifted_checked_and_replaced(evalpipe, scripted_model):
    model = scripted_model()
    evalpipe.write("docs/long.txt", facts("lamp", 200))
    evalpipe.write("docs/deep/a.md", "The bell is made of brass. " + facts("bell", 5))
    evalpipe.write("docs/b.md", "The BELL is made of brass. " + facts("horn", 5))
    evalpipe.write("docs/c.md", "A rumour says so. " + facts("seat", 5))
    evalpipe.write("p.toml", model.table + '[simulate]\ndocuments = "docs"\ncount = 4\n')
    made = evalpipe.json("simulate", "p.toml")
    assert [made[key] for key in ("asked", "made", "duplicates", "unsupported")] == [4, 4, 1, 1]
    rows = evalpipe.rows("simulated.jsonl")
    assert all(row["ground_truth"] in row["context"] and len(row["context"]) <= 2500 for row in rows)
    assert not any("rumour" in row["ground_truth"] for row in rows)

    again = evalpipe.json("simulate", "p.toml")
    assert (again["usage"]["requests"], evalpipe.rows("simulated.jsonl")) == (0, rows)
    assert evalpipe.json("simulate", "p.toml", "--no-cache")["usage"]["requests"] == made["usage"]["requests"]


def test_bad_documents_are_named_and_skipped(evalpipe, scripted_model):
    evalpipe.write("docs/empty.md", "---\ntitle: Nothing\n---\n \n")
    evalpipe.write("docs/lines.jsonl", '{"Content": "Locks cost nine euros."}\n{broken\n{"other": 1}\n')
    evalpipe.write("docs/scan.pdf", "%PDF-1.7")
    (evalpipe.folder / "docs/binary.txt").write_bytes(b"\x80\x81\x00")
    (evalpipe.folder / "docs/windows.TXT").write_bytes("Pumps\r\nare blue.".encode("utf-16"))
    evalpipe.write("p.toml", scripted_model().table + '[simulate]\ndocuments = ["docs", "gone.md"]\n')
    done = evalpipe("simulate", "p.toml")
    for name in (
        "empty.md",
        "lines.jsonl, line 2",
        "lines.jsonl, line 3",
        "scan.pdf",
        "binary.txt",
        "gone.md",
    ):
        assert f"{name}: " in done.stderr
    contexts = {row["context"] for row in evalpipe.rows("simulated.jsonl")}
    assert contexts == {"Locks cost nine euros.", "Pumps\nare blue."}
    only_bad = evalpipe("simulate", "p.toml", "--set", "simulate.documents=docs/empty.md", code=2)
    assert "no document with text" in only_bad.stderr


def test_unusable_replies_are_counted_and_replace_no_dataset(evalpipe, scripted_model):
    model = scripted_model()
    evalpipe.write("a.md", facts("lamp", 3))
    evalpipe.write("p.toml", model.table + '[simulate]\ndocuments = "a.md"\ncount = 2\n')
    evalpipe("simulate", "p.toml")
    model.script = lambda request: "Sorry." if "supported" in wanted(request) else simulator(request)
    made = evalpipe.json("simulate", "p.toml", "--no-cache", code=3)
    assert [made[key] for key in ("status", "asked", "made", "unusable_replies")] == ["incomplete", 2, 0, 6]
    assert "Sorry." in made["notes"][0]
    assert len(evalpipe.rows("simulated.jsonl")) == 2


def test_paraphrases_and_typos_keep_the_reference_and_drop_the_old_response(evalpipe, scripted_model):
    evalpipe.write("qa.csv", "ID,Question,Answer,expected\n007,Where is order 1234 today?,Stale,In Oslo\n")
    table = '[simulate]\nparaphrases = 2\ntypos = 3\n[data]\npath = "qa.csv"\n'
    evalpipe.write("p.toml", scripted_model().table + table)
    evalpipe("simulate", "p.toml", "--out", "varied")
    rows = evalpipe.rows("varied/simulated.jsonl")
    assert [row["perturbation"] for row in rows] == ["original"] + ["paraphrase"] * 2 + ["typo"] * 3
    assert len({row["id"] for row in rows}) == len({row["Question"] for row in rows}) == 6
    for row in rows:
        assert (row["original_id"], row["expected"]) == ("007", "In Oslo")
        assert "1234" in row["Question"] and "Answer" not in row


def test_a_simulation_that_falls_short_spares_the_earlier_dataset(evalpipe, scripted_model):
    model = scripted_model()
    table = '[simulate]\nparaphrases = 1\ntypos = 0\nqueries = ["Where is it?", "Why so late?"]\n'
    evalpipe.write("p.toml", model.table + "concurrency = 1\n" + table)
    evalpipe("simulate", "p.toml", "--set", "max_requests=1", code=3)
    usage = evalpipe.json("simulate", "p.toml", "--resume")["usage"]
    assert (usage["requests"], usage["cached"]) == (2, 0)
    model.script = lambda request: "Sorry."
    evalpipe("simulate", "p.toml", "--no-cache", code=3)
    assert [len(evalpipe.rows(f"simulated{part}.jsonl")) for part in ("", ".partial")] == [4, 2]


def test_a_query_that_cannot_take_a_typo_is_named_and_no_failure(evalpipe):
    evalpipe.write("p.toml", '[simulate]\nparaphrases = 0\nqueries = ["2 + 2", "Where is the shop?"]\n')
    made = evalpipe.json("simulate", "p.toml")
    assert (made["asked"], made["made"]) == (3, 3) and "`2 + 2`" in made["notes"][0]


def test_no_input_and_no_ones_own_data_is_overwritten(evalpipe):
    own = evalpipe.write("mine.jsonl", [{"query": "Where is the shop?"}])
    before = own.read_text()
    evalpipe.write("p.toml", '[simulate]\nparaphrases = 0\n[data]\npath = "mine.jsonl"\n')
    assert "is an input" in evalpipe("simulate", "p.toml", "--out", "./mine.jsonl", code=2).stderr
    assert ".jsonl" in evalpipe("simulate", "p.toml", "--out", "p.toml", code=2).stderr
    others = ("--set", 'simulate.queries=["When do you open?"]')
    assert "no simulation here wrote" in evalpipe("simulate", "p.toml", *others, code=2).stderr
    evalpipe("simulate", "p.toml")
    evalpipe("simulate", "p.toml", "--set", "simulate.seed=1")
    assert own.read_text() == before
    evalpipe.write("simulated.jsonl", [{"query": "Edited by hand"}])
    assert "edited since" in evalpipe("simulate", "p.toml", code=2).stderr


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "no [simulate] table"),
        ("[simulate]", "say what to simulate"),
        ('[simulate]\ndocumnets = "a"', "Did you mean `documents`"),
        ('[simulate]\ndocuments = "a"\ntasks = ["b"]', "`tasks` is for kind"),
        ('[simulate]\ntasks = ["b"]\nmax_turns = 0', "from 1 to 100"),
        ("[simulate]\ntasks = []", "the list is empty"),
        ('[simulate]\ntasks = "gone.txt"', "no such file"),
        ('[simulate]\ntasks = ["a", 3]', "item 2 must be text"),
        ('[simulate]\ntasks = ["b"]', "needs an application"),
        ('[simulate]\ntasks = ["b"]\n[variants.a]\ntemplate = "{{ plan }}"', "it needs `plan`"),
        ('[simulate]\ninject = "context"\n[variants.a]\ntemplate = "{{ query }}"', "never reach it"),
    ],
)
def test_mistakes_are_found_before_any_call(evalpipe, scripted_model, table, message):
    model = scripted_model()
    evalpipe.write("p.toml", model.table + table)
    assert message in evalpipe("simulate", "p.toml", code=2).stderr
    assert not model.requests


def test_a_real_server_writes_and_checks_questions(evalpipe, llama):
    evalpipe.write("a.txt", "The shop opens at nine.")
    table = 'parameters = { max_tokens = 80, temperature = 0 }\n[simulate]\ndocuments = "a.txt"\n'
    evalpipe.write("p.toml", llama + table)
    made = evalpipe.json("simulate", "p.toml", code=None, timeout=900)
    assert made["failed_calls"] == 0 and made["usage"]["output_tokens"] > 0
    assert made["made"] + made["unsupported"] + made["unusable_replies"] > 0
