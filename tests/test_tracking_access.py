"""Credentials, certificates, artifact stores and hosted services."""

import base64
import json
import os
import sys

import pytest
from mlflow_gateway import Certificate, Gateway, forward
from mlflow_hosted import TOKEN, AzureMl, Databricks, GitLab, Storage
from mlflow_servers import assert_complete, write_pipeline

PASSWORD = "p@ss/word-0123"
BASIC = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
LOGIN = {"MLFLOW_TRACKING_USERNAME": "me", "MLFLOW_TRACKING_PASSWORD": PASSWORD}


def guarded(server, header, prefix="/team/repo.mlflow"):
    def handle(request):
        if request.headers.get("authorization") != header:
            return 401, f"{request.headers.get('authorization')} is not known here".encode()
        return forward(request, server, request.target.removeprefix(prefix))

    return handle


def write_large_rows(evalpipe, count, size):
    row = {"response": "a", "ground_truth": "a", "language": "en", "filler": "x" * size}
    evalpipe.write("rows.jsonl", [{"id": number, **row} for number in range(count)])


def run_and_fetch(evalpipe, env):
    """Runs the pipeline, and shows that another machine can read the run back."""
    summary = evalpipe.json("run", "pipeline.toml", env=env)["runs"][0]
    reference = f"mlflow:{summary['tracking']['run_id']}"
    compared = evalpipe.json("compare", reference, reference, env={**env, "EVALPIPE_STORE": "other"})
    assert (compared["baseline"], compared["paired"]) == (summary["id"], summary["rows"])
    return summary["tracking"]["run_id"]


@pytest.mark.parametrize("way", ["variables", "uri", "file", "token"])
def test_credentials_are_sent_and_never_kept(evalpipe, tmp_path, tmp_path_factory, mlflow3, way):
    experiment = write_pipeline(tmp_path)
    home = tmp_path_factory.mktemp("home")
    (home / ".mlflow").mkdir()
    saved = f"[mlflow]\nmlflow_tracking_username = me\nmlflow_tracking_password = {PASSWORD}\n"
    (home / ".mlflow/credentials").write_text(saved)
    with Gateway(guarded(mlflow3, f"Bearer {TOKEN}" if way == "token" else BASIC)) as gateway:
        env = {"MLFLOW_TRACKING_URI": f"{gateway.url}/team/repo.mlflow/"}
        env |= {
            "variables": LOGIN,
            "uri": {"MLFLOW_TRACKING_URI": f"http://me:p%40ss%2Fword-0123@{gateway.host}/team/repo.mlflow"},
            "file": {"HOME": str(home)},
            "token": {"MLFLOW_TRACKING_TOKEN": TOKEN},
        }[way]
        result = evalpipe("run", "pipeline.toml", "--json", env=env)
    assert_complete(mlflow3, *mlflow3.runs(experiment), traces=4)
    kept = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    everything = b"".join(
        [*kept, *(sent.body for sent in gateway.requests), (result.stdout + result.stderr).encode()]
    )
    assert b"word-0123" not in everything and TOKEN.encode() not in everything


def test_a_password_in_the_pipeline_is_not_uploaded(evalpipe, tmp_path, mlflow3):
    with Gateway(guarded(mlflow3, BASIC)) as gateway:
        write_pipeline(tmp_path, f'[tracking]\nuri = "http://me:p%40ss%2Fword-0123@{gateway.host}"')
        evalpipe("run", "pipeline.toml")
    stored = [path.read_bytes() for path in (tmp_path / ".evalpipe").rglob("*") if path.is_file()]
    assert b"word-0123" not in b"".join([*stored, *(sent.body for sent in gateway.requests)])


def test_a_wrong_password_is_named_and_not_repeated(evalpipe, tmp_path, mlflow3):
    write_pipeline(tmp_path)
    with Gateway(guarded(mlflow3, "another")) as gateway:
        message = evalpipe(
            "run", "pipeline.toml", env={"MLFLOW_TRACKING_URI": gateway.url, **LOGIN}, code=4
        ).stderr
    assert "401" in message and "password" in message and BASIC not in message


PAGE = b"<!doctype html><html><head><title>Sign in</title></head><body>...</body></html>"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, PAGE), 'an HTML page titled "Sign in"'),
        ((502, PAGE), "502 Bad Gateway"),
        ((404, PAGE), "Check the tracking URI"),
        ((302, b"", {"Location": "/login"}), "login page"),
        ((200, {"hello": 1}), "did not answer as MLflow does"),
    ],
)
def test_something_else_at_the_address_is_named(evalpipe, tmp_path, answer, cause):
    write_pipeline(tmp_path)
    with Gateway(lambda _: answer) as gateway:
        message = evalpipe("run", "pipeline.toml", env={"MLFLOW_TRACKING_URI": gateway.url}, code=4).stderr
    assert cause in message and "<html>" not in message


def test_an_endless_answer_is_refused(evalpipe):
    with Gateway(lambda _: (200, bytes(257 << 20))) as gateway:
        assert "256 MiB" in evalpipe("runs", "--server", "--tracking-uri", gateway.url, code=2).stderr


def test_a_local_mlflow_store_is_no_server(evalpipe, tmp_path):
    write_pipeline(tmp_path)
    result = evalpipe("run", "pipeline.toml", env={"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"})
    assert result.stderr.count("not a server") == 1


def test_a_private_authority_and_a_client_certificate(evalpipe, tmp_path, mlflow3):
    experiment = write_pipeline(tmp_path)
    certificate = Certificate(tmp_path)
    with Gateway(lambda sent: forward(sent, mlflow3), certificate, asks_for_certificate=True) as gateway:
        env = {
            "MLFLOW_TRACKING_URI": gateway.url,
            "MLFLOW_TRACKING_CLIENT_CERT_PATH": str(certificate.identity),
        }
        assert "MLFLOW_TRACKING_SERVER_CERT_PATH" in evalpipe("run", "pipeline.toml", env=env, code=4).stderr
        evalpipe("sync", env={**env, "MLFLOW_TRACKING_SERVER_CERT_PATH": str(certificate.authority)})
        assert_complete(mlflow3, *mlflow3.runs(experiment), traces=4)
        evalpipe("run", "pipeline.toml", env={**env, "MLFLOW_TRACKING_INSECURE_TLS": "true"})


def test_another_artifact_host_gets_no_credentials(evalpipe, tmp_path, mlflow3):
    write_pipeline(tmp_path, "[tracking]\ntraces = 0")

    def name_another_host(request):
        status, body = guarded(mlflow3, BASIC)(request)
        return status, body.replace(b"mlflow-artifacts:/", f"mlflow-artifacts://{files.host}/".encode())

    with Gateway(name_another_host) as gateway, Gateway(guarded(mlflow3, None)) as files:
        run_and_fetch(evalpipe, {"MLFLOW_TRACKING_URI": gateway.url, **LOGIN})
    assert {sent.method for sent in files.requests} == {"PUT", "GET"}


def test_artifacts_in_s3(evalpipe, tmp_path, mlflow3, s3):
    experiment = write_pipeline(tmp_path, "[tracking]\ntraces = 0")
    # Large enough for an upload in parts.
    write_large_rows(evalpipe, 10, 10**6)
    mlflow3.client.create_experiment(experiment, "s3://bucket/some runs")
    env = {"MLFLOW_TRACKING_URI": mlflow3.url, **s3.env}
    env["MLFLOW_S3_ENDPOINT_URL"] = env.pop("AWS_ENDPOINT_URL")
    env["MLFLOW_S3_UPLOAD_EXTRA_ARGS"] = '{"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": "team"}'
    run_id = run_and_fetch(evalpipe, env)
    held = s3.client.get_object(Bucket="bucket", Key=f"some runs/{run_id}/artifacts/eval_results.jsonl")
    assert held["Body"].read() == (evalpipe.exported() / "eval_results.jsonl").read_bytes()
    assert (held["ServerSideEncryption"], held["SSEKMSKeyId"]) == ("aws:kms", "team")


def test_a_refused_artifact_leaves_the_metrics_and_no_baseline(evalpipe, tmp_path, mlflow3, s3):
    experiment = write_pipeline(tmp_path)
    mlflow3.client.create_experiment(experiment, "s3://not-yet-made/runs")
    env = {"MLFLOW_TRACKING_URI": mlflow3.url, **s3.env}
    assert "NoSuchBucket" in evalpipe("run", "pipeline.toml", env=env, code=4).stderr
    [run] = mlflow3.runs(experiment)
    assert (run.info.status, run.data.metrics["f1_score"]) == ("RUNNING", 1)
    assert "no results yet" in evalpipe("show", f"mlflow:{run.info.run_id}", env=env, code=2).stderr
    s3.client.create_bucket(Bucket="not-yet-made")
    evalpipe("sync", env=env)
    evalpipe("show", f"mlflow:{run.info.run_id}", env=env)


@pytest.mark.parametrize("is_shared", [True, False])
def test_artifacts_in_a_folder(evalpipe, tmp_path, mlflow3, is_shared):
    experiment = write_pipeline(tmp_path)
    mlflow3.client.create_experiment(experiment, (tmp_path / "on server").as_uri())

    def other_machine(request):
        """The path that the server names is not where this machine would find its folder."""
        status, body = forward(request, mlflow3)
        return status, body if is_shared else body.replace(b"on%20server", b"unshared")

    with Gateway(other_machine) as gateway:
        run_and_fetch(evalpipe, {"MLFLOW_TRACKING_URI": gateway.url})
    assert_complete(mlflow3, *mlflow3.runs(experiment), traces=4)
    assert any("upload-artifact" in sent.path for sent in gateway.requests) != is_shared
    assert not (tmp_path / "unshared").exists()


def test_azure_ml_within_its_limits(evalpipe, tmp_path, mlflow3):
    metrics = "".join(f'm{number} = {{ expr = "{number}" }}\n' for number in range(30))
    experiment = write_pipeline(tmp_path, f'[tracking]\ntags = {{ note = "{"x" * 2000}" }}', metrics=metrics)
    az = tmp_path / "bin/az"
    az.parent.mkdir()
    az.write_text(
        f"#!{sys.executable}\nimport sys\nassert 'https://management.azure.com/.default' in sys.argv\n"
        f"print({json.dumps({'accessToken': TOKEN})!r})\n"
    )
    az.chmod(0o755)
    certificate, storage = Certificate(tmp_path), Storage("blob")
    with Gateway(storage) as files, Gateway(AzureMl(mlflow3, files.url), certificate) as gateway:
        env = {
            "MLFLOW_TRACKING_URI": f"azureml://{gateway.host}/mlflow/v1.0/{AzureMl.WORKSPACE}",
            "MLFLOW_TRACKING_SERVER_CERT_PATH": str(certificate.authority),
            "PATH": f"{az.parent}{os.pathsep}{os.environ['PATH']}",
        }
        run_id = run_and_fetch(evalpipe, env)
        # Azure lists an artifact once, so sending it again takes another route.
        uploaded, storage.files = storage.files, {}
        next(tmp_path.glob(".evalpipe/runs/*/tracking.json")).unlink()
        evalpipe("sync", "latest", env=env)
    [run] = mlflow3.runs(experiment)
    assert run.data.metrics.items() >= {(f"m{number}", number) for number in range(30)}
    assert storage.files.keys() == uploaded.keys()
    assert "m29/n" in json.loads(uploaded[f"{run_id}/whole_values.json"])["metrics"]


@pytest.mark.parametrize("protocol", ["s3", "blob", "lake"])
def test_databricks_in_each_cloud(evalpipe, tmp_path, mlflow3, protocol):
    experiment = write_pipeline(tmp_path)
    if protocol != "s3":
        # Large enough for two blocks.
        write_large_rows(evalpipe, 2, 17_000_000)
    storage = Storage(protocol)
    with Gateway(storage) as files, Gateway(Databricks(mlflow3, files.url, protocol)) as gateway:
        env = {"MLFLOW_TRACKING_URI": "databricks", "DATABRICKS_HOST": gateway.url, "DATABRICKS_TOKEN": TOKEN}
        if protocol == "s3":
            (tmp_path / "profiles").write_text(f"[team]\nhost = {gateway.url}\ntoken = {TOKEN}\n")
            env = {"MLFLOW_TRACKING_URI": "databricks://team", "DATABRICKS_CONFIG_FILE": "profiles"}
        run_id = run_and_fetch(evalpipe, env)
    assert [run.info.status for run in mlflow3.runs(f"/Shared/{experiment}")] == ["FINISHED"]
    assert (
        storage.files[f"{run_id}/eval_results.jsonl"]
        == (evalpipe.exported() / "eval_results.jsonl").read_bytes()
    )


def test_gitlab(evalpipe, tmp_path, mlflow3):
    experiment = write_pipeline(tmp_path)
    gitlab = GitLab(mlflow3)
    with Gateway(gitlab) as gateway:
        gitlab.url = gateway.url
        env = {"MLFLOW_TRACKING_URI": gateway.url + GitLab.BASE, "MLFLOW_TRACKING_TOKEN": TOKEN}
        ids = [run_and_fetch(evalpipe, env) for _ in range(2)]
    assert [run.info.run_id for run in mlflow3.runs(experiment)] == ids
    assert f"{GitLab.PACKAGES}/{ids[0]}/sources_pipeline.toml" in gitlab.files
