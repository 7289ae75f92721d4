"""A stand-in for your application. It answers with the passage that its search finds."""

from search import best_passage


def answer(query: str) -> dict[str, str]:
    passage = best_passage(query)
    return {"response": f"Hello. {passage}", "context": passage}
