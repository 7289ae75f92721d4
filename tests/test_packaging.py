"""The shell that the action and the Kubernetes job run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from conftest import BINARY, ROOT


def test_the_action_reports_a_failed_gate(evalpipe):
    evalpipe("init")
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    env = {
        **evalpipe.env,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "python"),
        "EVALPIPE_BINARY": str(BINARY),
        "RUNNER_TEMP": str(evalpipe.folder),
        "GITHUB_OUTPUT": "outputs",
        "GITHUB_STEP_SUMMARY": "summary.md",
        "PIPELINE": "pipeline.toml",
        "OUT": "my results",
        "ARGUMENTS": "--set=gates.has_fact={ min = 0.999 }\n\n--set=name=$(touch injected)\n",
    }
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    assert subprocess.run(command, env=env, cwd=evalpipe.folder).returncode == 1
    outputs = dict(line.split("=", 1) for line in (evalpipe.folder / "outputs").read_text().splitlines())
    assert outputs["exit-code"] == "1"
    assert json.loads(Path(outputs["json"]).read_text())["runs"][0]["experiment"] == "$(touch injected)"
    assert "has_fact" in (evalpipe.folder / "summary.md").read_text().replace("\\", "")
    assert len(evalpipe.results("my results/v2")) == 30


def test_the_kubernetes_jobs_commands_make_one_run(evalpipe):
    evalpipe("init")
    _, shards, merge = yaml.safe_load_all((ROOT / "examples/kubernetes-indexed-job.yaml").read_text())
    (shard,), (merging,) = (job["spec"]["template"]["spec"]["containers"] for job in (shards, merge))
    (evalpipe.folder / "bin").mkdir()
    (evalpipe.folder / "bin/evalpipe").symlink_to(BINARY)
    env = {**evalpipe.env, "PATH": str(evalpipe.folder / "bin"), "RESULTS": "results"}
    for index in range(shards["spec"]["completions"]):
        command = [shutil.which(shard["command"][0]), *shard["command"][1:], *shard["args"]]
        subprocess.run(
            command, env={**env, "JOB_COMPLETION_INDEX": str(index)}, cwd=evalpipe.folder, check=True
        )
    evalpipe(*(word.replace("$(RESULTS)", "results") for word in merging["args"]))
    assert len(evalpipe.results("results/merged/v2")) == 30
