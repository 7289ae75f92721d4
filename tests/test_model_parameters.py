"""A model's refusals never change what is tested, and what is learnt from them is remembered."""

import json

import pytest
from vendor_replies import Say
from vendors import Refuse, pipeline

NO_TEMPERATURE = Refuse(
    "'temperature' does not support 0 with this model.", "temperature", "unsupported_value"
)
VARIANT = '[variants.v]\ntemplate = "{{query}}"'


def effort(level):
    return f'parameters = {{ reasoning_effort = "{level}" }}'


def refuses_temperature(call):
    return NO_TEMPERATURE if call.body.get("temperature") == 0 else Say()


def test_a_refused_effort_fails_its_own_variant_and_touches_nothing_else(evalpipe, vendor):
    refusal = Refuse(
        "'reasoning_effort' does not support 'minimal'.", "reasoning_effort", "unsupported_value"
    )
    vendor.script = lambda call: refusal if call.body["reasoning_effort"] == "minimal" else Say()
    levels = {"minimal": "minimal", "high": "high", "judge": "medium"}
    tables = "".join(
        vendor.table("gpt-6-luna", name=name, more=effort(level)) for name, level in levels.items()
    )
    pipeline(evalpipe, f'{tables}{VARIANT}\nmodel = ["minimal", "high"]', 20)
    result = evalpipe("run", "p.toml", "--json", code=3)
    assert "change or remove `reasoning_effort`" in result.stdout
    assert [run["metrics"]["fluency"]["n"] for run in json.loads(result.stdout)["runs"]] == [0, 20]
    assert {call.body["reasoning_effort"] for call in vendor.calls if call.is_judge} == {"medium"}


@pytest.mark.parametrize(
    ("provider", "model", "parameters", "words"),
    [
        ("openai", "m", "temperature = 0", "remove `temperature`"),
        ("anthropic", "m", "seed = 1", "remove `seed`"),
        ("gemini", "gemini-3.8-flash", 'reasoning_effort = "none"', "cannot stop thinking"),
        ("gemini", "gemini-2.5-flash", 'reasoning_effort = "hihg"', "cannot be"),
    ],
)
def test_a_variant_s_own_value_is_never_left_out(evalpipe, vendor, provider, model, parameters, words):
    vendor.script = refuses_temperature
    pipeline(
        evalpipe,
        vendor.table(model, provider, more=f"parameters = {{ {parameters} }}") + VARIANT,
        metrics="length = {}",
    )
    assert words in evalpipe("run", "p.toml", "--json", code=3).stdout
    assert all(call.body["temperature"] == 0 for call in vendor.calls)


def test_a_value_that_means_nothing_and_a_limit_s_name_are_adapted(evalpipe, vendor):
    def script(call):
        refused = call.body.keys() & {"n", "top_p", "max_tokens"}
        return Refuse("Unsupported parameter", min(refused), "unsupported_parameter") if refused else Say()

    vendor.script = script
    more = "concurrency = 1\nparameters = { n = 1, top_p = 1.0, max_tokens = 77 }"
    pipeline(evalpipe, vendor.table("m", more=more) + VARIANT, 10, "length = {}")
    evalpipe("run", "p.toml")
    assert len(vendor.calls) == 13 and vendor.calls[-1].body["max_completion_tokens"] == 77


def test_one_judge_s_refusal_changes_no_other_and_later_runs_know_it(evalpipe, vendor):
    vendor.script = lambda call: (
        refuses_temperature(call) if call.body["reasoning_effort"] == "high" else Say()
    )
    tables = "".join(vendor.table("m", name=level, more=effort(level)) for level in ("high", "none"))
    metrics = 'a = { type = "fluency", model = "high" }\nb = { type = "fluency", model = "none" }'
    pipeline(evalpipe, tables, 20, metrics)
    evalpipe("run", "p.toml")
    assert all(
        call.body["temperature"] == 0 for call in vendor.calls if call.body["reasoning_effort"] == "none"
    )

    vendor.calls.clear()
    pipeline(evalpipe, tables, 21, metrics)
    run = evalpipe.json("run", "p.toml")["runs"][0]
    assert len(vendor.calls) == 2 and "does not take `temperature`" in str(run["notes"])

    # The model changes its mind, and one run without the cache finds that out for good.
    vendor.script = lambda call: Say()
    evalpipe("run", "p.toml", "--no-cache")
    assert "temperature" not in str(evalpipe.json("run", "p.toml")["runs"][0].get("notes"))


def test_an_error_that_quotes_one_row_teaches_nothing(evalpipe, vendor):
    vendor.script = lambda call: (
        Refuse("Cannot read: what is the temperature?") if b"Answer 0" in call.raw else Say()
    )
    pipeline(evalpipe, vendor.table("m", more="concurrency = 1"))
    evalpipe("run", "p.toml", code=3)
    assert [call.body["temperature"] for call in vendor.calls if b"Answer 0" not in call.raw] == [0, 0]


def steps_or_score(call):
    return Say('{"steps": ["Read it."]}') if b"short steps" in call.raw else Say()


@pytest.mark.parametrize(("parameters", "asked"), [("", {20, 5}), ("parameters = { top_logprobs = 3 }", {3})])
def test_g_eval_asks_for_as_many_probabilities_as_it_may(evalpipe, vendor, parameters, asked):
    refusal = Refuse("Invalid value for 'top_logprobs': must be less than or equal to 5.", "top_logprobs")
    vendor.script = lambda call: refusal if call.body.get("top_logprobs", 0) > 5 else steps_or_score(call)
    pipeline(evalpipe, vendor.table("m", more=parameters), 1, 'g_eval = { criteria = "Kind" }')
    evalpipe("run", "p.toml")
    assert {call.body["top_logprobs"] for call in vendor.calls if call.is_judge} == asked


def test_a_judge_is_asked_again_when_the_server_finds_its_json_broken(evalpipe, vendor):
    broken = Refuse("Failed to generate JSON.", code="json_validate_failed")
    vendor.script = lambda call: broken if len(vendor.calls) == 1 else Say()
    pipeline(evalpipe, vendor.table("m"), 1)
    evalpipe("run", "p.toml")
    assert vendor.calls[0].body == vendor.calls[1].body


def test_a_prompt_that_the_server_cut_short_is_not_scored(evalpipe, vendor):
    vendor.script = lambda call: Say(more_usage={"prompt_tokens": 4096, "total_tokens": 4196})
    pipeline(evalpipe, vendor.table("llama3.2"))
    evalpipe.write("d.jsonl", [{"response": "some words " * 10_000}])
    assert "read only 4096" in evalpipe("run", "p.toml", "--json", code=3).stdout


def test_a_missing_v1_is_suggested(evalpipe, vendor):
    vendor.routes["/chat/completions"] = lambda _: (404, b"404 page not found")
    pipeline(evalpipe, vendor.table("llama3.2").replace("/v1", ""))
    assert "`/v1`" in evalpipe("run", "p.toml", code=2).stderr


@pytest.mark.parametrize(
    ("model", "provider", "more"),
    [
        ("m", "openai", ""),
        ("m", "openai", 'api = "responses"'),
        ("m", "azure", ""),
        ("claude-haiku-5-5", "anthropic", ""),
    ],
)
def test_a_batch_takes_one_round(evalpipe, vendor, model, provider, more):
    def script(call):
        if b"logprobs" in call.raw:
            return Refuse(
                "logprobs are not supported with reasoning models.", "include" if more else "logprobs"
            )
        return NO_TEMPERATURE if call.body.get("temperature") == 0 else steps_or_score(call)

    vendor.script = script
    table = vendor.table(model, provider, more=f"batch = true\n{more}")
    metrics = 'fluency = {}\ng_eval = { criteria = "Kind" }'
    pipeline(evalpipe, table, 5, metrics)
    run = evalpipe.json("run", "p.toml")["runs"][0]
    assert [run["metrics"][name]["n"] for name in ("fluency", "g_eval")] == [5, 5]
    assert [size for size, _ in vendor.batches] == [5 + 50 - 2]

    vendor.calls.clear()
    pipeline(evalpipe, table, 6, metrics)
    evalpipe("run", "p.toml")
    assert [size for size, _ in vendor.batches[1:]] == [11] and all(call.is_batched for call in vendor.calls)


def test_a_deployment_that_takes_only_batches_needs_a_second_round_once(evalpipe, vendor):
    only_batches = Refuse(
        "The chatCompletion operation does not work with the specified model.", code="OperationNotSupported"
    )
    vendor.script = lambda call: refuses_temperature(call) if call.is_batched else only_batches
    for rows in (3, 5):
        pipeline(evalpipe, vendor.table("m", "azure", more="batch = true"), rows)
        evalpipe("run", "p.toml")
    assert [(size, batch["endpoint"]) for size, batch in vendor.batches] == [
        (size, "/v1/chat/completions") for size in (3, 3, 2)
    ]


@pytest.mark.parametrize(("more", "sizes"), [("", [20, 10, 5, 5, 5, 5]), ("batch_size = 6", [6, 6, 6, 2])])
def test_a_batch_that_the_queue_has_no_room_for_is_halved(evalpipe, vendor, more, sizes):
    vendor.queue_limit = 6
    pipeline(evalpipe, vendor.table("m", more=f"batch = true\n{more}"), 21, top="max_requests = 21")
    assert evalpipe.json("run", "p.toml")["runs"][0]["usage"]["requests"] == 21
    assert [size for size, _ in vendor.batches] == sizes


def test_a_queue_without_any_room_stops_the_run(evalpipe, vendor):
    vendor.queue_limit = 0
    pipeline(evalpipe, vendor.table("m", more="batch = true"), 5)
    assert "token limit" in evalpipe("run", "p.toml", code=3).stderr
    assert [size for size, _ in vendor.batches] == [4, 2, 1]
