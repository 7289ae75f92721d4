"""Data and results on an S3-compatible server."""

import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

ROWS = [{"query": f"q{n}", "answer": f"the answer is {n % 3}", "reference": "it is 1"} for n in range(60)]
METRIC = ("-m", "f1_score")


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.fixture
def bucket(evalpipe, s3):
    evalpipe.env.update(s3.env)
    evalpipe.write("rows.jsonl", ROWS)

    class Bucket:
        def __setitem__(self, key, content):
            s3.client.put_object(Bucket="bucket", Key=key, Body=content)

        def __getitem__(self, key):
            return s3.client.get_object(Bucket="bucket", Key=key)["Body"].read()

    return Bucket()


def test_objects_and_globs_read_as_files_do(evalpipe, bucket):
    parquet = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), parquet)
    bucket["in/a b[1].jsonl"] = lines(ROWS)
    bucket["in/rows.parquet"] = parquet.getvalue()
    bucket["parts/1.jsonl.gz"] = gzip.compress(lines(ROWS[:25]))
    bucket["parts/2.jsonl.gz"] = gzip.compress(lines(ROWS[25:]))
    bucket["parts/deeper/3.jsonl.gz"] = gzip.compress(lines(ROWS))
    evalpipe("run", "rows.jsonl", *METRIC, "--out", "local")
    for key in ("in/a b[1].jsonl", "in/rows.parquet", "parts/*.jsonl.gz"):
        evalpipe("run", f"s3://bucket/{key}", *METRIC, "--out", "out")
        assert evalpipe.results() == evalpipe.results("local")


def test_bad_data_is_named(evalpipe, bucket):
    bucket["broken.jsonl"] = lines(ROWS[:2]) + b"{oops\n"
    message = evalpipe("run", "s3://bucket/broken.jsonl", *METRIC, code=2).stderr
    assert "s3://bucket/broken.jsonl" in message and "line 3" in message
    assert "no s3://bucket/absent.csv" in evalpipe("run", "s3://bucket/absent.csv", *METRIC, code=2).stderr
    assert "no object matches" in evalpipe("run", "s3://bucket/none/*.csv", *METRIC, code=2).stderr


def test_results_are_uploaded_and_serve_as_a_baseline(evalpipe, bucket):
    first = evalpipe.json("run", "rows.jsonl", *METRIC, "--out", "s3://bucket/runs/first")["runs"][0]
    second = evalpipe.json(
        "run", "rows.jsonl", *METRIC, "--out", "out", "--baseline", "s3://bucket/runs/first"
    )
    assert json.loads(bucket["runs/first/summary.json"]) == first
    assert (
        bucket["runs/first/eval_results.jsonl"] == (evalpipe.folder / "out/eval_results.jsonl").read_bytes()
    )
    assert second["comparisons"][0]["baseline"] == first["id"]
    assert evalpipe.json("compare", "s3://bucket/runs/first", "out")["metrics"]["f1_score"]["delta"] == 0
    assert not (evalpipe.folder / "s3:").exists()


def test_a_failed_upload_leaves_the_local_result(evalpipe, bucket):
    message = evalpipe("run", "rows.jsonl", *METRIC, "--out", "s3://no-such-bucket/out", code=70).stderr
    assert "s3://no-such-bucket/out" in message and "safe in the store" in message
    (folder,) = (evalpipe.folder / ".evalpipe/runs").iterdir()
    assert json.loads((folder / "summary.json").read_text())["status"] == "finished"
    assert len(evalpipe.results(folder)) == len(ROWS)


def test_shards_meet_in_a_bucket_and_make_one_tracked_run(evalpipe, bucket, mlflow3):
    bucket["sharded/rows.jsonl"] = lines(ROWS)
    tables = '[data]\npath = "s3://bucket/sharded/rows.jsonl"\n[metrics]\nbleu = {}\n'
    evalpipe.write("sharded.toml", tables + f'[tracking]\nuri = "{mlflow3.url}"')
    for index in (1, 2):
        evalpipe(
            "run", "sharded.toml", "--shard", f"{index}/2", "--out", f"s3://bucket/sharded/shards/{index}"
        )
    merged = evalpipe.json("merge", "s3://bucket/sharded/shards", "--out", "s3://bucket/sharded/all")["runs"][
        0
    ]
    (tracked,) = mlflow3.runs("sharded")
    assert tracked.info.run_id == merged["tracking"]["run_id"]
    assert tracked.data.metrics["bleu"] == merged["metrics"]["bleu"]["mean"]
    assert mlflow3.artifact(tracked, "eval_results.jsonl") == bucket["sharded/all/eval_results.jsonl"]
    assert json.loads(bucket["sharded/all/summary.json"]) == merged
