"""A stand-in for your extractor. It gets each file's path, and overlooks lines with a unit in them."""

import re
from pathlib import Path
from typing import Any


def read_invoice(invoice: str) -> dict[str, Any]:
    text = Path(invoice).read_text(encoding="utf-8")
    name, _, city = text.splitlines()[0].partition(", ")
    number = re.search(r"Invoice (\S+)", text)
    items = re.findall(r"^(\d+) x (.+?) +([\d.]+)$", text, re.MULTILINE)
    return {
        "number": number and number[1],
        "vendor": {"name": name, "city": city},
        "items": [{"name": item, "count": int(count), "price": price} for count, item, price in items],
        "total": float(text.rsplit("Total", 1)[1]),
    }
