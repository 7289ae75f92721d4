"""Real servers on loopback: MLflow 3, MLflow 2 and an S3-compatible store."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import pytest

QUIET = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# The official client, which the tests import, reads these too.
os.environ.update(QUIET)

START_SECONDS = 240


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Server:
    """A process group that serves HTTP. `command` is given the host and port."""

    def __init__(self, command, folder, health):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [*command, "--host", "127.0.0.1", "--port", str(self.port)]
        self.folder = Path(folder)
        self.health = self.url + health

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        log = self.folder / "server.log"
        # MLflow 2 looks for gunicorn on the path.
        path = os.pathsep.join([str(Path(self.command[0]).parent), os.environ["PATH"]])
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env={"PATH": path, "HOME": str(self.folder), **QUIET},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), urllib.request.urlopen(self.health, timeout=START_SECONDS):
                return
            time.sleep(0.2)
        self.kill()
        raise RuntimeError(f"the server did not start:\n{log.read_text()}")

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Mlflow(Server):
    def __init__(self, folder, python=sys.executable):
        storage = ["--backend-store-uri", "sqlite:///mlflow.db", "--artifacts-destination", "./artifacts"]
        super().__init__([python, "-m", "mlflow", "server", "--workers", "1", *storage], folder, "/health")

    @property
    def client(self):
        """The official client. Some of its methods use the process's tracking URI, so that is set too."""
        import mlflow

        mlflow.set_tracking_uri(self.url)
        return mlflow.MlflowClient(self.url)

    def runs(self, experiment):
        """Every run of the experiment, deleted ones included, oldest first."""
        found = self.client.get_experiment_by_name(experiment)
        everything = 3
        ids = [found.experiment_id]
        return self.client.search_runs(ids, run_view_type=everything, order_by=["start_time ASC"])

    def traces(self, run):
        locations = [run.info.experiment_id]
        return self.client.search_traces(locations=locations, run_id=run.info.run_id, max_results=500)

    def artifact(self, run, name):
        folder = self.folder / "downloads" / run.info.run_id
        folder.mkdir(parents=True, exist_ok=True)
        return Path(self.client.download_artifacts(run.info.run_id, name, str(folder))).read_bytes()


@pytest.fixture(scope="session")
def mlflow3(tmp_path_factory):
    with Mlflow(tmp_path_factory.mktemp("mlflow3")) as server:
        yield server


@pytest.fixture(scope="session")
def mlflow2(tmp_path_factory):
    python = os.environ.get("EVALPIPE_TEST_MLFLOW2")
    if not python:
        pytest.skip("EVALPIPE_TEST_MLFLOW2 must name a Python with MLflow 2, as scripts/test arranges")
    with Mlflow(tmp_path_factory.mktemp("mlflow2"), python) as server:
        yield server


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """moto, with the bucket `bucket`. `env` has what a client needs, and `client` is boto3's."""
    import boto3

    command = [sys.executable, "-m", "moto.server"]
    with Server(command, tmp_path_factory.mktemp("s3"), "/moto-api/") as server:
        keys = {"aws_access_key_id": "test-id", "aws_secret_access_key": "test-secret-key"}
        server.env = {name.upper(): value for name, value in keys.items()}
        server.env.update(AWS_ENDPOINT_URL=server.url, AWS_REGION="us-east-1")
        server.client = boto3.client("s3", endpoint_url=server.url, region_name="us-east-1", **keys)
        server.client.create_bucket(Bucket="bucket")
        yield server


def write_pipeline(folder, tables="", rows=4, wrong=0, metrics="f1_score = {}"):
    """Writes `pipeline.toml` and its data, and returns the experiment's name, which is new.

    The first `wrong` rows have a response that shares no word with the reference.
    """
    folder.mkdir(exist_ok=True)
    named = folder / "experiment.txt"
    if not named.exists():
        named.write_text(f"it's-{uuid.uuid4().hex[:8]}")
    lines = (
        {
            "id": f"r{row}",
            "query": f"question {row}",
            "response": "no idea" if row < wrong else f"answer {row}",
            "ground_truth": f"answer {row}",
            "other": f"answer number {row}",
            "language": ["en", "de"][row % 2],
        }
        for row in range(rows)
    )
    (folder / "rows.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    head = f'name = "{named.read_text()}"\n[data]\npath = "rows.jsonl"\nslice_by = ["language"]\n'
    (folder / "pipeline.toml").write_text(f"{head}[metrics]\n{metrics}\n{tables}\n")
    return named.read_text()


VARIANTS = '[variants.v1]\ncolumn = "response"\n[variants.v2]\ncolumn = "other"\n'


def assert_complete(server, run, traces):
    """The run has every part, once."""
    assert (run.info.status, run.info.lifecycle_stage) == ("FINISHED", "active")
    assert run.data.tags["evalpipe.complete"] == "true"
    assert len(server.client.get_metric_history(run.info.run_id, "f1_score")) == 1
    assert len(run.inputs.dataset_inputs) == 1
    names = {file.path for file in server.client.list_artifacts(run.info.run_id)}
    assert names >= {"eval_results.jsonl", "results.parquet", "sources", "eval_results_table.json"}
    assert json.loads(server.artifact(run, "summary.json"))["tracking"]["run_id"] == run.info.run_id
    if traces is not None:
        found = server.traces(run)
        assert [(len(trace.data.spans), len(trace.info.assessments)) for trace in found] == [(1, 1)] * traces
