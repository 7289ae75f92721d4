"""What calls cost, before and after a run, and the calls that are slow."""

import time
from pathlib import Path

import pytest
from vendor_replies import Say
from vendors import Refuse, pipeline

TABLE = Path(__file__).parent.parent / "crates/providers/data/prices.tsv"
VARIANT = '[variants.v]\ntemplate = "{{query}}"\n'
PRICES = "input_price = 2\noutput_price = 10"


def listed(seller, model):
    """The prices of input, cache reads, cache writes and output."""
    line = next(line for line in TABLE.read_text().splitlines() if line.startswith(f"{seller}\t{model}\t"))
    return [float(price or 0) for price in line.split("\t")[3:7]]


def usage(evalpipe):
    return evalpipe.json("run", "p.toml")["runs"][0]["usage"]


@pytest.mark.parametrize(
    ("provider", "model", "more"),
    [
        ("openai", "gpt-6-luna", ""),
        ("openai", "gpt-6-luna", 'api = "responses"\nstream = true'),
        ("anthropic", "claude-sonnet-5-5", "stream = true"),
        ("gemini", "gemini-3.8-flash", ""),
        ("bedrock", "us.anthropic.claude-haiku-5-5", ""),
        ("vertex", "claude-haiku-5-5", ""),
    ],
)
def test_each_kind_of_token_has_its_list_price(evalpipe, vendor, provider, model, more):
    written = 0 if provider == "gemini" else 200
    vendor.script = lambda call: Say(cache_read=300, cache_write=written)
    pipeline(evalpipe, vendor.table(model, provider, more=more), 1)
    counts = [700 - written, 300, written, 100]
    expected = sum(count * price for count, price in zip(counts, listed(provider, model), strict=True))
    assert usage(evalpipe)["cost"] == pytest.approx(expected / 1e6)


@pytest.mark.parametrize(
    ("model", "more", "say", "millionths"),
    [
        ("gpt-6-luna", PRICES, Say(more_usage={"cost": 9}), 3000),
        ("m", PRICES, Say(cache_write=1000), 3500),
        ("m", f"{PRICES}\ncache_write_price = 4", Say(cache_write=1000), 5000),
        ("m", PRICES, Say(more_usage={"total_tokens": 1500}), 7000),
        ("gpt-6-luna", "", Say(more_usage={"cost": 0.25}), 250_000),
        ("m", "", Say(more_usage={"cost_in_usd_ticks": 10**7}), 1000),
        ("gpt-6-luna", "input_price = 2", Say(), 2000 + 100 * listed("openai", "gpt-6-luna")[3]),
        (
            "deployment",
            "input_price = 2",
            Say(model="gpt-6-luna-2026-09-22"),
            2000 + 100 * listed("openai", "gpt-6-luna")[3],
        ),
        ("m", "input_price = 2", Say(), None),
        ("m", "", Say(), None),
    ],
)
def test_own_prices_win_then_the_reported_cost_and_the_rest_is_unknown(
    evalpipe, vendor, model, more, say, millionths
):
    vendor.script = lambda call: say
    pipeline(evalpipe, vendor.table(model, more=more), 1)
    assert usage(evalpipe).get("cost") == (millionths and pytest.approx(millionths / 1e6))


def test_the_application_s_cost_stands_apart_from_the_judges(evalpipe, vendor):
    vendor.script = lambda call: Say() if call.is_judge else Say(f"Answer {len(vendor.calls)}")
    tables = vendor.table("m", more="input_price = 200\noutput_price = 1000") + VARIANT
    pipeline(evalpipe, tables + vendor.table("j", name="judge", more=PRICES), 1)
    assert "cost $0.30 (application $0.30, judges $0.0030)" in " ".join(
        evalpipe("run", "p.toml").stdout.split()
    )
    pipeline(evalpipe, tables + vendor.table("other", name="judge"), 1)
    found = usage(evalpipe)
    assert (
        "cost" not in found
        and "cost" not in found["judges"]
        and found["application"]["cost"] == pytest.approx(0.3)
    )


def test_a_budget_works_from_the_table_and_needs_both_prices_otherwise(evalpipe, vendor):
    each = (1000 * listed("openai", "gpt-6-luna")[0] + 100 * listed("openai", "gpt-6-luna")[3]) / 1e6
    pipeline(evalpipe, vendor.table("gpt-6-luna"), 20, top=f"max_cost = {each * 5.5:.9f}")
    assert "budget is spent" in evalpipe("run", "p.toml", code=3).stderr and len(vendor.calls) == 5
    pipeline(evalpipe, vendor.table("m", more="input_price = 2"), top="max_cost = 1")
    assert "`output_price`" in evalpipe("run", "p.toml", code=2).stderr


def test_a_dry_run_gives_a_range_and_says_what_it_leaves_out(evalpipe, vendor):
    tables = vendor.table("gpt-6-luna") + vendor.table("mystery", name="judge") + VARIANT
    pipeline(evalpipe, tables)
    forecast = evalpipe.json("run", "p.toml", "--dry-run")
    assert "openai/mystery" in forecast["not_estimated"][0] and not vendor.calls
    assert "estimated cost: $" in evalpipe("run", "p.toml", "--dry-run").stdout
    least, most = forecast["cost_range"]
    assert 0 < least < usage(evalpipe)["application"]["cost"] < most


def test_an_abandoned_attempt_is_in_the_cost(evalpipe, vendor):
    def script(call):
        time.sleep(30 if len(vendor.calls) == 1 else 0)
        return Say()

    vendor.script = script
    pipeline(evalpipe, vendor.table("m", more=f'{PRICES}\ntimeout = "3s"'), 1)
    run = evalpipe.json("run", "p.toml")["runs"][0]
    assert (
        run["usage"]["requests"] == 1
        and run["usage"]["cost"] > 0.005
        and "may be billed" in str(run["notes"])
    )


def test_a_response_that_failed_after_the_model_read_it_is_in_the_cost(evalpipe, scripted_model):
    error, used = {"code": "invalid_image", "message": "no"}, {"input_tokens": 500, "output_tokens": 9}
    model = scripted_model(lambda _: (200, {"status": "failed", "error": error, "usage": used}))
    pipeline(evalpipe, f'{model.table}api = "responses"\n{PRICES}', 1, top="max_requests = 1")
    run = evalpipe.json("run", "p.toml", code=3)["runs"][0]
    assert run["usage"]["cost"] > 0 and "may be billed" in str(run["notes"])


def test_a_gateway_that_cuts_silent_connections_gets_streams_and_the_wait_is_shown(evalpipe, vendor):
    vendor.idle_limit, vendor.delay = 2.2, 11
    pipeline(evalpipe, vendor.table("m"))
    assert "waiting for openai/m: " in evalpipe("run", "p.toml").stderr
    assert [call.streams for call in vendor.calls] == [False] * 3 + [True] * 3


def test_a_model_that_will_not_stream_is_asked_plainly(evalpipe, vendor):
    refusal = Refuse(
        "Your organization must be verified to stream this model.", "stream", "unsupported_value"
    )
    vendor.script = lambda call: refusal if call.streams else Say()
    pipeline(evalpipe, vendor.table("gpt-6-luna", more="concurrency = 1") + VARIANT, metrics="length = {}")
    evalpipe("run", "p.toml")
    assert [call.streams for call in vendor.calls] == [True, False, False, False]
