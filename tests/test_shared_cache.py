"""The judge cache that machines with empty stores share, on a real MLflow and on moto's S3."""

import uuid

import pytest
from mlflow_servers import free_port


class Fleet:
    """Each run is on a machine of its own."""

    def __init__(self, evalpipe, model, place):
        self.evalpipe, self.model, self.name = evalpipe, model, uuid.uuid4().hex
        metrics = '[metrics]\nown = { template = "Rate {{query}}: {{response}}", scale = [1, 5] }'
        head = f'name = "{self.name}"\ncache = "{place}"\n[data]\npath = "d.jsonl"\n[tracking]\ntraces = 0\n'
        evalpipe.write("pipeline.toml", head + model.table + metrics)

    def calls(self, rows, *options, code=0):
        data = [{"id": n, "query": f"q{n}", "response": f"[[score:{n % 5 + 1}]]"} for n in range(rows)]
        self.evalpipe.write("d.jsonl", data)
        before, store = self.model.stats()["answered"], self.evalpipe.folder / uuid.uuid4().hex
        self.said = self.evalpipe(
            "run", "--out", store / "out", *options, env={"EVALPIPE_STORE": str(store)}, code=code
        ).stderr
        if code == 0:
            assert all(row["own"] == row["id"] % 5 + 1 for row in self.evalpipe.results(store / "out"))
        return self.model.stats()["answered"] - before


@pytest.mark.parametrize("place", ["mlflow", "s3://bucket/cache"])
def test_a_fresh_machine_pays_only_for_what_no_other_has_judged(evalpipe, mock_model, request, place):
    if place == "mlflow":
        evalpipe.env["MLFLOW_TRACKING_URI"] = request.getfixturevalue("mlflow3").url
    else:
        evalpipe.env.update(request.getfixturevalue("s3").env)
    fleet = Fleet(evalpipe, mock_model(), place)
    assert fleet.calls(20, "--set", "max_requests=5", code=3) == 5
    assert [fleet.calls(20), fleet.calls(20), fleet.calls(23), fleet.calls(23)] == [15, 0, 3, 0]
    assert fleet.calls(23, "--no-cache") == 23
    assert fleet.calls(23, "--set", "models.default.model=other") == 23


def test_a_damaged_pack_costs_only_its_calls_and_replies_in_use_stay_within_reach(evalpipe, mock_model, s3):
    evalpipe.env.update(s3.env)
    fleet = Fleet(evalpipe, mock_model(), "s3://bucket/cache")

    def packs():
        listing = s3.client.list_objects_v2(Bucket="bucket", Prefix=f"cache/{fleet.name}/")
        return [found["Key"] for found in listing["Contents"]]

    assert [fleet.calls(4), fleet.calls(4), fleet.calls(6)] == [4, 0, 2]
    first, second = packs()
    body = s3.client.get_object(Bucket="bucket", Key=first)["Body"].read()
    s3.client.put_object(Bucket="bucket", Key=first, Body=body[:-3])
    assert fleet.calls(6) == 4 and "is not used" in fleet.said

    *_, newest = packs()
    for n in range(60):
        s3.client.put_object(Bucket="bucket", Key=newest.replace(".replies", f"x{n}.replies"), Body=body)
    assert fleet.calls(6) == 0
    s3.client.delete_object(Bucket="bucket", Key=second)
    assert fleet.calls(6) == 0


def test_a_cache_that_is_down_costs_calls_and_a_mistake_costs_none(evalpipe, mock_model, s3):
    evalpipe.env.update(s3.env, AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}")
    fleet = Fleet(evalpipe, mock_model(), "s3://bucket/cache")
    assert fleet.calls(3) == 3 and "the shared cache is not used" in fleet.said
    assert fleet.calls(3, "--set", "cache=mlflow", code=2) == 0 and "needs a tracking server" in fleet.said
    assert fleet.calls(3, "--set", "cache=redis", code=2) == 0 and "s3://" in fleet.said
