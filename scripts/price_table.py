"""Write the table of model prices that evalpipe embeds, from the one that LiteLLM maintains.

usage: price_table.py

Run `pip install --no-deps --upgrade litellm` first. Only the package's data file is read.
"""

import datetime
import importlib.metadata
import json
import re
from pathlib import Path
from typing import Any

TABLE = Path(__file__).resolve().parent.parent / "crates/providers/data/prices.tsv"
SOURCE = "litellm/model_prices_and_context_window_backup.json"
# LiteLLM's name for each seller, and ours.
SELLERS = {
    "openai": "openai",
    "anthropic": "anthropic",
    "gemini": "gemini",
    "azure": "azure",
    "azure_ai": "azure",
    "bedrock": "bedrock",
    "bedrock_converse": "bedrock",
    "vertex_ai": "vertex",
    "vertex_ai-language-models": "vertex",
    "vertex_ai-anthropic_models": "vertex",
    "deepseek": "deepseek",
    "groq": "groq",
    "mistral": "mistral",
    "xai": "xai",
}
RATES = (
    "input_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
    "output_cost_per_token",
)
COLUMNS = (
    "seller model traits input cache_read cache_write output audio_input priority_factor "
    "long_above long_input long_cache_read long_cache_write long_output"
)


def per_million(price: float | None) -> str:
    return "" if price is None else f"{price * 1e6:.6g}"


def traits(seller: str, name: str, entry: dict[str, Any]) -> str:
    # Google advises against any temperature but 1 from Gemini 3 on.
    is_fixed = entry.get("supports_sampling_params") is False or re.match(r"gemini-[3-9]", name)
    takes_marks = entry.get("supports_prompt_cache_breakpoint") or (
        seller == "bedrock" and entry.get("supports_prompt_caching") and re.search("claude|nova", name)
    )
    found = {"reasons": entry.get("supports_reasoning"), "fixed": is_fixed, "marks": takes_marks}
    return ",".join(trait for trait, holds in found.items() if holds)


def long_rates(entry: dict[str, Any]) -> list[str]:
    """The length above which a prompt costs more, and the rates from there on."""
    for key in entry:
        if match := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", key):
            return [f"{match[2]}000", *(per_million(entry.get(rate + match[1])) for rate in RATES)]
    return []


def line(key: str, entry: dict[str, Any]) -> tuple[tuple[str, str], str] | None:
    seller = SELLERS.get(entry.get("litellm_provider", ""))
    is_text = entry.get("mode") in ("chat", "responses", "embedding")
    # A price of zero there often stands for one that is not known.
    if not seller or not is_text or not entry.get(RATES[0]) or entry.get("output_cost_per_audio_token"):
        return None
    if entry["mode"] != "embedding" and not entry.get("output_cost_per_token"):
        return None
    name = re.sub(rf"^({entry['litellm_provider']}|vertex_ai|bedrock)/", "", key).lower()
    # On the clouds, a path names a region or a commitment.
    if "/" in name and seller != "groq":
        return None
    priority = entry.get("input_cost_per_token_priority")
    fields = [
        seller,
        name,
        traits(seller, name, entry),
        *(per_million(entry.get(rate)) for rate in RATES),
        per_million(entry.get("input_cost_per_audio_token")),
        f"{priority / entry[RATES[0]]:.4g}" if priority else "",
        *long_rates(entry),
    ]
    return (seller, name), "\t".join(fields).rstrip("\t")


def main() -> None:
    package = importlib.metadata.distribution("litellm")
    entries = json.loads(Path(str(package.locate_file(SOURCE))).read_text(encoding="utf-8"))
    lines: dict[tuple[str, str], str] = {}
    for key, entry in sorted(entries.items()):
        if found := line(key, entry):
            lines.setdefault(*found)
    head = [
        f"# {datetime.date.today()}",
        f"# US dollars for a million tokens, from LiteLLM {package.version} (MIT licence).",
        "# Written by scripts/price_table.py.",
        "# " + COLUMNS.replace(" ", "\t"),
    ]
    TABLE.write_text("\n".join(head + [lines[key] for key in sorted(lines)]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
