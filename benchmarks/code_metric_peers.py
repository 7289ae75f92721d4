"""The peers of the code metrics, each behind one call, and a user's script around them.

usage: code_metric_peers.py GROUP PEER IN.jsonl OUT.jsonl

Each peer is imported only when it is used, so that the script pays for no other's start-up.
"""

from __future__ import annotations

import json
import re
import string
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

# From responses and references to each row's scores in turn, or to one corpus score.
Scorer = Callable[[list[str], list[str]], list[float]]

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
ARTICLE = re.compile(r"\b(?:a|an|the)\b")
ROUGES = ["rouge1", "rouge2", "rougeL"]
ALL_ROUGES = [*ROUGES, "rougeLsum"]


def use_installed_nltk_data() -> None:
    import_module("nltk").data.path.insert(0, str(Path(sys.prefix).parent / "nltk_data"))


def squad_words(text: str) -> list[str]:
    return ARTICLE.sub(" ", text.lower().translate(NO_PUNCTUATION)).split()


def squad_f1(response: str, truth: str) -> float:
    said, wanted = squad_words(response), squad_words(truth)
    shared = sum((Counter(said) & Counter(wanted)).values())
    return 2 * shared / (len(said) + len(wanted)) if shared else 0.0


def per_row(score: Callable[[str, str], float]) -> Scorer:
    return lambda responses, truths: list(map(score, responses, truths))


def row_by_row(corpus: Scorer) -> Scorer:
    return per_row(lambda response, truth: corpus([response], [truth])[0])


def sacrebleu(name: str, **options: Any) -> Scorer:
    metric = getattr(import_module("sacrebleu"), name)(**options)
    return per_row(lambda response, truth: metric.sentence_score(response, [truth]).score)


def bleuscore() -> Scorer:
    compute = partial(import_module("bleuscore").compute, ref_len_method="sacrebleu")
    return lambda said, truths: [100 * compute(references=[[t] for t in truths], predictions=said)["bleu"]]


def mojo(function: str, **options: Any) -> Scorer:
    package = import_module("sacrebleu_mojo")
    if not package.backend_info().get("native_available"):
        raise RuntimeError("sacrebleu-mojo has no native kernel for this machine")
    return lambda responses, truths: [getattr(package, function)(responses, [truths], **options).score]


def rouge_score(kinds: list[str], stem: bool) -> Scorer:
    scorer = import_module("rouge_score.rouge_scorer").RougeScorer(kinds, use_stemmer=stem)
    return lambda said, truths: [row[k].fmeasure for row in map(scorer.score, truths, said) for k in kinds]


def rouge_score_rs(kinds: list[str], stem: bool) -> Scorer:
    scorer = import_module("rouge_score_rs.rouge_scorer").RougeScorer(kinds, use_stemmer=stem)
    return lambda said, truths: [row[k].fmeasure for row in scorer.score_batch(truths, said) for k in kinds]


def rouge_rust() -> Scorer:
    package = import_module("fast_rouge")

    def score(responses: list[str], truths: list[str]) -> list[float]:
        flat = package.score_batch_flat(truths, responses)
        rows = zip(flat.rouge1_fmeasure, flat.rouge2_fmeasure, flat.rougeL_fmeasure)
        return [value for row in rows for value in row]

    return score


def nltk(module: str, function: str) -> Scorer:
    use_installed_nltk_data()
    split = import_module("nltk").word_tokenize
    score = getattr(import_module(f"nltk.translate.{module}"), function)
    return per_row(lambda response, truth: score([split(truth)], split(response)))


def rapidfuzz() -> Scorer:
    distance = import_module("rapidfuzz.distance").Levenshtein.distance
    pairwise = import_module("rapidfuzz.process").cpdist
    return lambda responses, truths: pairwise(responses, truths, scorer=distance, workers=-1).tolist()


@dataclass
class Group:
    metrics: list[str]
    options: dict[str, Any]
    # How many times faster than the fastest of the rivals evalpipe should score.
    target: float | None
    # The reference package, whose values evalpipe's are checked against.
    reference: Callable[[], Scorer]
    # Native peers; where there are none, the reference is the rival. A name that ends in "corpus" gives
    # no row scores.
    native: dict[str, Callable[[], Scorer]]


GROUPS = {
    "bleu": Group(["bleu"], {}, 2, partial(sacrebleu, "BLEU", effective_order=True), {
        "bleuscore corpus": bleuscore,
        "bleuscore": lambda: row_by_row(bleuscore()),
        "sacrebleu-mojo corpus": partial(mojo, "corpus_bleu"),
    }),
    "chrf": Group(["chrf"], {}, 2, partial(sacrebleu, "CHRF"), {
        "sacrebleu-mojo corpus": partial(mojo, "corpus_chrf"),
        "sacrebleu-mojo": lambda: row_by_row(mojo("corpus_chrf")),
    }),
    "rouge": Group(ROUGES, {}, 2, partial(rouge_score, ROUGES, False), {
        "rouge-score-rs": partial(rouge_score_rs, ROUGES, False),
        "rouge-rust": rouge_rust,
    }),
    "rouge-stem": Group(ALL_ROUGES, {"stem": True}, 2, partial(rouge_score, ALL_ROUGES, True), {
        "rouge-score-rs": partial(rouge_score_rs, ALL_ROUGES, True),
    }),
    "ter": Group(["ter"], {}, 50, partial(sacrebleu, "TER"), {}),
    "gleu": Group(["gleu"], {}, 50, partial(nltk, "gleu_score", "sentence_gleu"), {}),
    "meteor": Group(["meteor"], {}, 50, partial(nltk, "meteor_score", "meteor_score"), {}),
    "f1": Group(["f1_score"], {}, 20, partial(per_row, squad_f1), {}),
    "levenshtein": Group(["levenshtein"], {}, None, rapidfuzz, {"rapidfuzz": rapidfuzz}),
}  # fmt: skip


def read_rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8", newline="\n") as lines:
        return [json.loads(line) for line in lines]


def score_file(group: Group, peer: str, source: Path, target: Path) -> None:
    """Writes the rows with their scores, as evalpipe does; a corpus-only peer writes just its score."""
    rows = read_rows(source)
    scores = group.native[peer]()([row["response"] for row in rows], [row["ground_truth"] for row in rows])
    with target.open("w", encoding="utf-8") as out:
        if peer.endswith("corpus"):
            json.dump(scores, out)
            return
        values, encode = iter(scores), json.JSONEncoder(ensure_ascii=False).encode
        for row in rows:
            row.update(zip(group.metrics, values))
            out.write(encode(row) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    score_file(GROUPS[sys.argv[1]], sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
