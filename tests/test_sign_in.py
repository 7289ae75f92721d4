"""Signing in to clouds without a key. Every token server here is on loopback."""

import base64
import json
from urllib.parse import parse_qsl, urlsplit

import google.auth.jwt
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from mlflow_gateway import Gateway
from mlflow_hosted import TOKEN, Databricks, Storage
from vendors import pipeline

SECRET = "client-secret/0123+456789"
ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"


def issue(vendor, path):
    """Serves tokens at `path`, and gives the list of each request's fields and headers."""
    requests = []

    def grant(request):
        requests.append(
            (dict(parse_qsl(request.raw.decode() or urlsplit(request.path).query)), request.headers)
        )
        return 200, {"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600}

    vendor.routes[path] = grant
    return requests


def command(evalpipe, name, prints):
    """A program that prints this and logs its arguments. Gives the variables that find it."""
    path = evalpipe.write(f"bin/{name}", f'#!/bin/sh\necho "$@" >> "$0.log"\necho \'{prints}\'\n')
    path.chmod(0o755)
    return {"PATH": str(path.parent)}


def run(evalpipe, vendor, table, env, code=0):
    pipeline(evalpipe, table)
    result = evalpipe("run", "p.toml", env={"HOME": str(evalpipe.folder), "PATH": "", **env}, code=code)
    assert TOKEN not in result.stdout + result.stderr and SECRET not in result.stdout + result.stderr
    return result if code else {call.headers.get("authorization") for call in vendor.calls}


@pytest.mark.parametrize(
    ("provider", "path", "model", "scope"),
    [
        ("azure", "", "m", "cognitiveservices"),
        ("azure", "/api/projects/p", "m", "ai"),
        ("azure_anthropic", "", "claude-haiku-5-5", "ai"),
    ],
)
def test_an_entra_service_principal(evalpipe, vendor, provider, path, model, scope):
    requests = issue(vendor, "/tenant/oauth2/v2.0/token")
    env = {"AZURE_AUTHORITY_HOST": vendor.url, "AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "client"}
    table = vendor.table(model, provider).replace(vendor.url, vendor.url + path)
    assert run(evalpipe, vendor, table, env | {"AZURE_CLIENT_SECRET": SECRET}) == {f"Bearer {TOKEN}"}
    form = {"grant_type": "client_credentials", "client_id": "client", "client_secret": SECRET}
    assert [fields for fields, _ in requests] == [form | {"scope": f"https://{scope}.azure.com/.default"}]


def test_a_federated_token_and_a_refused_secret(evalpipe, vendor):
    requests = issue(vendor, "/tenant/oauth2/v2.0/token")
    env = {"AZURE_AUTHORITY_HOST": vendor.url, "AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "client"}
    file = evalpipe.write("assertion", "signed-by-the-cluster\n")
    run(evalpipe, vendor, vendor.table("m", "azure"), env | {"AZURE_FEDERATED_TOKEN_FILE": str(file)})
    assert requests[0][0]["client_assertion"] == "signed-by-the-cluster"
    vendor.routes["/tenant/oauth2/v2.0/token"] = lambda _: (
        401,
        {"error_description": f"AADSTS7000215: {SECRET}"},
    )
    result = run(
        evalpipe, vendor, vendor.table("other", "azure"), env | {"AZURE_CLIENT_SECRET": SECRET}, code=2
    )
    assert "AADSTS7000215" in result.stderr and "AZURE_CLIENT_ID" in result.stderr


@pytest.mark.parametrize("provider", ["azure", "vertex"])
def test_the_machine_s_identity_is_used_only_when_asked_for(evalpipe, vendor, provider):
    path = "/computeMetadata/v1/instance/service-accounts/default/token"
    requests = issue(vendor, path)
    env = {
        "IDENTITY_ENDPOINT": vendor.url + path,
        "IDENTITY_HEADER": "proof",
        "GCE_METADATA_HOST": urlsplit(vendor.url).netloc,
    }
    assert run(evalpipe, vendor, vendor.table("a", provider), env) == {None} and not requests
    env["EVALPIPE_CLOUD_IDENTITY"] = "true"
    assert f"Bearer {TOKEN}" in run(evalpipe, vendor, vendor.table("b", provider), env)
    [(_, headers)] = requests
    assert (
        headers["x-identity-header"] == "proof"
        if provider == "azure"
        else headers["metadata-flavor"] == "Google"
    )


def test_a_google_service_account_names_its_project_and_signs_its_request(evalpipe, vendor):
    requests = issue(vendor, "/token")
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
    saved = {
        "type": "service_account",
        "project_id": "shop",
        "client_email": "a@example.com",
        "private_key": private,
    }
    file = evalpipe.write("key.json", json.dumps(saved | {"token_uri": f"{vendor.url}/token"}))
    table = vendor.table("gemini-3.8-flash", "vertex").replace('project = "p"', 'region = "europe-west4"')
    assert run(evalpipe, vendor, table, {"GOOGLE_APPLICATION_CREDENTIALS": str(file)}) == {f"Bearer {TOKEN}"}
    assert vendor.calls[0].path.startswith("/v1/projects/shop/locations/europe-west4/")
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    claims = google.auth.jwt.decode(requests[0][0]["assertion"], public, audience=f"{vendor.url}/token")
    assert (claims["iss"], claims["scope"]) == (
        "a@example.com",
        "https://www.googleapis.com/auth/cloud-platform",
    )


@pytest.mark.parametrize("kind", ["authorized_user", "external_account"])
def test_a_google_login(evalpipe, vendor, kind):
    requests = issue(vendor, "/token")
    saved = {
        "type": kind,
        "client_id": "c",
        "client_secret": "s",
        "refresh_token": SECRET,
        "token_uri": f"{vendor.url}/token",
    }
    evalpipe.write(".config/gcloud/application_default_credentials.json", json.dumps(saved))
    assert run(evalpipe, vendor, vendor.table("m", "vertex"), command(evalpipe, "gcloud", TOKEN)) == {
        f"Bearer {TOKEN}"
    }
    assert [fields["refresh_token"] for fields, _ in requests] == (
        [SECRET] if kind == "authorized_user" else []
    )


@pytest.mark.parametrize("source", ["variables", "profile", "sso"])
def test_bedrock_requests_are_signed_as_botocore_signs_them(evalpipe, vendor, source):
    keys = {"aws_access_key_id": "AKIDEXAMPLE", "aws_secret_access_key": SECRET, "aws_session_token": TOKEN}
    env = {"AWS_PROFILE": "team"}
    if source == "variables":
        env = {name.upper(): value for name, value in keys.items()} | {"AWS_REGION": "eu-west-1"}
    elif source == "profile":
        evalpipe.write(".aws/config", "[profile team]\nregion = eu-west-1\n")
        evalpipe.write(
            ".aws/credentials", "[team]\n" + "".join(f"{name} = {value}\n" for name, value in keys.items())
        )
    else:
        evalpipe.write(".aws/config", "[profile team]\nregion = eu-west-1\nsso_session = work\n")
        env |= command(
            evalpipe,
            "aws",
            json.dumps({"AccessKeyId": "AKIDEXAMPLE", "SecretAccessKey": SECRET, "SessionToken": TOKEN}),
        )
    run(evalpipe, vendor, vendor.table(ARN, "bedrock"), env)
    call = vendor.calls[0]
    signed = dict(part.split("=") for part in call.headers["authorization"].split(" ", 1)[1].split(", "))
    request = AWSRequest(
        "POST",
        vendor.url + call.path,
        {name: call.headers[name] for name in signed["SignedHeaders"].split(";")},
        call.raw,
    )
    request.context["timestamp"] = call.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*keys.values()), "bedrock", "eu-west-1")
    assert signed["Signature"] == signer.signature(
        signer.string_to_sign(request, signer.canonical_request(request)), request
    )
    assert (call.model, call.headers["x-amz-security-token"]) == (ARN, TOKEN)
    assert call.headers["x-amz-content-sha256"] == signer.payload(request)


@pytest.mark.parametrize(
    ("provider", "variable"),
    [
        ("bedrock", "AWS_BEARER_TOKEN_BEDROCK"),
        ("anthropic", "ANTHROPIC_AUTH_TOKEN"),
        ("databricks", "DATABRICKS_TOKEN"),
    ],
)
def test_a_bearer_token_in_its_usual_variable(evalpipe, vendor, provider, variable):
    assert run(evalpipe, vendor, vendor.table("claude-haiku-5-5", provider), {variable: TOKEN}) == {
        f"Bearer {TOKEN}"
    }


def test_databricks_oauth_for_models(evalpipe, vendor):
    requests = issue(vendor, "/oidc/v1/token")
    env = {
        "DATABRICKS_HOST": vendor.url,
        "DATABRICKS_CLIENT_ID": "client",
        "DATABRICKS_CLIENT_SECRET": SECRET,
    }
    assert run(evalpipe, vendor, '[models.default]\nprovider = "databricks"\nmodel = "m"', env) == {
        f"Bearer {TOKEN}"
    }
    [(fields, headers)] = requests
    assert fields == {"grant_type": "client_credentials", "scope": "all-apis"}
    assert base64.b64decode(headers["authorization"].split()[1]).decode() == f"client:{SECRET}"


@pytest.mark.parametrize(
    "way", [f"client_id = client\nclient_secret = {SECRET}", "auth_type = databricks-cli"]
)
def test_databricks_oauth_for_tracking(evalpipe, mlflow3, way):
    workspaces = set()

    def handle(request):
        if request.path == "/oidc/v1/token":
            return 200, {"access_token": TOKEN, "expires_in": 3600}
        workspaces.add(request.headers.get("x-databricks-org-id"))
        return databricks(request)

    with Gateway(Storage("s3")) as files, Gateway(handle) as gateway:
        databricks = Databricks(mlflow3, files.url, "s3")
        evalpipe.write("profiles", f"[team]\nhost = {gateway.url}\nworkspace_id = 42\n{way}\n")
        env = {"MLFLOW_TRACKING_URI": "databricks://team", "DATABRICKS_CONFIG_FILE": "profiles"}
        env |= command(
            evalpipe, "databricks", json.dumps({"access_token": TOKEN, "expiry": "2100-01-01T00:00:00Z"})
        )
        pipeline(evalpipe, "", metrics="length = {}")
        assert not evalpipe.json("run", "p.toml", env=env).get("tracking_error")
    log = evalpipe.folder / "bin/databricks.log"
    assert workspaces == {"42"}
    assert log.read_text() == "auth token --profile team\n" if "auth_type" in way else not log.exists()
