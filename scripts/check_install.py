"""Installs evalpipe into an empty environment, and runs a job from the command line and from Python.

usage: check_install.py WHEEL_OR_URL
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

SCRIPT = """
import importlib.metadata
import evalpipe

async def answer_length(*, data, **kwargs):
    return len(data.get("answer"))

rows = [{"question": "Why?", "answer": "Because.", "ground_truth": "because"}]
result = evalpipe.evaluate(data=rows, metrics_list=[answer_length, "f1_score"], output_path="python")
assert result.rows == [{**rows[0], "answer_length": 8, "f1_score": 1}], result.rows
assert list(evalpipe.run().variants) == ["v1", "v2"]
assert all("extra ==" in line for line in importlib.metadata.requires("evalpipe"))
files = {file.name for file in importlib.metadata.files("evalpipe")}
assert files >= {"py.typed", "LICENSE-APACHE", "LICENSE-MIT", "wordnet.LICENSE"}, files
"""


def main(package: str) -> None:
    package = os.path.abspath(package) if os.path.exists(package) else package
    own = ("EVALPIPE_", "MLFLOW_", "PYTHONPATH")
    env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    with tempfile.TemporaryDirectory() as folder:
        venv.create(Path(folder, "venv"), with_pip=True)
        programs = Path(folder, "venv", "Scripts" if os.name == "nt" else "bin")
        project = Path(folder, "project")
        project.mkdir()
        env["EVALPIPE_STORE"] = str(project / ".evalpipe")
        for program, *arguments in (
            ("python", "-m", "pip", "install", "--quiet", package),
            ("evalpipe", "init"),
            ("evalpipe", "run", "--out", "out"),
            ("python", "-m", "evalpipe", "compare", "out/v1", "out/v2"),
            ("python", "-c", SCRIPT),
        ):
            subprocess.run([programs / program, *arguments], cwd=project, env=env, check=True)
    print("The installed package works.")


if __name__ == "__main__":
    main(sys.argv[1])
