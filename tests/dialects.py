"""One conversation in each vendor's shape, built from that vendor's own SDK types.

A conversation is a list of exchanges: (question, [(tool, arguments, result)], reasoning, answer).
"""

import dataclasses
import json

import anthropic.types as claude
import botocore.session
import botocore.validate
import google.genai.types as gemini
import langchain_core.load
import langchain_core.messages as langchain
import openai.types.chat as chat
import openai.types.responses as responses
import opentelemetry.util.genai.types as otel

SYSTEM = "Be brief."


def numbered(number, calls):
    return [(f"call_{number}_{position}", *call) for position, call in enumerate(calls)]


def dumped(models):
    return [model if isinstance(model, dict) else model.model_dump(mode="json") for model in models]


def openai_chat(conversation):
    messages = [{"role": "system", "content": SYSTEM}]
    for number, (question, calls, _, answer) in enumerate(conversation):
        messages.append({"role": "user", "content": question})
        calls = numbered(number, calls)
        listed = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for id, name, arguments, _ in calls
        ]
        messages += [chat.ChatCompletionMessage(role="assistant", tool_calls=listed)] * bool(calls)
        messages += [{"role": "tool", "tool_call_id": id, "content": result} for id, _, _, result in calls]
        messages.append(chat.ChatCompletionMessage(role="assistant", content=answer))
    return dumped(messages)


def openai_responses(conversation):
    items = []
    for number, (question, calls, reasoning, answer) in enumerate(conversation):
        items.append({"role": "user", "content": [{"type": "input_text", "text": question}]})
        calls = numbered(number, calls)
        items += [
            responses.ResponseFunctionToolCall(
                type="function_call", id="fc", call_id=id, name=name, arguments=json.dumps(arguments)
            )
            for id, name, arguments, _ in calls
        ]
        items += [{"type": "function_call_output", "call_id": call[0], "output": call[3]} for call in calls]
        summary = [{"type": "summary_text", "text": reasoning}]
        text = responses.ResponseOutputText(type="output_text", text=answer, annotations=[])
        items += [
            responses.ResponseReasoningItem(type="reasoning", id="rs", summary=summary),
            responses.ResponseOutputMessage(
                type="message", id="m", role="assistant", status="completed", content=[text]
            ),
        ]
    return {"instructions": SYSTEM, "input": dumped(items)}


def anthropic_messages(conversation):
    messages = []
    for number, (question, calls, reasoning, answer) in enumerate(conversation):
        messages.append({"role": "user", "content": question})
        if calls := numbered(number, calls):
            uses = [claude.ToolUseBlock(type="tool_use", id=c[0], name=c[1], input=c[2]) for c in calls]
            results = [
                {"type": "tool_result", "tool_use_id": id, "content": [{"type": "text", "text": result}]}
                for id, _, _, result in calls
            ]
            messages += [{"role": "assistant", "content": dumped(uses)}, {"role": "user", "content": results}]
        blocks = [
            claude.ThinkingBlock(type="thinking", thinking=reasoning, signature="s"),
            claude.TextBlock(type="text", text=answer),
        ]
        messages.append({"role": "assistant", "content": dumped(blocks)})
    return {"system": SYSTEM, "messages": messages}


def gemini_contents(conversation, **options):
    part, contents = gemini.Part, []
    for question, calls, reasoning, answer in conversation:
        contents.append(gemini.UserContent(parts=[part(text=question)]))
        if calls:
            asked = [part.from_function_call(name=name, args=arguments) for name, arguments, _ in calls]
            told = [part.from_function_response(name=c[0], response={"result": c[2]}) for c in calls]
            contents += [gemini.ModelContent(parts=asked), gemini.UserContent(parts=told)]
        said = [part(text=reasoning, thought=True), part(text=answer, thought_signature=b"\xfb\xff")]
        contents.append(gemini.ModelContent(parts=said))
    system = gemini.Content(parts=[part(text=SYSTEM)]).model_dump(mode="json", **options)
    return {"systemInstruction": system, "contents": [c.model_dump(mode="json", **options) for c in contents]}


def gemini_rest(conversation):
    return gemini_contents(conversation, by_alias=True, exclude_none=True)


def bedrock_converse(conversation):
    messages = []
    for number, (question, calls, reasoning, answer) in enumerate(conversation):
        messages.append({"role": "user", "content": [{"text": question}]})
        if calls := numbered(number, calls):
            uses = [{"toolUse": {"toolUseId": c[0], "name": c[1], "input": c[2]}} for c in calls]
            results = [{"toolResult": {"toolUseId": c[0], "content": [{"text": c[3]}]}} for c in calls]
            messages += [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]
        thought = {"reasoningContent": {"reasoningText": {"text": reasoning}}}
        messages.append({"role": "assistant", "content": [thought, {"text": answer}]})
    request = {"modelId": "m", "system": [{"text": SYSTEM}], "messages": messages}
    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    botocore.validate.validate_parameters(request, service.operation_model("Converse").input_shape)
    return request


def azure_agent(conversation):
    messages = [{"role": "system", "content": SYSTEM}]
    for number, (question, calls, _, answer) in enumerate(conversation):
        messages.append({"role": "user", "content": [{"type": "text", "text": question}]})
        calls = numbered(number, calls)
        for id, name, arguments, _ in calls:
            call = {"type": "tool_call", "tool_call_id": id, "name": name, "arguments": arguments}
            messages.append({"run_id": "r", "role": "assistant", "content": [call]})
        for id, _, _, result in calls:
            content = [{"type": "tool_result", "tool_result": result}]
            messages.append({"tool_call_id": id, "role": "tool", "content": content})
        messages.append({"role": "assistant", "content": [{"type": "text", "text": {"value": answer}}]})
    return messages


def opentelemetry(conversation):
    def kind(*names):
        return next(getattr(otel, name) for name in names if hasattr(otel, name))

    text, reasoning = kind("TextPart", "Text"), kind("ReasoningPart", "Reasoning")
    request = kind("ToolCallRequestPart", "ToolCallRequest")
    response = kind("ToolCallResponsePart", "ToolCallResponse")
    messages = [("system", [text(content=SYSTEM)])]
    for number, (question, calls, thought, answer) in enumerate(conversation):
        messages.append(("user", [text(content=question)]))
        if calls := numbered(number, calls):
            messages.append(("assistant", [request(id=c[0], name=c[1], arguments=c[2]) for c in calls]))
            messages.append(("tool", [response(id=c[0], response=c[3]) for c in calls]))
        messages.append(("assistant", [reasoning(content=thought), text(content=answer)]))
    return [dataclasses.asdict(otel.InputMessage(role=role, parts=parts)) for role, parts in messages]


def langchain_messages(conversation):
    messages = [langchain.SystemMessage(SYSTEM)]
    for number, (question, calls, reasoning, answer) in enumerate(conversation):
        messages.append(langchain.HumanMessage(question))
        if calls := numbered(number, calls):
            listed = [{"id": id, "name": name, "args": arguments} for id, name, arguments, _ in calls]
            messages.append(langchain.AIMessage("", tool_calls=listed))
            messages += [langchain.ToolMessage(result, tool_call_id=id) for id, _, _, result in calls]
        blocks = [{"type": "reasoning", "reasoning": reasoning}, {"type": "text", "text": answer}]
        messages.append(langchain.AIMessage(content_blocks=blocks))
    return messages


def sharegpt(conversation):
    turns = [("system", SYSTEM)]
    for question, calls, reasoning, answer in conversation:
        turns.append(("human", question))
        if calls:
            turns.append(("function_call", json.dumps([{"name": c[0], "arguments": c[1]} for c in calls])))
            turns += [("observation", result) for _, _, result in calls]
        turns.append(("gpt", f"<think>{reasoning}</think>\n\n{answer}"))
    return [{"from": speaker, "value": value} for speaker, value in turns]


DIALECTS = {
    "openai": openai_chat,
    "responses": openai_responses,
    "anthropic": anthropic_messages,
    "gemini sdk": gemini_contents,
    "gemini rest": gemini_rest,
    "bedrock": bedrock_converse,
    "azure": azure_agent,
    "opentelemetry": opentelemetry,
    "langchain model_dump": lambda own: dumped(langchain_messages(own)),
    "langchain messages_to_dict": lambda own: langchain.messages_to_dict(langchain_messages(own)),
    "langchain dumpd": lambda own: langchain_core.load.dumpd(langchain_messages(own)),
    "langchain repr": lambda own: repr(langchain_messages(own)),
    "sharegpt": sharegpt,
    "pandas cell": lambda own: repr(anthropic_messages(own)),
}


def replies(answer):
    """A provider's whole reply with this answer, for each provider and its batches."""
    message = {"role": "assistant", "content": answer}
    completion = chat.ChatCompletion(
        id="c",
        object="chat.completion",
        created=0,
        model="m",
        choices=[{"index": 0, "finish_reason": "stop", "message": message}],
    ).model_dump(mode="json")
    exchange = [("Q", [], "Let me see.", answer)]
    response = responses.Response(
        id="r",
        object="response",
        created_at=0,
        model="m",
        output=openai_responses(exchange)["input"][1:],
        parallel_tool_calls=True,
        tool_choice="auto",
        tools=[],
    )
    said = claude.Message(
        id="m",
        type="message",
        role="assistant",
        model="m",
        content=anthropic_messages(exchange)["messages"][1]["content"],
        stop_reason="end_turn",
        usage={"input_tokens": 1, "output_tokens": 1},
    )
    batched = claude.messages.MessageBatchIndividualResponse(
        custom_id="1", result={"type": "succeeded", "message": said}
    )
    candidate = gemini.Candidate(content=gemini.ModelContent(parts=[answer]), finish_reason="STOP")
    [generated] = dumped([gemini.GenerateContentResponse(candidates=[candidate])])
    return dumped(
        [
            completion,
            {"custom_id": "1", "error": None, "response": {"status_code": 200, "body": completion}},
            response,
            said,
            batched,
            generated,
            {"key": "1", "response": generated},
            {"status": "", "request": {"contents": []}, "response": generated},
            {"output": {"message": bedrock_converse(exchange)["messages"][1]}, "stopReason": "end_turn"},
            langchain.AIMessage(answer, response_metadata={"finish_reason": "stop"}),
            {"model": "m", "message": message, "done": True},
        ]
    )


def tools(name, schema):
    """A list with one tool's definition, in each provider's shape."""
    declared = gemini.FunctionDeclaration(name=name, parameters=schema)
    return [
        [{"type": "function", "function": {"name": name, "parameters": schema}}],
        dumped([responses.FunctionTool(type="function", name=name, parameters=schema, strict=False)]),
        [claude.ToolParam(name=name, input_schema=schema)],
        dumped([gemini.Tool(function_declarations=[declared])]),
        {"tools": [{"toolSpec": {"name": name, "inputSchema": {"json": schema}}}]},
        [{"name": name, "inputSchema": schema}],
    ]
