"""promptfoo and Inspect: installing them, and running them with no way out of the machine."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from timing import Cost, measure

CONCURRENCY = 64


def install(peers: Path, with_inspect: bool) -> None:
    def run(*command: str | Path) -> None:
        path = f"{peers}/node/bin:{os.environ['PATH']}"
        subprocess.run(command, check=True, env={**os.environ, "PATH": path})

    if with_inspect and not (peers / "inspect/bin/inspect").exists():
        run("uv", "venv", "--python", "3.11", peers / "inspect")
        packages = ("inspect-ai==0.3.299", "openai==3.77.0")
        run("uv", "pip", "install", "--compile-bytecode", "--python", peers / "inspect/bin/python", *packages)
    if not (peers / "promptfoo/node_modules/.bin/promptfoo").exists():
        run("micromamba", "create", "-qy", "-p", peers / "node", "-c", "conda-forge", "nodejs=24.16.0")
        run("npm", "install", "--prefix", peers / "promptfoo", "--ignore-scripts", "promptfoo@0.126.0")


def isolate(peers: Path, with_inspect: bool = True) -> None:
    """Restarts this script with only loopback: promptfoo contacts its vendor even with telemetry off."""
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        install(peers, with_inspect)
        isolated = ["unshare", "--net", "--map-root-user", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]
        os.execvp("unshare", [*isolated, sys.executable, *sys.argv])


def promptfoo(peers: Path, config: Path, folder: Path, env: Mapping[str, str]) -> Cost:
    features = ("TELEMETRY", "UPDATE", "REMOTE_GENERATION", "SHARING")
    own = {f"PROMPTFOO_DISABLE_{feature}": "true" for feature in features}
    own.update(PATH=f"{peers}/node/bin:/usr/bin:/bin", PROMPTFOO_PYTHON=sys.executable)
    options = f"-o results.json --no-cache --max-concurrency {CONCURRENCY} --no-table --no-progress-bar"
    program = peers / "promptfoo/node_modules/.bin/promptfoo"
    return measure([program, "eval", "-c", config, *options.split()], folder, {**env, **own})
