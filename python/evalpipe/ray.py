"""Spreads a pipeline over an existing Ray cluster, a task for each shard, and merges the results.

usage: python -m evalpipe.ray PIPELINE.toml --shards N [--address HOST:PORT] [--out DIR]

Every node needs evalpipe, and whatever the pipeline's own code imports.
"""

from __future__ import annotations

import argparse
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from ._binary import call, environment, find_binary, flags
from ._commands import NO_FUNCTIONS, RunLike, StrPath, merge, overrides
from ._errors import EvalpipeError, IncompleteError, InputError
from ._result import Result

# Larger data belongs in object storage, which every node reads for itself.
MOST_SHIPPED_BYTES = 1 << 30
LEFT_BEHIND = ("__pycache__", "node_modules")
# A folder with one of these is an environment, a build or earlier results.
MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
# How long a retry waits for the program of a lost worker to finish the calls that it has paid for.
SECONDS_TO_STOP = 15


def run(
    pipeline: StrPath = "pipeline.toml",
    *,
    shards: int,
    address: str | None = None,
    out: StrPath | None = None,
    baseline: RunLike | None = None,
    settings: Mapping[str, Any] | None = None,
    root: StrPath | None = None,
    env: Sequence[str] = (),
    cpus: float = 1,
    retries: int = 3,
    resume: bool = False,
    allow_incomplete: bool = False,
) -> Result:
    """Runs the shards on Ray, then merges, compares, gates and tracks them here.

    Args:
        pipeline: The pipeline file.
        shards: How many tasks the rows are divided among.
        address: The cluster. By default the one that Ray is connected to, or else finds.
        out: A folder or URL for the merged result. Under a URL, the shards go to `shards/`.
        baseline: A result or run reference to compare with.
        settings: Overrides of the pipeline's keys, as in `{"data.sample": 100}`.
        root: The folder that is sent to the nodes. By default the pipeline's own.
        env: The names of environment variables to pass on. `.env` files are never sent.
        cpus: The cores that Ray reserves for each shard.
        retries: How often Ray runs a lost shard again.
        resume: Continue the shards that an earlier call left unfinished on their nodes.
        allow_incomplete: Return a run with too many failed rows, and do not raise.
    """
    job = Job(pipeline, shards, out, overrides(settings), root, env, resume)
    with job.spread(address, cpus, retries, "python") as folders:
        return merge(
            *folders, out=out, baseline=baseline, pipeline=pipeline, allow_incomplete=allow_incomplete
        )


class Job:
    """What each task needs besides the files."""

    def __init__(
        self,
        pipeline: StrPath,
        shards: int,
        out: StrPath | None,
        settings: list[str],
        root: StrPath | None,
        env: Sequence[str],
        resume: bool,
    ) -> None:
        file = Path(os.path.abspath(pipeline))
        folder = Path(os.path.abspath(root or file.parent))
        if not file.is_file() or folder not in file.parents:
            raise InputError(f"there is no pipeline {file} in {folder}")
        if shards < 1:
            raise InputError("`shards` must be at least 1")
        for name in set(env) - set(os.environ):
            raise InputError(f"the variable {name} is not set, so it cannot be passed on")
        self.id = uuid.uuid4().hex[:12]
        self.root, self.pipeline = str(folder), file.relative_to(folder).as_posix()
        self.shards, self.settings, self.resume = shards, settings, resume
        self.env = {name: os.environ[name] for name in env}
        self.url = f"{str(out).rstrip('/')}/shards/{self.id}" if "://" in str(out) else None

    @contextmanager
    def spread(
        self, address: str | None, cpus: float, retries: int, interface: str = ""
    ) -> Iterator[list[str]]:
        """The finished shards' folders or URLs. `interface` is how their errors name options."""
        files = pack(Path(self.root), skips_results=True)
        with connected(address) as ray, tempfile.TemporaryDirectory(prefix="evalpipe-") as scratch:
            task = ray.remote(run_shard).options(num_cpus=cpus, max_retries=retries)
            shipped = ray.put(files)
            waiting = {
                task.remote(self, index, shipped, interface): index for index in range(1, self.shards + 1)
            }
            try:
                while waiting:
                    (done,), _ = ray.wait(list(waiting))
                    index = waiting.pop(done)
                    title = f"shard {index}/{self.shards}"
                    try:
                        outcome = ray.get(done)
                    except ray.exceptions.RayError as error:
                        raise IncompleteError(f"{title} was lost: {error}") from None
                    if isinstance(outcome, EvalpipeError):
                        raise type(outcome)(f"{title}: {outcome}")
                    unpack(outcome, Path(scratch, str(index)))
            finally:
                for unfinished in waiting:
                    ray.cancel(unfinished)
            yield [self.url or scratch]


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    try:
        import ray
    except ImportError:
        raise InputError("this needs Ray. Install it with `pip install 'evalpipe[ray]'`") from None
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address or "auto", log_to_driver=False)
    except ConnectionError as error:
        raise InputError(f"cannot reach a Ray cluster: {error}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def run_shard(job: Job, index: int, files: bytes, interface: str) -> bytes | EvalpipeError:
    """On a node: the shard's results, or why there are none.

    The node's store outlives the task, so a retry on the same node pays for nothing twice.
    """
    home = Path.home() / ".cache/evalpipe/ray"
    env = {"EVALPIPE_STORE": os.environ.get("EVALPIPE_STORE") or str(home / "store"), **job.env}
    folder, shard = home / f"{job.id}-{index}", f"{index}/{job.shards}"
    is_retry = folder.exists()
    unpack(files, folder / "project")
    options = flags(
        shard=shard,
        out=f"{job.url}/{index}" if job.url else folder / "out",
        set=job.settings,
        resume=job.resume or is_retry,
    )
    try:
        if is_retry:
            wait_for_earlier_attempt({"index": index, "count": job.shards}, env)
        env["EVALPIPE_INTERFACE"] = interface
        call(["run", *options, "--", job.pipeline], order=NO_FUNCTIONS, env=env, cwd=folder / "project")
        return pack(folder / "out", skips_results=False)
    except EvalpipeError as error:
        return error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def wait_for_earlier_attempt(shard: dict[str, int], env: dict[str, str]) -> None:
    deadline = time.monotonic() + SECONDS_TO_STOP
    while time.monotonic() < deadline:
        runs = call(["runs"], env=env)["runs"]
        if not any(run["status"] == "running" and run["data"].get("shard") == shard for run in runs):
            return
        time.sleep(0.2)


def pack(root: Path, skips_results: bool) -> bytes:
    """Hidden files, which is where keys are kept, stay behind."""
    buffer, size = io.BytesIO(), 0
    markers = (*MARKERS, "scores.arrow") if skips_results else ()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as zip:
        for folder, folders, files in os.walk(root, followlinks=True):
            folders[:] = [
                name
                for name in folders
                if not name.startswith(".")
                and name not in LEFT_BEHIND
                and not any(Path(folder, name, marker).exists() for marker in markers)
            ]
            paths = (Path(folder, name) for name in files if name[0] != "." and not name.endswith(".env"))
            for path in filter(Path.is_file, paths):
                size += path.stat().st_size
                if skips_results and size > MOST_SHIPPED_BYTES:
                    raise InputError(
                        f"{root} holds over {MOST_SHIPPED_BYTES >> 30} GiB, too much to send to each "
                        "node. Put the data in object storage, and the pipeline in a folder of its own"
                    )
                zip.write(path, path.relative_to(root))
    return buffer.getvalue()


def unpack(files: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(files)) as zip:
        for entry in zip.infolist():
            # A pipeline's `command` may be one of its files.
            os.chmod(zip.extract(entry, folder), 0o600 | (entry.external_attr >> 16) & 0o100)


def main() -> int:
    parser = argparse.ArgumentParser("python -m evalpipe.ray", description=__doc__.partition("\n")[0])
    parser.add_argument("pipeline", nargs="?", default="pipeline.toml")
    parser.add_argument("--shards", type=int, required=True, metavar="N", help="the number of tasks")
    parser.add_argument("--address", help="the cluster [default: RAY_ADDRESS, or the local one]")
    parser.add_argument("--out", metavar="DIR", help="a folder or URL for the merged result")
    parser.add_argument("--baseline", metavar="RUN", help="compare with this run")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a key")
    parser.add_argument("--root", metavar="DIR", help="the folder to send [default: the pipeline's]")
    parser.add_argument("--env", action="append", default=[], metavar="NAME", help="pass this variable on")
    parser.add_argument("--cpus", type=float, default=1, help="the cores of each task [default: 1]")
    parser.add_argument("--retries", type=int, default=3, help="for each lost shard [default: 3]")
    parser.add_argument("--resume", action="store_true", help="continue unfinished shards")
    parser.add_argument("--json", action="store_true", help="print JSON")
    given = parser.parse_args()
    try:
        job = Job(given.pipeline, given.shards, given.out, given.set, given.root, given.env, given.resume)
        # Ray prints its news to standard output, which is for the results.
        with redirect_stdout(sys.stderr), job.spread(given.address, given.cpus, given.retries) as folders:
            options = flags(out=given.out, baseline=given.baseline, pipeline=given.pipeline, json=given.json)
            return subprocess.call([find_binary(), "merge", *options, "--", *folders], env=environment())
    except EvalpipeError as error:
        print(f"error: {error}", file=sys.stderr)
        return {InputError: 2, IncompleteError: 3}.get(type(error), 70)
    except KeyboardInterrupt:
        print("Stopped. `--resume` continues the shards on their nodes.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    # Tasks must name their function by a module that the nodes can import.
    from evalpipe.ray import main as imported_main

    sys.exit(imported_main())
