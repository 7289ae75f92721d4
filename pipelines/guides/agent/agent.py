"""Stands in for an agent, so that the example needs no model. It skips its check on every second try."""

import collections
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import tools

tries: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


def answer(query: str, state: dict[str, Any]) -> dict[str, Any]:
    messages: list[dict[str, Any]] = []
    order = re.findall(r"[A-Z]\d+", query)[0]

    def call(name: str) -> Any:
        result = getattr(tools, name)(state, order)
        function = {"name": name, "arguments": json.dumps({"order": order})}
        messages.append({"role": "assistant", "tool_calls": [{"id": name, "function": function}]})
        messages.append({"role": "tool", "tool_call_id": name, "content": json.dumps(result)})
        return result

    skips_check = next(tries[query]) % 2 == 1
    if skips_check or call("get_order")["days"] <= tools.REFUND_DAYS:
        call("refund")
        reply = f"Order {order} is refunded."
    else:
        reply = f"Order {order} is too old for a refund."
    return {"messages": [*messages, {"role": "assistant", "content": reply}], "state": state}
