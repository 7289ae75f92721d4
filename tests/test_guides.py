"""Follows each guide of docs/guides from an empty folder, and checks all that it shows.

What is done with a guide's code blocks, in order:

- `console`: each `$` line is run, and the lines below it must be its output. `...` stands for lines left out.
  A command must exit with 0, unless `$ echo $?` follows and shows another code.
- `diff`: edits the file that its `--- NAME` line names. With only `+` lines, it adds to the file's end.
- `sh`: sets keys or starts something that never ends, so only its options are checked.
- Any other must be a quotation from one of the folder's files.

With UPDATE_GUIDES=1, the shown output is replaced by the real one. Then read the prose around it again.
"""

import difflib
import os
import re
import shlex
import subprocess
import sys

import pytest
from conftest import BINARY, ROOT
from guide_model import stand_in

GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.S | re.M)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)
VARYING = re.compile(
    r"""\b([0-9a-f]{12}|[0-9a-f]{7})\b                            # a run or a commit
    | (\w{3}\ )?\d{4}-\d\d-\d\d                                   # a date
    | [\d.]+%(?=\ of\ the\ answers)                               # a race's saving, which depends on timing
    | \b\d+\.\d+s\b                                               # pytest's time
    | (\ +\d+\.\d+){2}(?=\ +(best|tied|cheapest|worse)\b)         # latencies in a table of variants
    """,
    re.X | re.M,
)


def comparable(text):
    """The text without what differs from run to run, or depends on the width of a column."""
    return " ".join(re.sub(r"-{4,}", "---", VARYING.sub("?", text)).split())


def passages(shown):
    return re.split(r"^ *\.\.\.\n", shown, flags=re.M)


def matches(shown, output):
    parts = [re.escape(comparable(passage)) for passage in passages(shown)]
    return re.fullmatch(
        ".*".join(rf"(?<!\S){part}(?!\S)" if part else "" for part in parts), comparable(output)
    )


def updated(shown, output):
    """The output, cut to the passages whose first and last lines are most like those shown."""
    lines, parts, end = output.splitlines(keepends=True), passages(shown), 0

    def closest(line, start):
        def likeness(at):
            return difflib.SequenceMatcher(None, comparable(line), comparable(lines[at])).ratio()

        return max(range(start, len(lines)), key=likeness)

    for number, part in enumerate(parts):
        if part or len(parts) == 1:
            start = 0 if number == 0 else closest(part.splitlines()[0], end)
            end = len(lines) if number == len(parts) - 1 else closest(part.splitlines()[-1], start) + 1
            parts[number] = "".join(lines[start:end])
    return "...\n".join(parts)


class Reader:
    """Does what a guide says, in one folder."""

    def __init__(self, folder, env):
        self.folder, self.env, self.exit_code = folder, env, 0

    def follow(self, block):
        """Gives the block back, with the real output if that is to be updated."""
        language, text = block.groups()
        if language == "console":
            text = COMMAND.sub(self.check_command, text)
            assert self.exit_code == 0, f"exit code {self.exit_code} is not shown:\n{text}"
        elif language == "diff":
            self.edit(text)
        elif language == "sh":
            for line in text.splitlines():
                if not line.startswith("export "):
                    self.run(shlex.join([*shlex.split(line, comments=True), "--help"]))
                    assert self.exit_code == 0, line
        else:
            files = [
                path for path in self.folder.rglob("*") if path.is_file() and ".evalpipe" not in path.parts
            ]
            assert any(text.encode() in path.read_bytes() for path in files), f"no file has:\n{text}"
        return f"```{language}\n{text}```"

    def run(self, command):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        ended = subprocess.run(
            ["bash", "-c", command], cwd=self.folder, env=self.env, encoding="utf-8", timeout=180, **pipes
        )
        self.exit_code = ended.returncode
        print(f"$ {command}\n{ended.stdout}[exit code {ended.returncode}]")
        return ended.stdout

    def check_command(self, found):
        command, shown = found.groups()
        if command == "echo $?":
            assert int(shown) == self.exit_code
            self.exit_code = 0
            return found[0]
        assert self.exit_code == 0, f"exit code {self.exit_code} is not shown before `{command}`"
        output = self.run(command)
        if not matches(shown, output) and os.environ.get("UPDATE_GUIDES"):
            shown = updated(shown, output)
        assert matches(shown, output), f"`{command}` does not print:\n{shown}"
        return f"$ {command}\n{shown}"

    def edit(self, diff):
        header, *lines = diff.splitlines()
        file = self.folder / header.removeprefix("--- ")
        text = file.read_text(encoding="utf-8") if file.exists() else ""
        old, new = ("".join(f"{line[1:]}\n" for line in lines if line[:1] != sign) for sign in "+-")
        assert not old or text.count(old) == 1, f"{file.name} must have this once:\n{old}"
        file.write_text(text.replace(old, new) if old else text + new, encoding="utf-8")


@pytest.fixture
def reader(evalpipe, scripted_model):
    folder, programs = evalpipe.folder / "project", evalpipe.folder / "bin"
    folder.mkdir()
    programs.mkdir()
    (programs / "evalpipe").symlink_to(BINARY)
    git_settings = "[user]\nname = Reader\nemail = reader@example.com\n"
    env = {
        **evalpipe.env,
        "PATH": os.pathsep.join([str(programs), os.path.dirname(sys.executable), os.environ["PATH"]]),
        "EVALPIPE_STORE": str(folder / ".evalpipe"),
        "GIT_CONFIG_GLOBAL": str(evalpipe.write("gitconfig", git_settings)),
        # What installing the wheel gives.
        "PYTHONPATH": str(ROOT / "python"),
        "EVALPIPE_BINARY": str(BINARY),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "evalpipe._pytest",
        # What the guides ask the reader to set.
        "OPENAI_BASE_URL": scripted_model(stand_in).url,
        "OPENAI_API_KEY": "sk-guide-example",
        "EVALPIPE_MODEL": "stand-in",
        "SMALL_MODEL": "stand-in-small",
        "LARGE_MODEL": "stand-in-large",
    }
    return Reader(folder, env)


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_does_what_it_shows(reader, guide):
    text = guide.read_text(encoding="utf-8")
    assert f"$ evalpipe init --guide {guide.stem}\n" in BLOCK.search(text)[2]
    followed = BLOCK.sub(reader.follow, text)
    if followed != text:
        guide.write_text(followed, encoding="utf-8")


@pytest.mark.parametrize(
    ("shown", "is_shown"),
    [
        ("run 0123456789ab\nmean 0.75\n", True),
        ("...\nmean   0.75\n", True),
        ("mean 0.75\n", False),
        ("...\nmean 0.7\n...\n", False),
        ("...\nmean 0.75\n...\nrun\n...\n", False),
        ("", False),
    ],
)
def test_only_true_output_matches(shown, is_shown):
    assert bool(matches(shown, "run ba9876543210\nmean 0.75\n")) == is_shown
