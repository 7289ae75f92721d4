"""The two rules of docs/architecture.md on the shape of a crate."""

import graphlib
import re

import pytest
from conftest import ROOT

SOURCES = sorted(ROOT.glob("crates/*/src"))
each_crate = pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.parent.name)


def code(path):
    return re.sub(r"//.*", "", path.read_text().split("#[cfg(test)]\nmod tests {")[0])


def first_names(text, root):
    """`a` and `b`, from `root::a::x` or `root::{a::x, b}`."""
    names = re.findall(rf"\b{root}::(\w+)", text)
    for group in re.findall(rf"\b{root}::\{{([^;]*)\}};", text):
        names += re.findall(r"(?:^|,)\s*(\w+)", re.sub(r"\{[^{}]*\}", "", group))
    return names


@each_crate
def test_a_crate_has_at_most_7000_lines(source):
    assert sum(len(path.read_text().splitlines()) for path in source.rglob("*.rs")) <= 7000


@each_crate
def test_top_level_modules_form_no_cycle(source):
    (root,) = [path for path in source.iterdir() if path.name in ("lib.rs", "main.rs")]
    homes = {module: module for module in re.findall(r"\bmod (\w+);", code(root))}
    for module, names in re.findall(r"\buse (?:self::|crate::)?(\w+)::([^;]*);", code(root)):
        if module in homes:
            homes |= {name: module for name in re.findall(r"\w+", names) if name not in homes}
    uses = {}
    for path in set(source.rglob("*.rs")) - {root}:
        parts = path.relative_to(source).with_suffix("").parts
        is_top = len(parts) == 1 or parts[1:] == ("mod",)
        names = first_names(code(path), "crate") + (first_names(code(path), "super") if is_top else [])
        uses.setdefault(parts[0], set()).update({homes[name] for name in names if name in homes} - {parts[0]})
    graphlib.TopologicalSorter(uses).prepare()
