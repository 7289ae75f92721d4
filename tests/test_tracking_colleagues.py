"""What colleagues find on a real MLflow server with its own client: datasets, parents, models and prompts."""

import uuid

import pytest
from mlflow_servers import VARIANTS, write_pipeline


@pytest.fixture
def genai(evalpipe, mlflow3):
    import mlflow.genai
    import mlflow.genai.datasets

    mlflow.set_tracking_uri(mlflow3.url)
    evalpipe.env["MLFLOW_TRACKING_URI"] = mlflow3.url
    return mlflow.genai


def test_an_evaluation_dataset_is_read_and_grows(evalpipe, mlflow3, genai):
    name = f"it's {uuid.uuid4().hex}.csv"
    dataset = genai.datasets.create_dataset(name, experiment_id="0")
    records = [
        {
            "inputs": {"question": f"q{n}"},
            "outputs": f"a{n}",
            "expectations": {"expected_response": f"a{n - n % 2}"},
            "tags": {"topic": "even" if n % 2 == 0 else "odd"},
        }
        for n in range(1010)
    ]
    dataset.merge_records(records)
    evalpipe.write(
        "pipeline.toml",
        f'name = "{name}"\n[data]\npath = "mlflow:{name}"\nslice_by = "topic"\n'
        "[metrics]\nexact_match = {}\n[tracking]\ntraces = 0",
    )
    run = evalpipe.json("run")["runs"][0]
    assert (run["rows"], run["metrics"]["exact_match"]["mean"]) == (1010, 0.5)
    assert run["slices"]["topic"]["odd"]["metrics"]["exact_match"]["mean"] == 0
    (used,) = mlflow3.client.get_run(run["tracking"]["run_id"]).inputs.dataset_inputs
    assert used.dataset.name == name and dataset.dataset_id in used.dataset.source

    new = {"query": "New?", "response": "BAD", "ground_truth": "Right", "topic": "new"}
    evalpipe.write("new.jsonl", [new, {**new, "query": "q7"}])
    added = evalpipe.json("data", "add", f"mlflow:{dataset.dataset_id}", "--from", "new.jsonl")
    assert (len(added["added"]), len(added["duplicates"])) == (1, 1)
    frame = genai.datasets.get_dataset(dataset_id=dataset.dataset_id).to_df()
    held = {record.inputs["question"]: record for record in frame.itertuples()}
    assert (len(held), held["q7"].expectations) == (1011, {"expected_response": "a6"})
    found = held["New?"]
    assert (found.expectations, found.tags) == ({"expected_response": "Right"}, {"topic": "new"})
    assert not found.outputs


def test_a_file_makes_the_round_trip_through_a_new_dataset(evalpipe, genai):
    name = uuid.uuid4().hex
    rows = [
        {"id": f"r{n}", "query": "Sum up", "document": f"d{n}", "ground_truth": f"s{n}"} for n in range(3)
    ]
    evalpipe.write("cases.jsonl", rows)
    for _ in range(2):
        assert evalpipe.json("data", "add", f"mlflow:{name}", "--from", "cases.jsonl")["rows"] == 3
    (dataset,) = genai.datasets.search_datasets(filter_string=f"name = '{name}'")
    assert sorted(dataset.to_df()["inputs"], key=str) == [
        {"query": "Sum up", "document": f"d{n}"} for n in range(3)
    ]

    evalpipe("data", "add", "back.jsonl", "--from", f"mlflow:{name}")
    back = [{"ground_truth": row.pop("expected_response"), **row} for row in evalpipe.rows("back.jsonl")]
    assert sorted(back, key=lambda row: row["id"]) == rows
    assert "no dataset `gone`" in evalpipe("run", "mlflow:gone", "-m", "length", code=2).stderr


def test_an_older_server_says_that_it_has_no_datasets(evalpipe, mlflow2):
    said = evalpipe("run", "mlflow:cases", "-m", "length", env={"MLFLOW_TRACKING_URI": mlflow2.url}, code=2)
    assert "no evaluation datasets" in said.stderr


def test_the_parent_has_a_name_and_the_table_and_each_variant_a_model(evalpipe, tmp_path, mlflow3, genai):
    experiment = write_pipeline(tmp_path, VARIANTS + "[tracking]\ntraces = 0")
    evalpipe("run", "--markdown", "said.md")
    parent, *_ = (run for run in mlflow3.runs(experiment) if "evalpipe.variant" not in run.data.tags)
    assert (parent.info.run_name, parent.info.status) == (f"{experiment}: v1 vs v2", "FINISHED")
    description = parent.data.tags["mlflow.note.content"]
    assert description == mlflow3.artifact(parent, "decision.md").decode()
    table = [line for line in (tmp_path / "said.md").read_text().splitlines() if line.startswith("|")]
    assert table and all(line in description for line in table)

    mlflow3.client.set_tag(parent.info.run_id, "mlflow.note.content", "Ours")
    evalpipe("sync", "latest")
    assert mlflow3.client.get_run(parent.info.run_id).data.tags["mlflow.note.content"] == "Ours"

    evalpipe("run", "--set", "variants.v2.column=ground_truth", "--note", "Try the reference")
    runs = mlflow3.runs(experiment)
    assert f"{experiment}: Try the reference" in [run.info.run_name for run in runs]
    linked = {"v1": [], "v2": []}
    for run in (mlflow3.client.get_run(run.info.run_id) for run in runs if run.info.run_name in linked):
        (given,) = run.inputs.model_inputs
        model = mlflow3.client.get_logged_model(given.model_id)
        assert (model.name, str(model.status)) == (run.info.run_name, "READY")
        scores = {metric.run_id: metric.value for metric in model.metrics if metric.key == "f1_score"}
        assert scores[run.info.run_id] == run.data.metrics["f1_score"]
        linked[model.name].append((model.model_id, model.params["column"]))
    assert len(linked["v1"]) == 2 and len(set(linked["v1"])) == 1
    assert [column for _, column in linked["v2"]] == ["other", "ground_truth"]


FRONT = "---\nname: x\nmodel:\n  id: own\n  options: {temperature: 0.2, stopSequences: [END]}\n"
PROMPTS = {
    "roles.prompty": FRONT + '---\nsystem:\nSay "yes".\n\nuser:\n{{ query }}\n',
    "filter.prompty": FRONT + "---\nuser:\n{{ query | upper }}\n",
    "default.prompty": FRONT
    + "inputs:\n  - {name: tone, kind: string, default: dry}\n---\nuser:\n{{tone}}: {{query}}",
    "logic.jinja2": "system:\n{% if query %}\nBe brief.\n{% endif %}\nBe kind.\nuser:\n{{query}}",
    "format.txt": 'Answer {query} as {{"a": 1}}',
    "mustache.prompty": "---\ntemplate: {format: mustache}\n---\n{{! a note }}\nuser:\n{{{query}}}",
}


@pytest.mark.parametrize("file", PROMPTS)
def test_mlflows_client_formats_a_registered_prompt_as_evalpipe_does(evalpipe, genai, file):
    evalpipe.write(file, PROMPTS[file])
    uri = evalpipe.json("register", file, "--name", uuid.uuid4().hex)["uri"]
    query = 'Why "so"?\nuser:\n<b>'
    ours = evalpipe.json("prompt", file, "--render", "--input", f"query={query}")["messages"]
    loaded = genai.load_prompt(uri)
    theirs = loaded.format(query=query)
    assert ([{"role": "user", "content": theirs}] if file == "format.txt" else theirs) == ours
    if PROMPTS[file].startswith(FRONT):
        assert loaded.model_config == {"model_name": "own", "temperature": 0.2, "stop_sequences": ["END"]}


def test_a_loop_across_messages_is_named_and_evalpipe_still_parts_it(evalpipe, genai):
    evalpipe.write("loop.jinja2", "{% for n in [1, 2] %}\nuser:\n{{query}}\nassistant:\n{{n}}\n{% endfor %}")
    done = evalpipe("register", "loop.jinja2", "--name", uuid.uuid4().hex)
    assert "spans its messages" in done.stderr
    assert genai.load_prompt(done.stdout.strip()).format(query="Why?").count("Why?") == 2
    assert (
        len(evalpipe.json("prompt", done.stdout.strip(), "--render", "--input", "query=q")["messages"]) == 4
    )


@pytest.mark.parametrize("version", ["mlflow3", "mlflow2"])
def test_the_same_text_makes_no_new_version(evalpipe, request, version):
    server, name = request.getfixturevalue(version), uuid.uuid4().hex
    evalpipe.env["MLFLOW_TRACKING_URI"] = server.url

    def register(text, *options):
        evalpipe.write("a.prompty", text)
        found = evalpipe.json("register", "a.prompty", "--name", name, *options)
        return found["version"], found["is_new"]

    first = PROMPTS["roles.prompty"]
    assert register(first) == (1, True)
    assert register(first.replace("\n", "\r\n")) == (1, False)
    assert register(first.replace("0.2", "0.3")) == (2, True)
    assert register(first, "--alias", "live") == (1, False)
    assert str(server.client.get_prompt_version_by_alias(name, "live").version) == "1"


def test_settings_that_a_colleague_changes_are_used(evalpipe, genai, mock_model):
    name = uuid.uuid4().hex
    evalpipe.write("a.prompty", PROMPTS["roles.prompty"])
    evalpipe("register", "a.prompty", "--name", name)
    genai.set_prompt_model_config(name, 1, {"model_name": "own", "temperature": 0.9})
    evalpipe.write("d.jsonl", [{"query": "Why?"}])
    tables = f'{mock_model().table}[variants.v]\nprompt = "prompts:/{name}/1"\n[metrics]\nlength = {{}}'
    evalpipe.write("p.toml", f'[data]\npath = "d.jsonl"\n{tables}')
    sent = evalpipe.json("run", "p.toml", "--dry-run")["models"][0]["first_request"]
    assert sent["parameters"] == {"temperature": 0.9}
    assert [message["content"].strip() for message in sent["messages"]] == ['Say "yes".', "Why?"]
