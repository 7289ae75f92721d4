"""Calls through a real LiteLLM proxy, and to a real llama.cpp server, both on loopback."""

import json
import os
import socket
import subprocess
import time
import urllib.request

import pytest
from vendor_replies import Say
from vendors import Refuse, Vendor, pipeline

KEY = "sk-proxy-0123456789"
# What it would otherwise download as it starts.
LOCAL = ["MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES"]
WAYS = ["stream = false", "stream = true", 'api = "responses"', 'api = "responses"\nstream = true']
VARIANT = '[variants.v]\ntemplate = "{{query}}"'


@pytest.fixture(scope="module")
def litellm(tmp_path_factory):
    """The proxy's address, and the stand-in behind it. Its `llama` is the real server, if there is one."""
    if "EVALPIPE_TEST_LITELLM" not in os.environ:
        pytest.skip("EVALPIPE_TEST_LITELLM is not set")
    vendor, folder = Vendor(), tmp_path_factory.mktemp("litellm")
    # The proxy's own requests are not evalpipe's to check.
    vendor.checks = False
    behind = {
        "luna": ("openai/gpt-6-luna", f"{vendor.url}/v1"),
        "haiku": ("anthropic/claude-haiku-5-5", vendor.url),
        "llama": ("openai/judge", os.environ.get("LLAMA_SERVER_URL", vendor.url)),
    }
    models = [
        {"model_name": name, "litellm_params": {"model": model, "api_base": url, "api_key": "unused"}}
        for name, (model, url) in behind.items()
    ]
    config = {
        "model_list": models,
        "general_settings": {"master_key": KEY},
        "router_settings": {"num_retries": 0},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {f"LITELLM_LOCAL_{name}": "True" for name in LOCAL} | {
        "HOME": str(folder),
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
    }
    command = [
        os.environ["EVALPIPE_TEST_LITELLM"],
        "--config",
        "config.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with (folder / "log").open("w") as log:
        proxy = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
    try:
        url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 300
        while not is_up(url):
            assert proxy.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.3)
        yield url, vendor
    finally:
        proxy.kill()
        proxy.wait()
        vendor.shutdown()
        vendor.server_close()


def is_up(url):
    try:
        with urllib.request.urlopen(f"{url}/health/liveliness", timeout=5):
            return True
    except OSError:
        return False


def through(evalpipe, url, model, more=""):
    evalpipe.env["LITELLM_API_KEY"] = KEY
    place = f'base_url = "{url}/v1"'
    return f'[models.default]\nmodel = "{model}"\n{place}\napi_key_env = "LITELLM_API_KEY"\n{more}\n'


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("model", ["luna", "haiku"])
def test_a_variant_and_its_judge_through_litellm(evalpipe, litellm, model, way):
    url, vendor = litellm
    vendor.script = lambda call: Say() if call.is_judge else Say("In Lyon.")
    pipeline(evalpipe, through(evalpipe, url, model, way) + VARIANT, 1)
    run = evalpipe.json("run", "p.toml", "--out", "out")["runs"][0]
    assert run["metrics"]["fluency"]["mean"] == 4 and "In Lyon." in json.dumps(evalpipe.results("out/v"))
    assert (run["usage"]["input_tokens"], run["usage"]["output_tokens"]) == (2000, 200)
    # The proxy's name hides the model, so the cost is the one that it reports.
    assert run["usage"]["cost"] > 0


def test_a_refusal_keeps_its_meaning_through_litellm(evalpipe, litellm):
    url, vendor = litellm
    refusal = Refuse(
        "'reasoning_effort' does not support 'low' with this model.", "reasoning_effort", "unsupported_value"
    )
    vendor.script = lambda call: refusal if b'"low"' in call.raw else Say()
    more = 'parameters = { reasoning_effort = "low" }'
    pipeline(evalpipe, through(evalpipe, url, "luna", more) + VARIANT, metrics="length = {}")
    assert "change or remove `reasoning_effort`" in evalpipe("run", "p.toml", "--json", code=3).stdout
    pipeline(evalpipe, through(evalpipe, url, "absent"))
    evalpipe("run", "p.toml", code=2)


def test_llama_cpp_behind_litellm_has_no_price(evalpipe, litellm, llama):
    pipeline(
        evalpipe,
        through(evalpipe, litellm[0], "llama", "parameters = { max_tokens = 4 }") + VARIANT,
        1,
        "length = {}",
    )
    usage = evalpipe.json("run", "p.toml")["runs"][0]["usage"]
    assert usage["output_tokens"] > 0 and "cost" not in usage


@pytest.mark.parametrize("way", [*WAYS[1:], 'provider = "anthropic"\nstream = true'])
def test_llama_cpp_gives_the_same_answer_in_each_protocol(evalpipe, llama, way):
    answers = []
    for more in ("", way):
        settings = f"{more}\nparameters = {{ max_tokens = 6, temperature = 0 }}\n"
        pipeline(evalpipe, llama + settings + VARIANT, 1, "length = {}")
        run = evalpipe.json("run", "p.toml")["runs"][0]
        answers.append(
            (run["metrics"]["length"]["mean"], run["usage"]["input_tokens"], run["usage"]["output_tokens"])
        )
    assert answers[0] == answers[1] and answers[0][0] > 0
