"""A provider's batch outlives the process that submitted it."""

import pytest
from vendors import pipeline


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
