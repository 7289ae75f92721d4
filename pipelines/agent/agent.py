"""Stands in for an agent, so that the example needs no model. A hasty one often skips its check."""

import collections
import json
import re
from typing import Any

import tools

tries: collections.Counter[str] = collections.Counter()


def answer(query: str, state: dict[str, Any], hasty: bool = False) -> dict[str, Any]:
    messages: list[dict[str, Any]] = []
    order = re.findall(r"[A-Z]\d+", query)[0]

    def call(name: str) -> Any:
        result = getattr(tools, name)(state, order)
        function = {"name": name, "arguments": json.dumps({"order": order})}
        messages.append({"role": "assistant", "tool_calls": [{"id": name, "function": function}]})
        messages.append({"role": "tool", "tool_call_id": name, "content": json.dumps(result)})
        return result

    tries[query] += 1
    skips_check = hasty and tries[query] % 2 == 0
    if skips_check or call("get_order")["days"] <= tools.REFUND_DAYS:
        call("refund")
        reply = f"Order {order} is refunded."
    else:
        reply = f"Order {order} is too old for a refund."
    return {"messages": [*messages, {"role": "assistant", "content": reply}], "state": state}
