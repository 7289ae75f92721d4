"""`evalpipe calibrate` with a column of labels, against SciPy and scikit-learn."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import cohen_kappa_score, confusion_matrix


def calibrated(evalpipe, rows, *labels, name="data.jsonl", **options):
    evalpipe.write(name, rows)
    evalpipe("run", name, "--set", 'metrics.judge={ expr = "given | float", scale = [1, 5] }')
    arguments = [part for column in labels for part in ("--labels", column)]
    return evalpipe("calibrate", "latest", "--metric", "judge", *arguments, "--json", **options)


def test_summeval_ratings_agree_with_scipy_and_scikit_learn(evalpipe, cases):
    lines = [
        line for name in ("m9", "m11", "m22") for line in (cases / f"texts/summeval-{name}.jsonl").open("rb")
    ]
    rated = [json.loads(line) for line in lines]
    human, judge = ([round(row[name]) for row in rated] for name in ("human_coherence", "human_relevance"))
    rows = [{"id": i, "response": "x", "human": human[i], "given": judge[i]} for i in range(len(rated))]
    found = json.loads(calibrated(evalpipe, rows, "human").stdout)
    assert found["n"] == 300
    assert found["spearman"] == pytest.approx(stats.spearmanr(human, judge).statistic)
    assert found["kendall"] == pytest.approx(stats.kendalltau(human, judge).statistic)
    assert found["kappa"] == pytest.approx(cohen_kappa_score(human, judge, weights="quadratic"))
    classes = found["confusion"]
    table = confusion_matrix(human, judge, labels=range(6))
    assert classes["counts"] == [[table[int(y), int(f)] for f in classes["judge"]] for y in classes["human"]]


def test_empty_labels_are_the_unlabelled_rows_of_ppi(evalpipe):
    source = random.Random(1)
    human = np.array([source.randint(1, 5) for _ in range(400)])
    judge = np.clip(human + [source.choice([-1, 0, 1, 1]) for _ in human], 1, 5)
    cells = [f"x,{f},{y if i < 100 else ' ' * (i % 2)}\r\n" for i, (y, f) in enumerate(zip(human, judge))]
    text = "\ufeffresponse,given,Human Score\r\n" + "".join(cells)
    found = json.loads(calibrated(evalpipe, text, "human_score", name="data.csv").stdout)

    y, f, u = human[:100], judge[:100], judge[100:]
    weight = np.clip(np.cov(y, f)[0, 1] / ((1 + 100 / 300) * judge.var(ddof=1)), 0, 1)
    mean = y.mean() + weight * (u.mean() - f.mean())
    error = np.sqrt((y - weight * f).var(ddof=1) / 100 + weight**2 * u.var(ddof=1) / 300)
    assert found["n"] == 100
    assert found["corrected"]["mean"] == pytest.approx(mean)
    assert found["corrected"]["ci"] == pytest.approx(stats.t.interval(0.95, 99, mean, error))
    assert "taken to be a random sample" in found["notes"][0]
    printed = evalpipe("calibrate", "-m", "judge", "--labels", "human_score").stdout
    assert f"Corrected mean  {mean:.3f}" in printed and "random sample" in printed


def test_several_columns_or_a_list_are_several_reviewers(evalpipe):
    first, second = [1, 2, 3, 4, 5, 3], [2, 2, 3, 5, 4, 1]
    rows = [
        {"id": i, "given": 3, "a": a, "b": b, "both": [a, b]} for i, (a, b) in enumerate(zip(first, second))
    ]
    for columns in (["a", "b"], ["both"]):
        found = json.loads(calibrated(evalpipe, rows, *columns).stdout)
        assert found["reviewers"][0]["kappa"] == pytest.approx(
            cohen_kappa_score(first, second, weights="quadratic")
        )
        assert found["spearman"] is None
        assert found["disagreements"][0]["human"] == 1.5


@pytest.mark.parametrize(
    ("label", "columns", "message"),
    [
        ("decent", ["human"], "row 1 (id a) has `decent`"),
        (["good", 4], ["human"], "Use words or ratings"),
        (4, ["humen"], "Did you mean `human`?"),
        (4, [], "--labels"),
    ],
)
def test_unusable_labels_are_named(evalpipe, label, columns, message):
    refusal = calibrated(evalpipe, [{"id": "a", "given": 3, "human": label}], *columns, code=2)
    assert message in " ".join(refusal.stderr.split())


def test_good_is_not_the_lowest_rating(evalpipe):
    found = json.loads(calibrated(evalpipe, [{"given": 5, "human": "good"}], "human").stdout)
    assert "not on the scale" in str(found["notes"])


@pytest.fixture
def teachable():
    """A judge that gives every answer 3, unless its prompt has the criterion that it proposes."""
    asked, rule = [], "Give the score that the answer asks for."

    class Judge(BaseHTTPRequestHandler):
        def do_POST(self):
            messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
            asked.append(messages)
            reply = messages[-1]["content"].split("worth ")[-1][0] if rule in messages[0]["content"] else "3"
            if "criteria to add" in messages[0]["content"]:
                reply = json.dumps({"criteria": [rule if server.learns else "Be fair."]})
            body = json.dumps(
                {"choices": [{"message": {"content": reply}, "finish_reason": "stop"}]}
            ).encode()
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Judge)
    server.asked = asked
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("learns", "metric"), [(True, "coherence"), (False, "coherence"), (True, "own.jinja2")]
)
def test_an_improved_prompt_is_judged_on_labels_that_it_did_not_see(evalpipe, teachable, learns, metric):
    teachable.learns = learns
    awkward = "{{ broken {% raw\nuser:\n![](missing.png)"
    rows = [
        {"id": i, "response": f"#{i}# {awkward} worth {1 + i % 5}", "human": 1 + i % 5} for i in range(40)
    ]
    evalpipe.write("data.jsonl", rows)
    evalpipe.write("own.jinja2", "Rate from 1 to 5: {{ response }}")
    url = f"http://127.0.0.1:{teachable.server_port}/v1"
    model = f'models.default={{ model = "m", base_url = "{url}", concurrency = 2 }}'
    evalpipe("run", "data.jsonl", "-m", f"judge={metric}", "--set", model)
    teachable.asked.clear()
    command = ("calibrate", "-m", "judge", "--labels", "human", "--improve")
    improved = evalpipe.json(*command)["improved"]

    assert improved["is_better"] == learns
    assert (improved["before"]["kappa"], improved["after"]["kappa"]) == (0, int(learns))
    seen = json.dumps(teachable.asked[0]) + (evalpipe.folder / improved["prompt"]).read_text(encoding="utf-8")
    assert len(improved["tested"]) == 20 and not any(f"#{row}#" in seen for row in improved["tested"])
    assert f"#{improved['studied'][0]}#" in teachable.asked[-1][0]["content"]
    assert ("It is no better" in evalpipe(*command).stdout) != learns
    assert len(list(evalpipe.folder.glob("judge.v*"))) == 2


def test_a_run_without_a_pipeline_file_is_improved_by_its_out_folder(evalpipe, teachable):
    teachable.learns = True
    rows = [{"id": i, "response": f"worth {1 + i % 5}", "human": 1 + i % 5} for i in range(12)]
    evalpipe.write("data.jsonl", rows)
    evalpipe.env.update(OPENAI_BASE_URL=f"http://127.0.0.1:{teachable.server_port}/v1", EVALPIPE_MODEL="m")
    evalpipe("run", "data.jsonl", "-m", "own=coherence", "-m", "fluency", "--out", "out")
    command = ("calibrate", "out", "--labels", "human", "--improve", "-m")
    assert evalpipe.json(*command, "own")["improved"]["after"]["kappa"] == 1
    evalpipe.env["EVALPIPE_STORE"] = "another-store"
    assert evalpipe.json(*command, "fluency")["improved"]["after"]["kappa"] == 1
    assert "pipeline file" in evalpipe(*command, "own", code=2).stderr
