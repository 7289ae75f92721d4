"""The commands in examples/, run as they are written. .ci/run also lints the workflows."""

import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml
from conftest import BINARY, ROOT

PIPELINE = """
[data]
path = "app.jsonl"
[metrics]
f1_score = {}
[gates]
f1_score = { max_drop = 0.02 }
[notify]
webhook = "${EVALPIPE_WEBHOOK:-}"
"""


@pytest.fixture
def shell(evalpipe):
    evalpipe.write("pipeline.toml", PIPELINE)
    evalpipe.write("app.jsonl", [{"query": n, "response": "yes", "ground_truth": "yes"} for n in range(10)])
    env = {**evalpipe.env, "PATH": f"{BINARY.parent}:{evalpipe.env['PATH']}"}
    return lambda command, **more: subprocess.run(
        command, shell=True, check=True, cwd=evalpipe.folder, env={**env, **more}
    )


def example(name):
    return (ROOT / "examples" / name).read_text()


@pytest.mark.skipif(not shutil.which("flock"), reason="needs flock")
def test_crontab(evalpipe, shell):
    for line in example("cron/crontab").splitlines():
        if "/srv/evals" in line:
            *times, command = line.split(maxsplit=5)
            evalpipe("schedule", "--cron", " ".join(times), "--next")
            shell(command.replace("/srv/evals", "."))
    assert "f1_score" in (evalpipe.folder / "nightly.log").read_text()
    assert "10 scored" in (evalpipe.folder / "monitor.log").read_text()


def test_workflows(evalpipe, shell):
    def command(name):
        steps = yaml.safe_load(example(f"github-actions/{name}.yml"))["jobs"]["evaluate"]["steps"]
        return next(step["run"] for step in steps if step.get("name") == "Evaluate")

    shell(command("nightly"), GITHUB_STEP_SUMMARY="summary.md")
    (nightly,) = evalpipe.json("runs")["runs"]
    shell(command("pull-request"), GITHUB_HEAD_REF="feature")
    assert "f1_score" in (evalpipe.folder / "summary.md").read_text()
    assert nightly["id"] in (evalpipe.folder / "comparison.md").read_text()


def test_cronjob(shell):
    job = yaml.safe_load(example("kubernetes/cronjob.yaml"))
    kubernetes_validate.validate(job, kubernetes_validate.latest_version(), strict=True)
    (container,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    shell(" ".join(container["command"]))
