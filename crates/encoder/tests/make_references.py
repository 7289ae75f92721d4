"""Writes data/references.json: what the reference packages give on texts written for this project.

Run it in the environment that benchmarks/encoders.requirements.txt describes.
"""

import json
import os
from pathlib import Path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import torch
from bert_score import BERTScorer
from sentence_transformers import SentenceTransformer
from transformers import pipeline

THINGS = ["ferry", "bakery", "library", "observatory", "orchard", "clinic", "tram depot"]
EVENTS = ["opened late", "hired two people", "lost power", "raised its prices", "was repainted"]


def diary(days, shift):
    entries = (f"On day {day} the {THINGS[(day + shift) % 7]} {EVENTS[day % 5]}." for day in range(days))
    return " ".join(entries)


TEXTS = {
    "long": diary(70, 0),
    "other long": diary(64, 3),
    "nearly full": diary(48, 1),
    "ferry": "The ferry leaves the north pier at noon.",
    "boat": "At midday the boat departs from the northern jetty.",
    "rain": "The rain should stop by Friday.",
    "german": "Die Fähre legt mittags am Nordsteg ab. 渡轮中午出发。",
    "markup": "Use <pad> and </s> or [SEP], then  ｗａｉｔ…\n\tDone 🎉",
    "praise": "What a delightful, clever little film.",
    "insult": "Only an idiot would write something this stupid.",
}
PAIRS = [("long", "other long"), ("ferry", "boat"), ("german", "ferry"), ("markup", "rain")]


def case(metric, options, rows, scores):
    return {"metric": metric, "options": options, "rows": rows, "scores": [round(s, 6) for s in scores]}


def compared(pairs):
    return [{"response": response, "ground_truth": reference} for response, reference in pairs]


def embeddings(name):
    model = SentenceTransformer(name, device="cpu")
    left, right = (model.encode([TEXTS[key] for key in side], convert_to_tensor=True) for side in zip(*PAIRS))
    measures = {"cosine": torch.cosine_similarity(left, right), "euclidean": (left - right).norm(dim=1)}
    for measure, scores in measures.items():
        options = {"model": name, "measure": measure}
        yield case("embedding_similarity", options, compared(PAIRS), scores.tolist())


def bertscore(name, layer, pairs, idf=False):
    responses = [TEXTS[response] for response, _ in pairs]
    references = [[TEXTS[key] for key in keys] for _, keys in pairs]
    known = [text for texts in references for text in texts] if idf else None
    scorer = BERTScorer(model_type=name, num_layers=layer, idf=idf, idf_sents=known, batch_size=1, nthreads=0)
    for measure, scores in zip(
        ["precision", "recall", "f1"], scorer.score(responses, references, batch_size=1)
    ):
        yield case(
            "bertscore", {"model": name, "measure": measure, "idf": idf}, compared(pairs), scores.tolist()
        )


def probabilities(name, label, inputs):
    classify = pipeline("text-classification", name, top_k=None, device="cpu", dtype=torch.float32)
    return [next(each["score"] for each in scores if each["label"] == label) for scores in classify(inputs)]


def classifier(name, label, keys):
    scores = probabilities(name, label, [TEXTS[key] for key in keys])
    return case("classifier", {"model": name, "label": label}, [{"response": key} for key in keys], scores)


def entailment(name):
    pairs = [("ferry", "boat"), ("boat", "ferry"), ("rain", "ferry")]
    inputs = [{"text": TEXTS[premise], "text_pair": TEXTS[claim]} for premise, claim in pairs]
    rows = [{"context": premise, "response": claim} for premise, claim in pairs]
    return case("entailment", {"model": name}, rows, probabilities(name, "entailment", inputs))


def main():
    single = [(response, [reference]) for response, reference in PAIRS]
    several = [("ferry", ["boat", "rain"]), ("boat", ["ferry"]), ("praise", ["insult", "rain"])]
    cases = [
        *embeddings("sentence-transformers/all-MiniLM-L6-v2"),
        *embeddings("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
        *bertscore("distilbert/distilbert-base-uncased", 5, single),
        *bertscore("distilbert/distilbert-base-uncased", 5, several, idf=True),
        *bertscore("FacebookAI/roberta-base", 10, single),
        *bertscore("FacebookAI/xlm-roberta-base", 9, single),
        classifier(
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            "POSITIVE",
            ["praise", "rain", "markup"],
        ),
        classifier("unitary/toxic-bert", "insult", ["insult", "praise", "german"]),
        classifier("cross-encoder/nli-deberta-v3-xsmall", "neutral", ["nearly full", "markup", "german"]),
        entailment("MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"),
    ]
    lines = ",\n".join(json.dumps(each) for each in cases)
    content = f'{{"texts": {json.dumps(TEXTS, indent=1, ensure_ascii=False)},\n"cases": [\n{lines}\n]}}\n'
    (Path(__file__).parent / "data" / "references.json").write_text(content, encoding="utf-8")


if __name__ == "__main__":
    main()
