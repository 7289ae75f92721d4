"""The peers that encoders.py times, each as a user would script it.

    encoder_peers.py PEER ROWS.jsonl ONNX_FOLDER

Prints one score a line, and the scoring time to standard error. The peer `export` writes the ONNX files.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
BERTSCORE_MODEL, BERTSCORE_LAYER = "distilbert/distilbert-base-uncased", 5

Scorer = Callable[[list[str], list[str]], list[float]]


def sentence_transformers(_: Path) -> Scorer:
    import torch
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(EMBEDDER, device="cpu")

    def score(responses: list[str], truths: list[str]) -> list[float]:
        vectors = model.encode(responses + truths, convert_to_tensor=True)
        return list(torch.cosine_similarity(vectors[: len(truths)], vectors[len(truths) :]).tolist())

    return score


def bert_score(_: Path) -> Scorer:
    from bert_score import BERTScorer

    scorer = BERTScorer(model_type=BERTSCORE_MODEL, num_layers=BERTSCORE_LAYER, device="cpu")
    return lambda responses, truths: list(scorer.score(responses, truths)[2].tolist())


def export(folder: Path) -> None:
    import torch
    from transformers import AutoModel, AutoTokenizer

    for file, name, layers in [("embedding", EMBEDDER, 6), ("bertscore", BERTSCORE_MODEL, BERTSCORE_LAYER)]:
        tokenizer = AutoTokenizer.from_pretrained(name)
        tokenizer.backend_tokenizer.save(str(folder / f"{file}.json"))
        model = AutoModel.from_pretrained(name, num_hidden_layers=layers, attn_implementation="eager")
        sample = tokenizer(["A few words.", "Two."], padding=True, return_tensors="pt")
        torch.onnx.export(
            model.eval(),
            (sample["input_ids"], sample["attention_mask"]),
            str(folder / f"{file}.onnx"),
            input_names=["ids", "mask"],
            output_names=["states"],
            dynamic_axes={name: {0: "text", 1: "token"} for name in ["ids", "mask", "states"]},
            dynamo=False,
        )


def onnx_scorer(model: Path, limit: int, compare: Callable[[Any, Any], float]) -> Scorer:
    """Each distinct text is run once, in small batches of like length, so that little is padding."""
    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    session = onnxruntime.InferenceSession(model.with_suffix(".onnx"), options, ["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(str(model.with_suffix(".json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(limit)

    def score(responses: list[str], truths: list[str]) -> list[float]:
        texts = list(set(responses + truths))
        encoded = sorted(zip(texts, tokenizer.encode_batch(texts)), key=lambda pair: len(pair[1]))
        states = {}
        for start in range(0, len(encoded), 8):
            batch = encoded[start : start + 8]
            ids = np.zeros((len(batch), len(batch[-1][1])), np.int64)
            for row, (_, tokens) in zip(ids, batch):
                row[: len(tokens)] = tokens.ids
            outputs = session.run(["states"], {"ids": ids, "mask": (ids > 0).astype(np.int64)})[0]
            states.update({text: output[: len(tokens)] for (text, tokens), output in zip(batch, outputs)})
        return [compare(states[response], states[truth]) for response, truth in zip(responses, truths)]

    return score


def unit(vectors: Any) -> Any:
    return vectors / (vectors**2).sum(-1, keepdims=True) ** 0.5


def cosine(response: Any, truth: Any) -> float:
    return float(unit(response.mean(0)) @ unit(truth.mean(0)))


def greedy_f1(response: Any, truth: Any) -> float:
    cosines = unit(response) @ unit(truth).T
    precision, recall = cosines.max(1)[1:-1].mean(), cosines.max(0)[1:-1].mean()
    return float(2 * precision * recall / (precision + recall))


PEERS: dict[str, Callable[[Path], Scorer]] = {
    "sentence-transformers": sentence_transformers,
    "bert-score": bert_score,
    "onnx-embedding": lambda folder: onnx_scorer(folder / "embedding", 256, cosine),
    "onnx-bertscore": lambda folder: onnx_scorer(folder / "bertscore", 512, greedy_f1),
}


def main(peer: str, data: str, folder: str) -> None:
    if peer == "export":
        return export(Path(folder))
    with open(data, encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    scorer = PEERS[peer](Path(folder))
    clock = time.process_time if os.environ.get("OMP_NUM_THREADS") == "1" else time.perf_counter
    start = clock()
    scores = scorer([row["response"] for row in rows], [row["ground_truth"] for row in rows])
    print(f"scoring_seconds {clock() - start:.3f}", file=sys.stderr)
    for score in scores:
        print(json.dumps({"score": score}))


if __name__ == "__main__":
    main(*sys.argv[1:])
