"""The stand-in model behind the guides' output. It follows simple rules, so its true scores are known."""

import base64
import json
import re

from mock_model import fitting
from scripted_model import tagged, wanted


def stand_in(request):
    prompt = "\n".join(str(message.get("content")) for message in request["messages"])
    if "tools" in request:
        message = refund_agent(request["messages"])
    else:
        reply = judge(request) if wanted(request) else answer(prompt, request["model"])
        message = {"content": reply if isinstance(reply, str) else json.dumps(reply)}
    usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": len(json.dumps(message)) // 16}
    choice = {"finish_reason": "stop", "message": {"role": "assistant", **message}}
    return 200, {"model": request["model"], "choices": [choice], "usage": usage}


def answer(prompt, model):
    if pdf := re.search(r"application/pdf;base64,([\w+/=]+)", prompt):
        text = base64.b64decode(pdf[1]).decode()
        return {
            "number": re.search(r"Invoice ([\w-]+)", text)[1],
            "total": re.search(r"Total ([\d.]+)", text)[1],
        }
    if "Passage: " in prompt:
        return re.search("Passage: (.*)", prompt)[1]
    rules, _, customer = prompt.rpartition("Customer: ")
    if "Reply: " in customer:
        # It is taken in by an apology, unless the prompt says what counts.
        has_step = re.search(r"\b(Send|Reply with|Use|Book|Choose|Try|Download|Bring|Change)\b", customer)
        return "yes" if has_step or ("sorry" in customer and "next step" not in rules) else "no"
    # It applies only the rules that it is told, and the small one is too strict about the days.
    limit = 10 if "small" in model else 30
    is_late = int(re.search(r"(\d+) days", customer)[1]) > limit
    return "no" if is_late or "have used" in customer or ("sale" in customer and "sale" in rules) else "yes"


def judge(request):
    reply = fitting({"type": "object", "properties": wanted(request)})
    if wanted(request).get("score", {}).get("enum") == [1, 2, 3, 4, 5] or tagged(request, "criteria"):
        reply["score"] = 4
    return reply


def refund_agent(messages):
    """Looks the order up, and refunds it if it is at most 31 days old: one day too many."""
    order = re.search(r"A\d+", messages[1]["content"])[0]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if not results:
        tool = "get_order"
    elif len(results) == 1 and json.loads(results[0])["days"] <= 31:
        tool = "refund"
    else:
        return {"content": f"Order {order} is {'refunded' if len(results) > 1 else 'too old'}."}
    function = {"name": tool, "arguments": json.dumps({"order": order})}
    return {"content": None, "tool_calls": [{"id": tool, "type": "function", "function": function}]}
