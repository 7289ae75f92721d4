"""A scripted model that calls tools, with replies built from the OpenAI SDK's types."""

import json

from openai.types.chat import ChatCompletion


def completion(text=None, calls=(), tokens=(10, 2)):
    """`calls` has each tool's name with its arguments."""
    listed = [
        {
            "id": f"call_{at}_{name}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(given)},
        }
        for at, (name, given) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": text, "tool_calls": listed or None}
    reply = ChatCompletion(
        id="chatcmpl-1",
        object="chat.completion",
        created=1,
        model="scripted-1",
        choices=[{"index": 0, "finish_reason": "tool_calls" if listed else "stop", "message": message}],
        usage={"prompt_tokens": tokens[0], "completion_tokens": tokens[1], "total_tokens": sum(tokens)},
    )
    return 200, reply.model_dump(exclude_none=True)


def following(*plan):
    """Makes each list of calls in turn since the user last spoke, then answers with the tools' results."""

    def script(request):
        messages = request["messages"]
        since = messages[max(at for at, said in enumerate(messages) if said["role"] == "user") :]
        step = sum(said["role"] == "assistant" for said in since)
        if step < len(plan):
            return completion(calls=plan[step])
        return completion(" | ".join(said["content"] for said in since if said["role"] == "tool"))

    return script
