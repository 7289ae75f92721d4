"""Data and results on an S3-compatible server."""

import gzip
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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
    bucket["parts/deeper//odd"] = b"a name that the library cannot list"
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


def test_a_profile_that_gives_no_keys_is_refused_before_the_run(evalpipe):
    config = evalpipe.write("aws", "[profile sso]\nsso_session = team\n")
    files = {"AWS_CONFIG_FILE": str(config), "AWS_SHARED_CREDENTIALS_FILE": str(config)}
    evalpipe.env.update(files, AWS_ENDPOINT_URL="http://127.0.0.1:9")
    run = ("run", evalpipe.write("rows.jsonl", ROWS), *METRIC, "--out", "s3://bucket/out")
    assert "export-credentials" in evalpipe(*run, env={"AWS_PROFILE": "sso"}, code=2).stderr
    assert "no such profile" in evalpipe(*run, env={"AWS_PROFILE": "sos"}, code=2).stderr
    assert evalpipe.json("runs")["runs"] == []


@pytest.mark.parametrize("scheme", ["s3", "az", "gs"])
def test_a_download_is_taken_up_again_until_that_is_hopeless(evalpipe, scheme):
    content, piece = lines(ROWS), [0]

    class Dropping(BaseHTTPRequestHandler):
        def do_HEAD(self):
            start = int(self.headers.get("range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
            self.send_response(206 if "range" in self.headers else 200)
            self.send_header("content-range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.send_header("content-length", len(content) - start)
            self.send_header("etag", '"1"')
            self.send_header("last-modified", "Fri, 01 Jan 2027 00:00:00 GMT")
            self.end_headers()
            return start

        def do_GET(self):
            self.wfile.write(content[self.do_HEAD() :][: piece[0]])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Dropping) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        evalpipe.env.update(
            AWS_ENDPOINT_URL=root,
            AWS_ACCESS_KEY_ID="id",
            AWS_SECRET_ACCESS_KEY="secret",
            AZURE_STORAGE_CONNECTION_STRING=f"AccountName=team;AccountKey=a2V5;BlobEndpoint={root}/team",
            STORAGE_EMULATOR_HOST=root,
            GOOGLE_BEARER_TOKEN="token",
        )
        run = ("run", f"{scheme}://bucket/rows.jsonl", *METRIC)
        piece[0] = len(content) // 5 + 1
        assert evalpipe.json(*run)["runs"][0]["rows"] == len(ROWS)
        piece[0] = 10
        assert "cannot reach" in evalpipe(*run, code=3).stderr
        server.shutdown()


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
    assert len(evalpipe.results(evalpipe.exported())) == len(ROWS)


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
