"""One answer in each vendor's shape, built from the types of its own SDK."""

import json
from dataclasses import dataclass, field

import anthropic.types as claude
import pydantic
from google.genai import types as genai
from openai.types import chat, responses
from sdk_types import CONVERSE, bedrock_faults

VERDICT = '{"reason": "Fine.", "score": 4}'
SIGNATURE = "c2lnbmVk"


@dataclass
class Say:
    """A model's answer. Of its 1,000 input tokens some were read from the cache, and some written to it."""

    text: str = VERDICT
    calls: list = field(default_factory=list)
    cache_read: int = 0
    cache_write: int = 0
    # Of its 100 output tokens.
    reasoning: int = 60
    is_cut_off: bool = False
    # What a gateway adds to `usage`.
    more_usage: dict = field(default_factory=dict)
    model: str | None = None

    def numbered_calls(self):
        return [(f"call_{number}x", name, arguments) for number, (name, arguments) in enumerate(self.calls)]


def built(kind, value):
    """The value, once the SDK's type has taken every field of it."""
    adapter = pydantic.TypeAdapter(kind)
    return adapter.dump_python(
        adapter.validate_python(value, extra="forbid"), mode="json", by_alias=True, exclude_unset=True
    )


def chat_completion(say, model):
    calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for id_, name, arguments in say.numbered_calls()
    ]
    message = {"role": "assistant", "content": say.text} | ({"tool_calls": calls} if calls else {})
    ending = "length" if say.is_cut_off else "tool_calls" if calls else "stop"
    usage = {
        "prompt_tokens": 1000,
        "completion_tokens": 100,
        "total_tokens": 1100,
        "prompt_tokens_details": {"cached_tokens": say.cache_read, "cache_write_tokens": say.cache_write},
        "completion_tokens_details": {"reasoning_tokens": say.reasoning},
    }
    choice = {"index": 0, "finish_reason": ending, "message": message}
    head = {"id": "c", "created": 1, "model": model, "object": "chat.completion"}
    body = built(chat.ChatCompletion, head | {"choices": [choice], "usage": usage})
    body["usage"] |= say.more_usage
    return body


def chat_events(whole):
    head = {"id": "c", "created": 1, "model": whole["model"], "object": "chat.completion.chunk"}
    choice = whole["choices"][0]
    text, calls = choice["message"]["content"], choice["message"].get("tool_calls", [])
    deltas = [{"role": "assistant", "content": text[:2]}, {"content": text[2:]}]
    deltas += [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(calls)]
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    chunks = [{"choices": [choice]} for choice in choices] + [{"choices": [], "usage": whole["usage"]}]
    return [built(chat.ChatCompletionChunk, head | chunk) for chunk in chunks] + ["[DONE]"]


def response(say, model):
    output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}]
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": [], "logprobs": []}
        output.append(
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
        )
    for id_, name, arguments in say.numbered_calls():
        call = {"call_id": id_, "name": name, "arguments": json.dumps(arguments), "status": "completed"}
        output.append({"type": "function_call", "id": f"fc_{id_}", **call})
    usage = {
        "input_tokens": 1000,
        "output_tokens": 100,
        "total_tokens": 1100,
        "input_tokens_details": {"cached_tokens": say.cache_read, "cache_write_tokens": say.cache_write},
        "output_tokens_details": {"reasoning_tokens": say.reasoning},
    }
    body = {"id": "r", "created_at": 1, "model": model, "object": "response", "error": None, "usage": usage}
    body |= {
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "status": "completed",
    }
    if say.is_cut_off:
        body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return built(responses.Response, body)


def response_events(whole):
    begun = whole | {"output": [], "status": "in_progress", "usage": None}
    events = [
        {"type": "response.created", "response": begun},
        {"type": f"response.{whole['status']}", "response": whole},
    ]
    return [
        built(responses.ResponseStreamEvent, event | {"sequence_number": at})
        for at, event in enumerate(events)
    ]


def claude_message(say, model):
    blocks = [{"type": "thinking", "thinking": "Hmm.", "signature": SIGNATURE}]
    blocks += [{"type": "text", "text": say.text, "citations": None}] if say.text else []
    blocks += [
        {"type": "tool_use", "id": id_, "name": name, "input": given}
        for id_, name, given in say.numbered_calls()
    ]
    usage = {
        "input_tokens": 1000 - say.cache_read - say.cache_write,
        "output_tokens": 100,
        "cache_read_input_tokens": say.cache_read,
        "cache_creation_input_tokens": say.cache_write,
    }
    ending = "max_tokens" if say.is_cut_off else "tool_use" if say.calls else "end_turn"
    head = {"id": "m", "type": "message", "role": "assistant", "model": model}
    return built(claude.Message, head | {"content": blocks, "stop_reason": ending, "usage": usage})


def claude_events(whole):
    begun = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            start, deltas = (
                block | {"input": {}},
                [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}],
            )
        else:
            names = [name for name in ("text", "thinking", "signature") if name in block]
            start, deltas = (
                block | dict.fromkeys(names, ""),
                [{"type": f"{name}_delta", name: block[name]} for name in names],
            )
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append(
        {
            "type": "message_delta",
            "delta": {"stop_reason": whole["stop_reason"]},
            "usage": {"output_tokens": 100},
        }
    )
    return [built(claude.RawMessageStreamEvent, event) for event in [*events, {"type": "message_stop"}]]


def gemini_content(say, model):
    parts = [{"text": say.text}] if say.text else []
    parts += [
        {"functionCall": {"name": name, "args": given}, "thoughtSignature": SIGNATURE}
        for name, given in say.calls
    ]
    candidate = {
        "content": {"role": "model", "parts": parts},
        "finishReason": "MAX_TOKENS" if say.is_cut_off else "STOP",
    }
    usage = {
        "promptTokenCount": 1000,
        "cachedContentTokenCount": say.cache_read,
        "candidatesTokenCount": 100 - say.reasoning,
        "thoughtsTokenCount": say.reasoning,
    }
    body = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}
    genai.GenerateContentResponse.model_validate_json(json.dumps(body))
    return body


def converse(say):
    blocks = [{"reasoningContent": {"reasoningText": {"text": "Hmm.", "signature": SIGNATURE}}}]
    blocks += [{"text": say.text}] if say.text else []
    blocks += [
        {"toolUse": {"toolUseId": id_, "name": name, "input": given}}
        for id_, name, given in say.numbered_calls()
    ]
    body = {
        "output": {"message": {"role": "assistant", "content": blocks}},
        "stopReason": "max_tokens" if say.is_cut_off else "tool_use" if say.calls else "end_turn",
        "metrics": {"latencyMs": 1},
        "usage": {
            "inputTokens": 1000 - say.cache_read - say.cache_write,
            "outputTokens": 100,
            "totalTokens": 1100,
            "cacheReadInputTokens": say.cache_read,
            "cacheWriteInputTokens": say.cache_write,
        },
    }
    assert not bedrock_faults(body, CONVERSE.output_shape)
    return body
