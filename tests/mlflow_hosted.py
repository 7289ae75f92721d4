"""Mocks of hosted MLflow services, each a gateway's handler with a real MLflow behind it.

Routes and bodies follow the clients' source (azureml-mlflow 1.62, and MLflow 3.19 for Databricks).
Azure's limits and GitLab's differences follow their documentation.
"""

import json
import re
from urllib.parse import quote, unquote

from mlflow_gateway import forward

TOKEN = "hosted-token-0123456789"
UNKNOWN_ROUTE = 404, {"error_code": "ENDPOINT_NOT_FOUND", "message": "no such API"}


def refusal(message, status=400):
    return status, {"error_code": "INVALID_PARAMETER_VALUE", "message": message}


class Storage:
    """Takes signed requests as S3, Azure Blob or Data Lake does, and refuses the tracking token."""

    NEEDED_HEADERS = {"s3": {"x-amz-acl": "private"}, "blob": {"x-ms-blob-type": "BlockBlob"}, "lake": {}}

    def __init__(self, protocol):
        self.protocol = protocol
        self.files, self.parts = {}, {}

    def __call__(self, request):
        name, query = unquote(request.path[1:]), request.query
        if "authorization" in request.headers or query.get("sig") != "signed":
            return 403, b"<Error><Code>AuthenticationFailed</Code></Error>"
        if request.method == "GET":
            return (200, self.files[name]) if name in self.files else (404, b"")
        step = query.get("comp") or query.get("action") or query.get("resource")
        if step is None and request.headers.items() & self.NEEDED_HEADERS[self.protocol].items():
            self.files[name] = request.body
        elif (self.protocol, step) == ("blob", "block"):
            self.parts[name, query["blockid"]] = request.body
        elif (self.protocol, step) == ("blob", "blocklist"):
            blocks = re.findall("<Latest>(.*?)</Latest>", request.body.decode())
            self.files[name] = b"".join(self.parts[name, block] for block in blocks)
        elif (self.protocol, step) == ("lake", "file"):
            self.parts[name] = b""
        elif self.protocol == "lake" and int(query.get("position", -1)) == len(self.parts[name]):
            self.parts[name] += request.body
            if step == "flush":
                self.files[name] = self.parts[name]
        else:
            return 400, b"<Error><Code>InvalidRequest</Code></Error>"
        return 201, b""


class Hosted:
    """Checks the token, and gives each run the service's own kind of artifact URI."""

    def __init__(self, server, storage_url=None):
        self.server, self.storage_url = server, storage_url

    def __call__(self, request):
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return refusal("invalid token", 401)
        return self.route(request)

    def tracking(self, request, prefix=""):
        if not request.target.startswith(f"{prefix}/api/2.0/mlflow/"):
            return UNKNOWN_ROUTE
        status, body = forward(request, self.server, request.target[len(prefix) :])
        answer = json.loads(body)
        for run in [answer["run"]] if "run" in answer else answer.get("runs", []):
            run["info"]["artifact_uri"] = self.artifact_uri(
                run["info"]["experiment_id"], run["info"]["run_id"]
            )
        return status, answer

    def signed(self, run_id, name):
        return f"{self.storage_url}/{run_id}/{quote(name)}?sig=signed"


class AzureMl(Hosted):
    WORKSPACE = "subscriptions/s/resourceGroups/g/providers/Microsoft.MachineLearningServices/workspaces/w"

    def __init__(self, server, storage_url):
        super().__init__(server, storage_url)
        self.listed = set()

    def artifact_uri(self, experiment_id, run_id):
        return f"azureml://127.0.0.1/mlflow/v2.0/{self.WORKSPACE}/experiments/{experiment_id}/runs/{run_id}/artifacts"

    def route(self, request):
        history = rf"/history/v1\.0/{self.WORKSPACE}/experiments/\d+/runs/(\w+)/artifacts/(.+)"
        container = rf"/artifact/v2\.0/{self.WORKSPACE}/artifacts/ExperimentRun/dcid\.(\w+)/(write)"
        match = re.fullmatch(history, request.path) or re.fullmatch(container, request.path)
        if match and match[2] == "batch/metadata":
            name = request.json["paths"][0]["path"]
            if (match[1], name) in self.listed:
                return 200, {"errors": {name: {"error": {"code": "UserError", "message": "already exists"}}}}
            self.listed.add((match[1], name))
            return 200, {"artifactContentInformation": {name: {"contentUri": self.signed(match[1], name)}}}
        if (
            match
            and match[2] in ("contentinfo", "write")
            and (match[1], request.query["path"]) in self.listed
        ):
            return 200, {"contentUri": self.signed(match[1], request.query["path"])}
        if request.path.endswith("/log-batch") and self.exceeds_limits(request.json):
            return refusal("a limit of the workspace was exceeded")
        return self.tracking(request, f"/mlflow/v2.0/{self.WORKSPACE}")

    def exceeds_limits(self, batch):
        held = self.server.client.get_run(batch["run_id"]).data
        counts = {"metrics": 50, "tags": 50, "params": 200}
        too_many = any(
            len({*getattr(held, kind), *(item["key"] for item in batch[kind])}) > most
            for kind, most in counts.items()
        )
        return too_many or any(len(tag["key"]) > 100 or len(tag["value"]) > 1000 for tag in batch["tags"])


class Databricks(Hosted):
    TYPES = {"s3": "AWS_PRESIGNED_URL", "blob": "AZURE_SAS_URI", "lake": "AZURE_ADLS_GEN2_SAS_URI"}

    def __init__(self, server, storage_url, protocol):
        super().__init__(server, storage_url)
        self.protocol = protocol

    def artifact_uri(self, experiment_id, run_id):
        return f"dbfs:/databricks/mlflow-tracking/{experiment_id}/{run_id}/artifacts"

    def route(self, request):
        if re.fullmatch("/api/2.0/mlflow/artifacts/credentials-for-(read|write)", request.path):
            credential = {
                "signed_uri": self.signed(request.json["run_id"], request.json["path"][0]),
                "type": self.TYPES[self.protocol],
                "headers": [{"name": "x-amz-acl", "value": "private"}] if self.protocol == "s3" else [],
            }
            return 200, {"credential_infos": [credential]}
        if request.path.endswith("/experiments/create") and not request.json["name"].startswith("/"):
            return refusal("an experiment's name must be an absolute path")
        return self.tracking(request)


class GitLab(Hosted):
    """No datasets, traces, search filters or folders of artifacts."""

    BASE = "/api/v4/projects/7/ml/mlflow"
    PACKAGES = "/api/v4/projects/7/packages/generic/ml_experiment"

    def __init__(self, server):
        super().__init__(server)
        self.files = {}

    def artifact_uri(self, _, run_id):
        return f"{self.url}{self.PACKAGES}/{run_id}/"

    def route(self, request):
        if re.fullmatch(rf"{self.PACKAGES}/\w+/[\w.-]+", request.path):
            if request.method == "PUT":
                self.files[request.path] = request.body
            return 200, self.files[request.path]
        if request.path.endswith("/log-inputs"):
            return 404, {"error": "404 Not Found"}
        if request.path.endswith("/runs/search"):
            request.body = json.dumps({**request.json, "filter": ""}).encode()
            request.headers["content-length"] = str(len(request.body))
        return self.tracking(request, self.BASE)
