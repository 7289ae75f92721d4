"""`hf://` data, from a stand-in for the hub that Hugging Face's own client can read too."""

import hashlib
import io
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROOT = "hf://datasets/shop/cases"


class Hub(ThreadingHTTPServer):
    """Serves `shop/cases`. Contents come by a redirect to another origin, as large files do."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits, self.downloads, self.token, self.status = {}, [], None, None

    def commit(self, files):
        self.main = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[self.main] = files
        return self.main


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"content_length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub, parts = self.server, [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
        if parts[0] == "storage":
            hub.downloads.append(self.headers.get("authorization"))
            blobs = [blob for files in hub.commits.values() for blob in files.values()]
            return self.reply(200, next(b for b in blobs if hashlib.sha256(b).hexdigest() == parts[1]))
        if hub.status or (hub.token and self.headers.get("authorization") != f"Bearer {hub.token}"):
            return self.reply(hub.status or 401)
        is_listing = parts[0] == "api"
        *_, revision = parts[: 5 + is_listing]
        commit, name = hub.main if revision == "main" else revision, "/".join(parts[5:])
        files = hub.commits.get(commit, {}) if parts[is_listing:][:3] == ["datasets", "shop", "cases"] else {}
        if is_listing and files:
            listing = {"id": "shop/cases", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return self.reply(200, json.dumps(listing).encode())
        if name not in files:
            return self.reply(404)
        tag = hashlib.sha256(files[name]).hexdigest()
        location = f"http://localhost:{hub.server_port}/storage/{tag}"
        self.reply(
            302,
            location=location,
            x_repo_commit=commit,
            x_linked_etag=f'"{tag}"',
            x_linked_size=len(files[name]),
        )

    do_HEAD = do_GET


@pytest.fixture
def hub(evalpipe):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        evalpipe.env.update(
            HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}", HF_HOME=str(evalpipe.folder / "hf")
        )
        yield server
        server.shutdown()


def parquet(*responses):
    pq.write_table(pa.table({"query": responses, "response": responses}), file := io.BytesIO())
    return file.getvalue()


def responses(evalpipe, path, **env):
    evalpipe("run", path, "-m", "length", "--out", "out", env=env)
    return [row["response"] for row in evalpipe.results()]


def test_a_branch_is_followed_and_a_commit_stays(evalpipe, hub):
    first = hub.commit({"a b#1.csv": b"query,response\nq,one\n"})
    assert [responses(evalpipe, f"{ROOT}/a b#1.csv") for _ in range(2)] == [["one"]] * 2
    assert len(hub.downloads) == 1
    hub.commit({"a b#1.csv": b"query,response\nq,two\n"})
    assert responses(evalpipe, f"{ROOT}/a b#1.csv") == ["two"]

    hub.status = 503
    assert responses(evalpipe, f"{ROOT}@{first}/a b#1.csv") == ["one"]
    assert responses(evalpipe, f"{ROOT}/a b#1.csv", HF_HUB_OFFLINE="1") == ["two"]
    assert "503" in evalpipe("run", f"{ROOT}/a b#1.csv", "-m", "length", code=3).stderr


def test_a_glob_takes_a_split_and_the_token_stays_with_the_hub(evalpipe, hub):
    hub.commit(
        {
            "data/test-1.parquet": parquet("c"),
            "data/test-0.parquet": parquet("a", "b"),
            "data/train-0.parquet": parquet("x"),
        }
    )
    hub.token, path = "hf_private_token_0123", f"{ROOT}/data/test-*.parquet"
    assert "HF_TOKEN" in evalpipe("run", path, "-m", "length", code=2).stderr
    assert responses(evalpipe, path, HF_TOKEN=hub.token) == ["a", "b", "c"]
    assert hub.downloads == [None, None]
    assert responses(evalpipe, path, HF_HUB_OFFLINE="1") == ["a", "b", "c"]


def test_the_cache_is_shared_with_hugging_faces_own_client(evalpipe, hub):
    hub.commit({"theirs.parquet": parquet("a"), "ours.parquet": parquet("b")})
    assert responses(evalpipe, f"{ROOT}/ours.parquet") == ["b"]
    script = """
from huggingface_hub import HfApi, hf_hub_download
for file in HfApi().dataset_info("shop/cases", revision="main").siblings:
    hf_hub_download("shop/cases", file.rfilename, repo_type="dataset")
"""
    env = {
        **evalpipe.env,
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_XET": "1",
        "HOME": os.fspath(evalpipe.folder),
    }
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert responses(evalpipe, f"{ROOT}/theirs.parquet") == ["a"]
    assert len(hub.downloads) == 2


@pytest.mark.parametrize(
    ("path", "said"),
    [
        (f"{ROOT}/gone.csv", "no such dataset, revision or file"),
        (f"{ROOT}/*.json", "no file matches"),
        (ROOT, "OWNER/NAME/FILE"),
        (f"{ROOT}/../a.csv", "OWNER/NAME/FILE"),
        (f"{ROOT}/a.csv", f"{ROOT}/a.csv, line 2"),
    ],
)
def test_a_mistake_is_named(evalpipe, hub, path, said):
    hub.commit({"a.csv": b"query,response\nq,a,b\nq,a\nq,a\n"})
    assert said in evalpipe("run", path, "-m", "length", code=2).stderr
