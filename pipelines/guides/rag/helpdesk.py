"""A stand-in for your RAG application: a search by shared words, and an answer from the first hit."""

import json
import re
from pathlib import Path

LINES = Path(__file__).with_name("passages.jsonl").read_text(encoding="utf-8").splitlines()
PASSAGES = [json.loads(line) for line in LINES]


def words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{4,}", text.lower()))


def retrieve(query: str) -> dict[str, list[str]]:
    hits = sorted(PASSAGES, key=lambda passage: -len(words(passage["text"]) & words(query)))[:3]
    return {"context": [hit["text"] for hit in hits], "found": [hit["id"] for hit in hits]}


def answer(context: list[str]) -> str:
    return context[0]
