"""A provider's batch outlives the process that submitted it."""

import json

import pytest
from google import genai
from vendor_replies import VERDICT, Say
from vendors import Refuse, pipeline


def test_a_pending_batch_is_collected_by_resume_and_never_submitted_twice(evalpipe, vendor):
    vendor.is_ready = False
    table = vendor.table(
        "claude-haiku-5-5", "anthropic", more="batch = true\ninput_price = 2\noutput_price = 0"
    )
    pipeline(evalpipe, table, 4, top='batch_wait = "300ms"')
    assert "pending" in evalpipe("run", "p.toml", code=3).stderr
    evalpipe("run", "p.toml", "--resume", code=3)
    vendor.is_ready = True
    run = evalpipe.json("run", "p.toml", "--resume")["runs"][0]
    # The first request went directly, and the others at half the price.
    assert (run["metrics"]["fluency"]["mean"], run["usage"]["cost"]) == (4, pytest.approx(0.002 + 3 * 0.001))
    assert [size for size, _ in vendor.batches] == [3]


def test_gemini_s_batch_is_the_one_that_its_sdk_sends_and_reads(evalpipe, vendor):
    too_long = Refuse("The input token count exceeds the maximum")
    vendor.script = lambda call: too_long if b"Answer 3" in call.raw else Say()
    pipeline(evalpipe, vendor.table("gemini-3.8-flash", "gemini", more="batch = true"), 4)
    fluency = evalpipe.json("run", "p.toml", code=3)["runs"][0]["metrics"]["fluency"]
    assert (fluency["mean"], fluency["n"], [size for size, _ in vendor.batches]) == (4, 3, [3])

    ours = vendor.last_gemini_batch
    lines = ours["batch"]["inputConfig"]["requests"]["requests"]
    for line in lines:
        line["request"] = {"contents": line["request"]["contents"]}
    with genai.Client(api_key="unused", http_options={"base_url": vendor.url}) as client:
        source = [line["request"] | {"metadata": line["metadata"]} for line in lines]
        job = client.batches.create(
            model="m", src=source, config={"display_name": ours["batch"]["displayName"]}
        )
    assert vendor.last_gemini_batch == ours
    assert VERDICT in [result.response.text for result in job.dest.inlined_responses if result.response]


def test_gemini_s_batch_is_found_again_when_its_confirmation_is_lost(evalpipe, vendor):
    path = "/v1beta/models/m:batchGenerateContent"

    def create(request):
        vendor.create_gemini_batch(path, json.loads(request.raw))
        return 503, b"lost"

    vendor.routes = {path: create, "/v1beta/batches": lambda _: (200, {"operations": [vendor.batches[0][1]]})}
    pipeline(evalpipe, vendor.table("m", "gemini", more="batch = true"))
    evalpipe("run", "p.toml")
    assert len(vendor.batches) == 1
