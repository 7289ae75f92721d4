"""The first step of the shop's bot."""

from search import best_passage


def retrieve(query: str) -> dict[str, str]:
    return {"context": best_passage(query)}
