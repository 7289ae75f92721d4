"""What goes to each hosted service is valid by its own SDK's types, and its replies are understood."""

import json
import urllib.request

import openai.types as openai
import pytest
from anthropic.types import Message
from azure.ai.contentsafety import models as safety
from google.genai import types as genai
from openai.types.chat import ChatCompletion, CompletionCreateParams
from openai.types.responses import Response
from sdk_types import CONVERSE, bedrock_faults, faults, gemini_faults
from vendor_replies import SIGNATURE, Say, built
from vendors import Refuse, pipeline

RESPONSES = 'api = "responses"'
SERVICES = {
    "chat": ("gpt-6-luna", "openai", "", "/v1/chat/completions"),
    "responses": ("gpt-6-luna", "openai", RESPONSES, "/v1/responses"),
    "azure": ("mine", "azure", "", "/openai/v1/chat/completions"),
    "azure responses": ("mine", "azure", f'{RESPONSES}\napi_version = "2024-10-21"', "/openai/v1/responses"),
    "anthropic": ("claude-haiku-5-5", "anthropic", "", "/v1/messages"),
    "foundry": ("claude-haiku-5-5", "azure_anthropic", "", "/anthropic/v1/messages"),
    "gemini": ("gemini-3.8-flash", "gemini", "", "/v1beta/models/gemini-3.8-flash:"),
    "bedrock": ("us.amazon.nova-2-lite-v1:0", "bedrock", "", "/model/us.amazon.nova-2-lite-v1%3A0/converse"),
    "vertex gemini": (
        "gemini-3.8-flash",
        "vertex",
        "",
        "/v1/projects/p/locations/global/publishers/google/models/",
    ),
    "vertex claude": (
        "claude-haiku-5-5",
        "vertex",
        "",
        "/v1/projects/p/locations/global/publishers/anthropic/models/",
    ),
    "databricks": ("mine", "databricks", "", "/serving-endpoints/chat/completions"),
}
AGENT = """---
model:
  id: MODEL
  options: {maxOutputTokens: 900, reasoningEffort: high, additionalProperties: {tool_choice: required}}
outputs:
  - {name: answer, kind: string, required: true}
  - {name: caveat, kind: string}
tools:
  - name: weather
    kind: function
    description: The weather in a city.
    parameters: [{name: city, kind: string, required: true}]
---
system:
Be brief.
user:
{{query}}
"""
CHAT = [
    {"role": "user", "content": "Weather?"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": id_, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
            for id_ in "ab"
        ],
    },
    {"role": "tool", "tool_call_id": "a", "content": "sun"},
    {"role": "tool", "tool_call_id": "b", "content": "rain"},
    {"role": "assistant", "content": "Mixed."},
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "And here?"},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
            {"type": "file", "file": {"file_data": "data:application/pdf;base64,BBBB"}},
        ],
    },
]


def table(vendor, service, more=""):
    model, provider, settings, _ = SERVICES[service]
    return vendor.table(model, provider, more=f"{settings}\n{more}")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("service", SERVICES)
def test_a_rich_prompt_and_its_judge_on_each_service(evalpipe, vendor, service, stream):
    vendor.script = lambda call: Say() if call.is_judge else Say("Looking.", [("weather", {"city": "Oslo"})])
    evalpipe.write("agent.prompty", AGENT.replace("MODEL", SERVICES[service][0]))
    pipeline(
        evalpipe,
        table(vendor, service, f"stream = {json.dumps(stream)}") + '[variants.v]\nprompt = "agent.prompty"',
    )
    evalpipe.write("d.jsonl", [{"query": CHAT}])
    run = evalpipe.json("run", "p.toml", "--out", "out")["runs"][0]
    assert (
        run["metrics"]["fluency"]["mean"],
        run["usage"]["input_tokens"],
        run["usage"]["output_tokens"],
    ) == (4, 2000, 200)
    asked = vendor.calls[0]
    assert asked.path.startswith(SERVICES[service][3]) and asked.streams == (stream and service != "bedrock")
    for sent in (b"AAAA", b"BBBB", b"rain", b"900", b'"high"', b"caveat", b"null", b"The weather in a city."):
        assert sent in asked.raw
    row = json.dumps(evalpipe.results("out/v"))
    assert "Looking." in row and "Oslo" in row


@pytest.mark.parametrize("service", ["chat", "gemini", "bedrock", "responses", "anthropic"])
def test_a_recording_is_sent_where_the_api_takes_one(evalpipe, vendor, service):
    pipeline(evalpipe, table(vendor, service) + '[variants.v]\ntemplate = "{{query}}"', metrics="length = {}")
    parts = [
        {"type": "text", "text": "Hear"},
        {"type": "input_audio", "input_audio": {"data": "CCCC", "format": "mp3"}},
    ]
    evalpipe.write("d.jsonl", [{"query": [{"role": "user", "content": parts}]}])
    result = evalpipe("run", "p.toml", "--json", code=None)
    if service in ("responses", "anthropic"):
        assert (
            result.returncode != 0
            and "cannot be sent audio/mp3" in result.stdout + result.stderr
            and not vendor.calls
        )
    else:
        assert result.returncode == 0 and b"CCCC" in vendor.calls[0].raw


@pytest.mark.parametrize("service", ["chat", "responses", "anthropic", "gemini", "bedrock"])
def test_every_built_in_judge_asks_in_valid_terms(evalpipe, vendor, service):
    judges = [metric["name"] for metric in evalpipe.json("metrics") if metric["group"].startswith("Judges")]
    options = {"rubric": '{ checklist = ["Is kind"] }', "g_eval": '{ criteria = "Kind" }'}
    metrics = [f"{name} = {options.get(name, '{}')}" for name in judges if name != "pairwise"]
    pipeline(evalpipe, table(vendor, service), metrics="\n".join(metrics))
    chat = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Q"}]
    row = {"messages": chat, "response": "A", "context": ["C"], "ground_truth": "G"}
    evalpipe.write("d.jsonl", [{**row, "tool_calls": [{"name": "f", "arguments": {}}]}])
    evalpipe("run", "p.toml", code=None)
    assert len(vendor.calls) >= len(metrics) > 20


@pytest.mark.parametrize("service", ["chat", "responses", "anthropic", "gemini", "bedrock"])
def test_a_reply_that_is_cut_off_gets_more_room_for_its_row_alone(evalpipe, vendor, service):
    def script(call):
        is_first = b"Question 0" in call.raw and sum(b"Question 0" in seen.raw for seen in vendor.calls) == 1
        return Say("The capital of Fr", is_cut_off=True) if is_first else Say("Paris")

    vendor.script = script
    model = vendor.table("small", SERVICES[service][1], more=f"{SERVICES[service][2]}\nconcurrency = 1")
    model += "\ninput_price = 1\noutput_price = 2\n"
    pipeline(evalpipe, model + '[variants.v]\ntemplate = "{{query}}"', metrics="length = {}")
    (run,) = evalpipe.json("run", "p.toml", "--out", "out")["runs"]
    assert "capital of Fr" not in json.dumps(evalpipe.results("out/v"))
    assert sum(row["cost"] for row in evalpipe.results("out/v")) == pytest.approx(run["usage"]["cost"])
    assert [b"Question 0" in call.raw for call in vendor.calls if b"16384" in call.raw] == [True]


NEEDS_RESPONSES = [
    Refuse("Function tools with reasoning_effort are not supported here. Please use /v1/responses."),
    Refuse(
        "This is not a chat model and thus not supported in the v1/chat/completions endpoint.", status=404
    ),
    Refuse(
        "The chatCompletion operation does not work with the specified model.", code="OperationNotSupported"
    ),
]


@pytest.mark.parametrize("refusal", NEEDS_RESPONSES)
def test_the_server_can_ask_for_the_responses_api(evalpipe, vendor, refusal):
    vendor.script = lambda call: refusal if call.api == "chat" else Say()
    evalpipe.write("agent.prompty", AGENT.replace("MODEL", "gpt-6-luna"))
    pipeline(
        evalpipe,
        table(vendor, "chat", "concurrency = 1") + '[variants.v]\nprompt = "agent.prompty"',
        metrics="length = {}",
    )
    assert "Responses API" in str(evalpipe.json("run", "p.toml")["runs"][0]["notes"])
    assert [call.api for call in vendor.calls] == ["chat"] + ["responses"] * 3
    body = vendor.calls[-1].body
    assert (body["reasoning"], body["store"], body["tools"][0]["strict"]) == (
        {"effort": "high"},
        False,
        False,
    )


@pytest.mark.parametrize(("setting", "api"), [("", "responses"), ('api = "chat"', "chat")])
def test_a_prompt_can_ask_for_it_unless_the_table_says_otherwise(evalpipe, vendor, setting, api):
    evalpipe.write("a.prompty", "---\nmodel: {id: gpt-6-luna, apiType: responses}\n---\nuser:\n{{query}}")
    pipeline(evalpipe, table(vendor, "chat", setting) + '[variants.v]\nprompt = "a.prompty"')
    evalpipe("run", "p.toml")
    assert {(call.is_judge, call.api) for call in vendor.calls} == {(False, api), (True, "chat")}


def test_a_prompt_for_claude_does_not_go_to_openai(evalpipe, mlflow3):
    config = {"provider": "anthropic", "model_name": "claude-haiku-5-5"}
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    mlflow3.client.register_prompt("for-claude", "{{query}}", model_config=config, response_format=schema)
    pipeline(evalpipe, '[variants.v]\nprompt = "prompts:/for-claude/1"', metrics="length = {}")
    env = {"MLFLOW_TRACKING_URI": mlflow3.url, "OPENAI_API_KEY": "sk-unused-0123456789"}
    model = evalpipe.json("run", "p.toml", "--dry-run", env=env)["models"][0]
    assert model["model"] == "anthropic/claude-haiku-5-5"
    assert model["first_request"]["parameters"]["response_format"]["json_schema"]["schema"] == schema


def test_a_judge_s_constant_text_is_marked_for_the_prompt_cache(evalpipe, vendor):
    evalpipe.write(
        "long.prompty", "---\nname: long\n---\nsystem:\n" + "Rate it well. " * 400 + "\nuser:\n{{response}}"
    )
    marks = {
        "anthropic": b"cache_control",
        "bedrock": b"cachePoint",
        "chat": b"breakpoint",
        "responses": b"breakpoint",
    }
    for service, mark in marks.items():
        vendor.calls.clear()
        variant = '[variants.v]\nprompt = "ask.prompty"'
        evalpipe.write("ask.prompty", "system:\n" + "Be brief. " * 400 + "\nuser:\n{{query}}")
        pipeline(
            evalpipe,
            table(vendor, service) + variant,
            1,
            'long = { prompt = "long.prompty", scale = [1, 5] }',
        )
        evalpipe("run", "p.toml")
        assert [mark in call.raw for call in vendor.calls] == [False, True], service


def test_claude_s_reason_for_a_refusal_is_shown(evalpipe, vendor):
    details = {"type": "refusal", "category": "cyber", "explanation": "It asks for an exploit."}
    message = {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [],
        "stop_reason": "refusal",
    }
    message |= {"stop_details": details, "usage": {"input_tokens": 1, "output_tokens": 0}}
    vendor.routes["/v1/messages"] = lambda _: (200, built(Message, message))
    pipeline(evalpipe, table(vendor, "anthropic"), 1)
    assert "cyber: It asks for an exploit." in evalpipe("run", "p.toml", "--json", code=3).stdout


def test_embeddings_and_classifiers(evalpipe, vendor):
    def embed(request):
        body = json.loads(request.raw)
        vendor.faults += faults(body, openai.EmbeddingCreateParams)
        data = [
            {"object": "embedding", "index": at, "embedding": [1.0, 0.0]} for at in range(len(body["input"]))
        ]
        usage = {"prompt_tokens": 1, "total_tokens": 1}
        return 200, built(
            openai.CreateEmbeddingResponse, {"object": "list", "model": "e", "data": data, "usage": usage}
        )

    def embed_at_google(request):
        requests = json.loads(request.raw)["requests"]
        for item in requests:
            genai.Content.model_validate(item.pop("content"))
            assert item.pop("model") == "models/e" and genai.EmbedContentConfig.model_validate(item)
        return 200, built(
            genai.EmbedContentResponse, {"embeddings": [{"values": [1.0, 0.0]}] * len(requests)}
        )

    def moderate(request):
        vendor.faults += faults(json.loads(request.raw), openai.ModerationCreateParams)
        names = [field.alias or name for name, field in openai.moderation.Categories.model_fields.items()]
        values = {"categories": False, "category_scores": 0.2, "category_applied_input_types": ["text"]}
        result = {key: dict.fromkeys(names, value) for key, value in values.items()} | {"flagged": False}
        return 200, built(openai.ModerationCreateResponse, {"id": "m", "model": "m", "results": [result]})

    def analyze(request):
        options = safety.AnalyzeTextOptions(
            text="A", output_type=safety.AnalyzeTextOutputType.EIGHT_SEVERITY_LEVELS
        )
        assert json.loads(request.raw) == options.as_dict()
        found = [
            safety.TextCategoriesAnalysis(category=category, severity=1) for category in safety.TextCategory
        ]
        return 200, safety.AnalyzeTextResult(categories_analysis=found).as_dict()

    vendor.routes = {
        "/v1/embeddings": embed,
        "/v1beta/models/e:batchEmbedContents": embed_at_google,
        "/v1/moderations": moderate,
        "/contentsafety/text:analyze": analyze,
    }
    size = "parameters = { dimensions = 2 }"
    tables = vendor.table("e", name="a", more=size) + vendor.table("e", "gemini", "b", size)
    tables += vendor.table("omni-moderation-latest", name="c") + vendor.table(
        "x", "azure_content_safety", "d"
    )
    kinds = {"a": "semantic_similarity", "b": "semantic_similarity", "c": "violence", "d": "violence"}
    pipeline(
        evalpipe,
        tables,
        metrics="\n".join(
            f'{name} = {{ type = "{kind}", model = "{name}" }}' for name, kind in kinds.items()
        ),
    )
    evalpipe.write("d.jsonl", [{"response": "A", "ground_truth": "B"}])
    metrics = evalpipe.json("run", "p.toml")["runs"][0]["metrics"]
    assert [metrics[name]["mean"] for name in kinds] == [1, 1, 1, 1]


def test_the_checks_find_a_wrong_request():
    good = {"model": "m", "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]}
    assert not faults(good, CompletionCreateParams)
    for change in (
        {"top_k": 1},
        {"reasoning_effort": "most"},
        {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
    ):
        assert faults(good | change, CompletionCreateParams)
    assert gemini_faults({"generationConfig": {"maxTokens": 1}})
    assert bedrock_faults(
        {"modelId": "m", "messages": [{"role": "tool", "content": []}]}, CONVERSE.input_shape
    )


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("chat/completions", ChatCompletion),
        ("responses", Response),
        ("embeddings", openai.CreateEmbeddingResponse),
    ],
)
def test_the_plain_mocks_reply_in_the_sdk_s_types(mock_model, scripted_model, path, kind):
    body = json.dumps({"model": "m", "input": "Hi", "messages": []}).encode()
    servers = [mock_model()] + ([scripted_model(lambda _: "Hello")] if kind is ChatCompletion else [])
    for server in servers:
        with urllib.request.urlopen(f"{server.url}/{path}", body) as reply:
            assert built(kind, json.load(reply))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("service", ["chat", "responses", "anthropic", "gemini", "bedrock"])
def test_a_tool_loop_returns_the_signed_reasoning_and_each_result(evalpipe, vendor, service, stream):
    calls = [("weather", {"city": city}) for city in ("Oslo", "Rome")]
    vendor.script = lambda call: Say("Mixed.") if b"Sun in" in call.raw else Say("", calls)
    evalpipe.write("tools.py", 'def weather(city: str):\n    return f"Sun in {city}"\n')
    variant = '[variants.v]\ntemplate = "{{query}}"\ntools = "tools.py"'
    pipeline(evalpipe, table(vendor, service, f"stream = {json.dumps(stream)}") + variant, 1, "length = {}")
    evalpipe("run", "p.toml")
    _, second = vendor.calls
    assert b"Sun in Oslo" in second.raw and b"Sun in Rome" in second.raw
    assert (SIGNATURE.encode() in second.raw) == (service != "chat")
