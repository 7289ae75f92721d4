"""A pipeline on a two-node Ray cluster, which listens and connects on loopback only."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from conftest import BINARY, INHERITED, ROOT

# `ray start` gives a second node a public address, so this uses Ray's class for clusters on one machine.
CLUSTER = """
import sys
from ray._private.accelerators import get_all_accelerator_resource_names
from ray.cluster_utils import Cluster

# Ray looks only for the accelerators whose number it is not told.
none = {name: 0 for name in get_all_accelerator_resource_names() - {"GPU"}}
node = dict(node_ip_address="127.0.0.1", num_cpus=1, num_gpus=0, resources=none, object_store_memory=80 << 20)
head = {**node, "include_dashboard": False, "no_monitor": True}
cluster = Cluster(initialize_head=True, head_node_args=head)
cluster.add_node(**node)
print("ready", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""
# The first call on one row says which Ray worker has it, and waits for that worker's death.
CODE = """
import os, pathlib, subprocess, time

def size(id, response, notes):
    with open(f"{notes}/calls", "a") as calls:
        calls.write(f"{id}\\n")
    victim = pathlib.Path(notes, "victim")
    if id == 150 and os.environ.get("STALL") and not victim.exists():
        worker = subprocess.check_output(["ps", "-o", "ppid=", "-p", str(os.getppid())])
        pathlib.Path(notes, "pid").write_bytes(worker)
        pathlib.Path(notes, "pid").rename(victim)
        time.sleep(120)
    return len(response)
"""
ROWS = [
    {"id": n, "answer": f"the answer is {n % 7} " * 3, "reference": "the answer is 3"} for n in range(300)
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, s3):
    """The environment in which to reach it."""
    home = tmp_path_factory.mktemp("ray")
    # Without this file Ray asks the clouds' metadata services where it is, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    env = {name: value for name, value in os.environ.items() if name in INHERITED}
    env.update(
        s3.env,
        HOME=str(home),
        EVALPIPE_BINARY=str(BINARY),
        PYTHONPATH=str(ROOT / "python"),
        RAY_USAGE_STATS_ENABLED="0",
        # Ray reports that statistics are off, too. The tests' own server turns that away.
        RAY_USAGE_STATS_REPORT_URL=f"{s3.url}/no-such-bucket/usage",
        # Makes loopback every process's own address, so that none looks for a route out.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=env, **pipes) as nodes:
        address = next(line for line in nodes.stdout if line.startswith("ready ")).split()[1]
        assert address.startswith("127.0.0.1:")
        yield {**env, "RAY_ADDRESS": address}


def write_project(evalpipe, path, tables=""):
    notes = f'args = {{ notes = "{evalpipe.folder}" }}'
    metric = f'size = {{ python = "code/size.py:size", {notes}, concurrency = 1 }}'
    evalpipe.write("project/code/size.py", CODE)
    evalpipe.write(
        "project/pipeline.toml", f'[data]\npath = "{path}"\n[metrics]\nbleu = {{}}\n{metric}\n{tables}'
    )


def test_a_killed_worker_changes_nothing(evalpipe, cluster, s3):
    s3.client.upload_file(str(evalpipe.write("rows.jsonl", ROWS)), "bucket", "ray/rows.jsonl")
    write_project(evalpipe, "s3://bucket/ray/rows.jsonl", "[gates]\nbleu = { min = 90 }")
    single = evalpipe.json("run", "project/pipeline.toml", "--out", "single", env=s3.env, code=1)["runs"][0]
    (evalpipe.folder / "calls").unlink()

    command = [sys.executable, "-m", "evalpipe.ray", "project/pipeline.toml", "--shards", "3", "--json"]
    command += ["--out", "s3://bucket/ray/out", "--env", "STALL"]
    env, victim = {**cluster, "STALL": "1"}, evalpipe.folder / "victim"
    with subprocess.Popen(command, env=env, cwd=evalpipe.folder, stdout=subprocess.PIPE) as driver:
        evalpipe.started.append(driver)
        while not victim.exists():
            assert driver.poll() is None
            time.sleep(0.1)
        os.kill(int(victim.read_text()), signal.SIGKILL)
        merged = json.loads(driver.communicate(timeout=300)[0])["runs"][0]

    assert driver.returncode == 1 and merged["gates"][0]["outcome"] == "failed"
    assert merged["metrics"] == single["metrics"]
    uploaded = s3.client.get_object(Bucket="bucket", Key="ray/out/eval_results.jsonl")["Body"].read()
    assert uploaded == (evalpipe.folder / "single/eval_results.jsonl").read_bytes()
    calls = (evalpipe.folder / "calls").read_text().split()
    assert calls.count("150") == 2 and calls.count("0") == 1


def test_files_are_shipped_and_keys_are_not(evalpipe, cluster):
    evalpipe.write("project/rows.jsonl", ROWS)
    evalpipe.write("project/.env", "ONLY_HERE=rows.jsonl")
    write_project(evalpipe, "rows.jsonl")
    evalpipe("run", "project/pipeline.toml", "--out", "single")
    script = """
import evalpipe.ray
assert evalpipe.ray.run("project/pipeline.toml", shards=2, out="out").passed
evalpipe.ray.run("project/pipeline.toml", shards=1, settings={"data.path": "${ONLY_HERE}"})
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        command, env=cluster, cwd=evalpipe.folder, capture_output=True, text=True, timeout=300
    )
    assert "InputError: shard 1/1: data.path: the variable ONLY_HERE is not set" in done.stderr
    assert evalpipe.results() == evalpipe.results("single")
