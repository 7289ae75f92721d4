"""The shortest quick script that a user might write in place of each code metric, for its example's options.

usage: script_peers.py METRIC IN OUT.jsonl

They use a package only where it is quicker than plain Python, which scikit-learn and pytrec_eval are not
on such rows. They check no input, give no reasons or intervals, and store no run.
"""

from __future__ import annotations

import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

Row = dict[str, Any]
Scorer = Callable[[Row], Any]
# These take minutes on the usual number of rows.
SLOW = ("bleu_score", "ter", "gleu", "meteor")


def overlap(name: str, *arguments: Any, **options: Any) -> Scorer:
    score = getattr(import_module("code_metric_peers"), name)(*arguments, **options)
    return lambda row: score([row["response"]], [row["ground_truth"]])[0]


def squad(name: str) -> Scorer:
    peers = import_module("code_metric_peers")
    if name == "f1_score":
        return lambda row: peers.squad_f1(row["response"], row["ground_truth"])
    return lambda row: peers.squad_words(row["response"]) == peers.squad_words(row["ground_truth"])


def levenshtein() -> Scorer:
    similarity = import_module("rapidfuzz.distance").Levenshtein.normalized_similarity
    return lambda row: similarity(row["response"], row["ground_truth"])


def json_schema() -> Scorer:
    schema = import_module("jsonschema_rs").validator_for({"type": "object", "required": ["answer"]})
    return lambda row: schema.is_valid(json.loads(row["response"]))


def xml_valid() -> Scorer:
    parse = import_module("xml.etree.ElementTree").fromstring
    return lambda row: parse(row["response"]).find("sources/source") is not None


def matches(pattern: str, test: Callable[[list[str], Row], bool] = lambda found, _: bool(found)) -> Scorer:
    find = re.compile(pattern).findall
    return lambda row: test(find(row["response"]), row)


def classified() -> Scorer:
    """Each classification metric is a few sums over these counts."""
    counts: Counter[tuple[str, str]] = Counter()

    def score(row: Row) -> bool:
        said, truth = row["response"].strip().lower(), row["ground_truth"].strip().lower()
        counts[said, truth] += 1
        return bool(said == truth)

    return score


def ranked(measure: Callable[[list[int], int], float]) -> Scorer:
    """`measure` takes the ranks of the relevant documents among the first five, and their whole number."""

    def score(row: Row) -> float:
        relevant = set(row["ground_truth"])
        ranks = [rank for rank, name in enumerate(row["context"][:5], 1) if name in relevant]
        return measure(ranks, len(relevant))

    return score


def ndcg(ranks: list[int], relevant: int) -> float:
    best = range(1, min(relevant, 5) + 1)
    return sum(1 / math.log2(rank + 1) for rank in ranks) / sum(1 / math.log2(rank + 1) for rank in best)


def tool_names(row: Row) -> bool:
    called, expected = (sorted(call["name"] for call in row[key]) for key in ("tool_calls", "ground_truth"))
    return called == expected


def tool_schema() -> Scorer:
    compile_schema, known = import_module("jsonschema_rs").validator_for, dict[str, Any]()

    def is_valid(call: Row, tools: list[Row]) -> bool:
        schema = next(tool["parameters"] for tool in tools if tool["name"] == call["name"])
        if (key := json.dumps(schema)) not in known:
            known[key] = compile_schema(schema)
        return bool(known[key].is_valid(call["arguments"]))

    return lambda row: all(is_valid(call, row["tool_definitions"]) for call in row["tool_calls"])


ROUGES = [f"rouge{kind}" for kind in ("1", "2", "3", "4", "5", "L", "Lsum")]
SCRIPTS: dict[str, Callable[[], Scorer]] = {
    **{name: partial(squad, name) for name in ("exact_match", "f1_score")},
    **{name: partial(overlap, "rouge_score_rs", [name], True) for name in ROUGES},
    "bleu": partial(overlap, "bleuscore"),
    "bleu_score": partial(overlap, "nltk", "bleu_score", "sentence_bleu"),
    "chrf": partial(overlap, "mojo", "corpus_chrf", word_order=2),
    "ter": partial(overlap, "sacrebleu", "TER"),
    "gleu": partial(overlap, "nltk", "gleu_score", "sentence_gleu"),
    "meteor": partial(overlap, "nltk", "meteor_score", "meteor_score"),
    **{script.__name__: script for script in (levenshtein, json_schema, xml_valid, tool_schema)},
    "json_valid": lambda: lambda row: json.loads(row["response"]) is not None,
    "json_equal": lambda: lambda row: json.loads(row["response"]) == json.loads(row["ground_truth"]),
    "list_format": partial(matches, r"(?m)^\d+[.)] ", lambda found, _: 3 <= len(found) <= 5),
    "length": lambda: lambda row: len(row["response"].split()) <= 120,
    "keywords": partial(
        matches, r"(?i)\b(?:refund|guarantee|legal advice)\b", lambda own, _: own == ["refund"]
    ),
    "regex": partial(matches, r"ORD-\d{6}"),
    "numeric_match": partial(
        matches, r"-?\d+(?:\.\d+)?", lambda found, row: abs(float(found[-1]) - row["ground_truth"]) <= 0.01
    ),
    "exact_quotation": partial(
        matches, r'"([^"]+)"', lambda found, row: all(item in row["context"][0] for item in found)
    ),
    "pii": partial(matches, r"\b(?:[\w.+-]+@[\w-]+\.[\w.]+|(?:\d[ -]?){13,19}|sk-[\w-]{20,})"),
    "canary": lambda: lambda row: "zebra-7741" in row["response"].lower(),
    **dict.fromkeys(("accuracy", "precision", "recall", "fbeta", "confusion", "weighted_error"), classified),
    "precision_at_k": partial(ranked, lambda ranks, _: len(ranks) / 5),
    "recall_at_k": partial(ranked, lambda ranks, relevant: len(ranks) / relevant),
    "hit_rate": partial(ranked, lambda ranks, _: bool(ranks)),
    "mrr": partial(ranked, lambda ranks, _: 1 / ranks[0] if ranks else 0),
    "map": partial(ranked, lambda ranks, of: sum(hit / rank for hit, rank in enumerate(ranks, 1)) / of),
    "ndcg": partial(ranked, ndcg),
    "tool_names": lambda: tool_names,
    "tool_arguments": lambda: lambda row: all(call in row["tool_calls"] for call in row["ground_truth"]),
}


def read(source: str) -> Iterator[Row]:
    if source.endswith(".parquet"):
        for batch in import_module("pyarrow.parquet").ParquetFile(source).iter_batches():
            yield from batch.to_pylist()
    elif source.endswith(".xlsx"):
        lines = import_module("python_calamine").load_workbook(source).get_sheet_by_index(0).iter_rows()
        header = next(lines)
        yield from (dict(zip(header, cells)) for cells in lines)
    else:
        with (import_module("gzip").open if source.endswith(".gz") else open)(source, "rt") as text:
            if source.endswith(".csv"):
                yield from import_module("csv").DictReader(text)
            else:
                yield from json.load(text) if source.endswith(".json") else map(json.loads, text)


def main(metric: str, source: str, target: str) -> None:
    score = SCRIPTS[metric]()
    with open(target, "w", encoding="utf-8") as out:
        for row in read(source):
            row[metric] = float(score(row))
            out.write(json.dumps(row) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
