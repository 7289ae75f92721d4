"""The made-up application of benchmarks/why.py: its model, its judge, and a full run for `git bisect`.

As a script, it scores the checkout in the working directory and exits as `git bisect run` asks.
"""

from __future__ import annotations

import json
import random
import re
import sys
import zlib
from dataclasses import dataclass, field
from pathlib import Path

BAD_LINE = "Skip the details."
WEAK_MODEL = "small-1"
STRICT_JUDGE = "Be strict."


@dataclass
class World:
    """What the provider does today."""

    seed: int
    # For each row, how likely the answer is right when nothing is wrong.
    chances: list[float]
    # The rows that the planted cause hits, and the part of their chance that is left.
    hit: list[int]
    left: float
    is_noisy: bool
    has_drifted: bool = False
    is_judge_harsher: bool = False
    # Outcomes that the next run is to get, by row.
    fixed: list[bool] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Apart from the numbers that made the history.
        self.random = random.Random(f"world {self.seed}")

    def answer(self, model: str, prompt: str) -> str:
        row = int(re.findall(r"Question (\d+)", prompt)[0])
        chance = self.chances[row]
        is_spoiled = BAD_LINE in prompt or model == WEAK_MODEL or self.has_drifted
        if "Passage: nothing" in prompt or (is_spoiled and row in self.hit):
            chance *= self.left
        elif not self.is_noisy and zlib.crc32(prompt.encode()) % 100 == 0:
            # Any edit of the prompt flips a few rows of a steady application, either way.
            chance = 1 - chance
        is_right = self.fixed[row] if self.fixed else self.random.random() < chance
        return f"{'answer' if is_right else 'guess'} {row}"

    def judge(self, prompt: str) -> bool:
        response, reference = re.findall(r"Response: (.*)\nReference: (.*)", prompt)[0]
        is_harsh = self.is_judge_harsher or STRICT_JUDGE in prompt
        if is_harsh and int(response.split()[1]) in self.hit and self.random.random() >= self.left:
            return False
        return bool(response == reference) != (self.is_noisy and self.random.random() < 0.03)


def full_run(world: World) -> float:
    """The mean score of the checkout, as evalpipe would find it."""
    search: dict[str, object] = {}
    exec(Path("search.py").read_text(), search)
    passage = search["passage"]
    assert callable(passage)
    pipeline, template = Path("pipeline.toml").read_text(), Path("answer.txt").read_text()
    model, scores = re.findall(r'model = "(.*)"', pipeline)[0], []
    rubric = Path("judge.txt").read_text() if "judge.txt" in pipeline else ""
    for row in map(json.loads, Path("rows.jsonl").read_text().splitlines()):
        prompt = template.replace("{{context}}", passage(row["query"])).replace("{{query}}", row["query"])
        response = world.answer(model, prompt)
        judged = rubric.replace("{{response}}", response).replace("{{ground_truth}}", row["ground_truth"])
        scores.append(world.judge(judged) if rubric else response == row["ground_truth"])
    return sum(scores) / len(scores)


if __name__ == "__main__":
    state, least, log = json.loads(Path(sys.argv[1]).read_text()), float(sys.argv[2]), Path(sys.argv[3])
    try:
        mean = full_run(World(**{**state, "seed": state["seed"] + len(log.read_text())}))
    except SyntaxError:
        sys.exit(125)
    log.write_text(log.read_text() + ".")
    sys.exit(int(mean < least))
