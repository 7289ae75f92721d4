"""A metric is any callable. Its parameters name the columns that it gets."""

import re


def sentences(response: str) -> int:
    return len(re.findall(r"[.!?](?:\s|$)", response))


class Mentions:
    def __init__(self, words: list[str]) -> None:
        self.words = words

    def __call__(self, response: str) -> dict[str, object]:
        found = [word for word in self.words if word in response.lower()]
        return {"score": bool(found), "reason": f"found: {', '.join(found) or 'none'}"}
