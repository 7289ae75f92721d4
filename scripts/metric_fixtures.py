"""Write the reference packages' scores on generated rows, for the metrics crate's parity tests.

Run it in the environment that `benchmarks/code_metrics.py install` makes. The defaults give the committed
fixtures. To fuzz, write more rows elsewhere and point the tests at them:

    metric_fixtures.py --rows 5000 --seed 2 --out /tmp/fuzz
    EVALPIPE_METRIC_FIXTURES=/tmp/fuzz cargo test -p evalpipe-metrics generated
"""

from __future__ import annotations

import argparse
import json
import logging
import random
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "benchmarks"))

import nltk  # noqa: E402
import pytrec_eval  # noqa: E402
import sacrebleu  # noqa: E402
from code_metric_peers import squad_f1, squad_words, use_installed_nltk_data  # noqa: E402
from nltk.translate import bleu_score, gleu_score, meteor_score  # noqa: E402
from rapidfuzz.distance import Levenshtein  # noqa: E402
from rouge_score.rouge_scorer import RougeScorer  # noqa: E402
from sklearn import metrics as sklearn  # noqa: E402

Row = dict[str, Any]
Case = dict[str, Any]
Fixture = tuple[list[Row], list[Case]]

WORDS = """the a an The of to car auto cars big large ran run running runs geese goose happy happily glad
stopped halted store shop dying skies generalization relational hopefully controlling ties cried agreed
cannot Gonna wanna gimme d'ye more'n can't it's they're I'M 'tis dogs' hot_dog frank well-known
Straße İstanbul ΟΔΟΣ οδός café cafe\u0301 naïveed éés 5\u212a поезд 明天 图书馆 カフェ ไป मैं 🎉 ☀ ½ ٣
1 42 3.5 1,000 2019-2020 Donaudampfschifffahrtsgesellschaft Donaudampfschifffahrtskapitän"""
MARKS = r""", , . . .. - -- ' '' " " ` `` : ; ( ) [ ] { } < > ? ! * _ / \ $ % & # @ &amp; &quot; &lt;
&amp;lt; <skipped> “ ” ‘ ’ « » „ — … 。 €"""
GAPS = [" "] * 12 + [""] * 5 + ["\n", "\n", "-\n", *"\t\r\x00\x1f\x85\xa0\u2009\u200b\u3000"]
STEMS = "hop fil tann fizz sky gener rat condit geo é aé y yy ey tr ab control sens form adopt r"
SUFFIXES = """s ies sses ss ed ied eed ing y ational tional enci anci izer bli alli entli eli ousli ization
ation ator alism iveness fulness ousness aliti iviti biliti fulli logi icate ative alize iciti ical ful ness
al ance ence er ic able ible ant ement ment ent ion ou ism ate iti ous ive ize e ll at bl iz ly"""


def case(metric: str, scores: list[float] | None = None, corpus: float | None = None) -> Case:
    return {"metric": metric, "scores": [round(float(s), 8) for s in scores or []], "corpus": corpus}


def mutated(rng: random.Random, pieces: list[str], fresh: Callable[[], str]) -> list[str]:
    pieces = list(pieces)
    for _ in range(rng.randrange(2 + len(pieces) // 3)):
        start = rng.randrange(len(pieces) + 1)
        run = pieces[start : start + rng.randrange(5)]
        del pieces[start : start + len(run)]
        target = max(0, start + rng.randint(-30, 30))
        pieces[target:target] = rng.choice([run, run, [fresh()], []])
    return pieces


def text_rows(rng: random.Random, count: int, fresh: Callable[[], str], lengths: list[int]) -> list[Row]:
    rows = []
    for _ in range(count):
        pieces = [fresh() for _ in range(rng.choice(lengths))]
        references = ["".join(mutated(rng, pieces, fresh)) for _ in range(rng.choice([1, 1, 2, 3]))]
        rows.append({"response": "".join(pieces), "ground_truth": references})
    return rows


def odd_piece(rng: random.Random) -> str:
    word = rng.choice(STEMS.split()) + "".join(rng.choices(SUFFIXES.split(), k=rng.randrange(3)))
    return rng.choice(rng.choice([WORDS, WORDS, MARKS, MARKS, word]).split()) + rng.choice(GAPS)


def per_row(rows: list[Row], metric: str, score: Callable[[str, list[str]], float]) -> Case:
    return case(metric, [score(row["response"], row["ground_truth"]) for row in rows])


def sacre(rows: list[Row], metric: str, sentence: Any, whole: Any = None) -> Case:
    segments = [
        sentence._extract_corpus_statistics([r["response"]], [[t] for t in r["ground_truth"]]) for r in rows
    ]
    scores = [sentence._aggregate_and_compute(segment).score for segment in segments]
    return case(metric, scores, (whole or sentence)._aggregate_and_compute([s[0] for s in segments]).score)


def rouge(rows: list[Row], kind: str, stem: bool, measure: str) -> Case:
    scorer = RougeScorer([kind], use_stemmer=stem)
    metric = f"{kind} {{ tokenizer = 'reference', stem = {json.dumps(stem)}, measure = '{measure}' }}"
    return per_row(
        rows, metric, lambda said, wanted: getattr(scorer.score_multi(wanted, said)[kind], measure)
    )


def nltk_cases(rows: list[Row], tokenizer: str, split: Callable[[str], list[str]]) -> list[Case]:
    def on_tokens(score: Any, said: str, wanted: list[str]) -> float:
        return float(score([split(text) for text in wanted], split(said)))

    smoothed = partial(bleu_score.sentence_bleu, smoothing_function=bleu_score.SmoothingFunction().method4)
    scorers = {"gleu": gleu_score.sentence_gleu, "meteor": meteor_score.meteor_score, "bleu_score": smoothed}
    return [
        per_row(rows, f"{n} {{ tokenizer = '{tokenizer}' }}", partial(on_tokens, s))
        for n, s in scorers.items()
    ]


def odd_text(rng: random.Random, count: int) -> Fixture:
    rows = text_rows(rng, count, partial(odd_piece, rng), [0, 1, 2, 3, 6, 6, 12, 12, 20])
    cases = []
    for name, lower in [("13a", False), ("13a", True), ("zh", False), ("char", False), ("intl", False)]:
        bleu = partial(sacrebleu.BLEU, tokenize=name, lowercase=lower)
        metric = f"bleu {{ tokenizer = '{name}', lowercase = {json.dumps(lower)} }}"
        cases.append(sacre(rows, metric, bleu(effective_order=True), bleu()))
    reference = "{ tokenizer = 'reference' }"
    unusual = "chrf { tokenizer = 'reference', char_order = 4, word_order = 2, beta = 1, lowercase = true }"
    v13a = sacrebleu.BLEU().tokenizer
    cases += [
        sacre(rows, f"chrf {reference}", sacrebleu.CHRF()),
        sacre(rows, unusual, sacrebleu.CHRF(char_order=4, word_order=2, beta=1, lowercase=True)),
        sacre(rows, f"ter {reference}", sacrebleu.TER()),
        rouge(rows, "rouge1", True, "precision"),
        rouge(rows, "rouge2", False, "recall"),
        rouge(rows, "rouge3", False, "fmeasure"),
        rouge(rows, "rougeL", False, "fmeasure"),
        rouge(rows, "rougeLsum", True, "fmeasure"),
        per_row(rows, f"f1_score {reference}", lambda said, wanted: max(squad_f1(said, t) for t in wanted)),
        per_row(
            rows,
            f"exact_match {reference}",
            lambda said, wanted: squad_words(said) in map(squad_words, wanted),
        ),
        per_row(
            rows,
            f"levenshtein {reference}",
            lambda s, wanted: min(Levenshtein.distance(s, t) for t in wanted),
        ),
    ]
    return rows, cases + nltk_cases(rows, "13a", lambda text: v13a(text.rstrip()).split())


def single_sentences(rng: random.Random, count: int) -> Fixture:
    """Treebank's rules alone: no mark stands where it could end a sentence early."""
    rows = text_rows(rng, count, lambda: re.sub(r"[?!\x1f]|\.(?!\d)", "", odd_piece(rng)), [1, 3, 6, 12])
    for row in rows:
        row["response"] += rng.choice(["", ".", "?", '."', ".')", "...", ". "])
    return rows, nltk_cases(rows, "reference", nltk.word_tokenize)


def long_text(rng: random.Random, count: int) -> Fixture:
    """Past TER's beam and candidate limit, and past one machine word of the subsequence table."""

    def word() -> str:
        return f"w{int(rng.paretovariate(0.35)) % 100}" + ("\n" if rng.random() < 0.01 else " ")

    rows = text_rows(rng, count // 8, word, [30, 45, 64, 70, 140])
    for row in rows[::3]:
        row["ground_truth"][0] += "".join(word() for _ in range(rng.choice([0, 60])))
        row["response"] = row["response"][: rng.choice([3, 8, 60, 1000])]
    cases = [sacre(rows, "ter", sacrebleu.TER())]
    return rows, cases + [rouge(rows, kind, False, "fmeasure") for kind in ("rouge5", "rougeL", "rougeLsum")]


def classification(rng: random.Random, count: int) -> Fixture:
    labels = ["a", "b", "c", "unpredicted"]
    truth = rng.choices(labels, [5, 3, 2, 1], k=count)
    said = [t if t != "unpredicted" and rng.random() < 0.6 else rng.choice([*"abc", "stray"]) for t in truth]
    binary = [[label == "b" for label in side] for side in (truth, said)]
    cases = [case("accuracy", [sklearn.accuracy_score([t], [s]) for t, s in zip(truth, said)])]
    for name, options, score in [
        ("precision", "", sklearn.precision_score),
        ("recall", "", sklearn.recall_score),
        ("fbeta", "", sklearn.f1_score),
        ("fbeta", "beta = 2, ", partial(sklearn.fbeta_score, beta=2)),
    ]:
        cases.append(case(f"{name} {{ {options}positive = 'b' }}", corpus=score(*binary)))
        for average in ("macro", "micro", "weighted"):
            value = score(truth, said, labels=labels, average=average, zero_division=0)
            cases.append(
                case(f"{name} {{ {options}labels = {labels}, average = '{average}' }}", corpus=value)
            )
    return [{"response": s, "ground_truth": t} for s, t in zip(said, truth)], cases


def retrieval(rng: random.Random, count: int) -> Fixture:
    documents = [f"d{number}" for number in range(20)]
    rows: list[Row] = []
    for _ in range(count // 2):
        judged = rng.sample(documents, rng.randint(1, 8))
        grades = {name: rng.randint(int(name == judged[0]), 3) for name in judged}
        rows.append({"context": rng.sample(documents, rng.randint(1, 14)), "ground_truth": grades})
    measures = {
        "precision_at_k": "P_10",
        "precision_at_k { k = 3 }": "P_3",
        "recall_at_k { k = 5 }": "recall_5",
        "hit_rate { k = 2 }": "success_2",
        "mrr": "recip_rank",
        "map": "map",
        "map { k = 5 }": "map_cut_5",
        "ndcg": "ndcg",
        "ndcg { k = 3 }": "ndcg_cut_3",
    }
    judgements = {str(i): row["ground_truth"] for i, row in enumerate(rows)}
    run = {str(i): {name: -float(rank) for rank, name in enumerate(r["context"])} for i, r in enumerate(rows)}
    scores = pytrec_eval.RelevanceEvaluator(judgements, set(measures.values())).evaluate(run)
    return rows, [case(metric, [scores[query][key] for query in run]) for metric, key in measures.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=120)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, default=ROOT / "crates/metrics/tests/fixtures")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    use_installed_nltk_data()
    args.out.mkdir(parents=True, exist_ok=True)
    for make in (odd_text, single_sentences, long_text, classification, retrieval):
        rows, cases = make(random.Random(args.seed), args.rows)
        lines = [json.dumps(entry, ensure_ascii=False, separators=(",", ":")) for entry in rows + cases]
        (args.out / f"{make.__name__}.jsonl").write_bytes(("\n".join(lines) + "\n").encode())


if __name__ == "__main__":
    main()
