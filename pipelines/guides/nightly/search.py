"""Finds the passage that shares most words with a question."""

import re
from pathlib import Path

PASSAGES = Path(__file__).with_name("passages.txt").read_text().splitlines()


def words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.lower()))


def best_passage(query: str) -> str:
    return max(PASSAGES, key=lambda passage: len(words(passage) & words(query)))
