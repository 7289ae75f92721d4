"""Random histories of a project, held against a simple model of its application's true quality."""

import random
import shutil
import subprocess
import uuid

import pytest

MAX_DROP = 0.05
APP = """import json

def answer(id):
    state = json.load(open("state.json"))
    if id < state["down"]:
        raise ConnectionError("backend down")
    return "wrong" if id in state["broken"] else "right"
"""


class World:
    """The application is wrong on a known set of rows, so the model knows what each exit code must be."""

    def __init__(self, evalpipe, seed, server):
        self.evalpipe, self.random = evalpipe, random.Random(seed)
        self.rows, self.broken, self.variant, self.edits = 60, set(range(0, 60, 4)), "app", 0
        self.name, self.log = f"history-{uuid.uuid4().hex[:8]}", []
        # For each pass on the default branch since the last acceptance, its rows and the wrong ones.
        self.earned = []
        if server:
            evalpipe.env["MLFLOW_TRACKING_URI"] = server.url
        evalpipe.write("app.py", APP)
        self.git("init", "-qb", "main")
        self.git("commit", "-qm", "start", "--allow-empty")

    def git(self, *arguments):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        subprocess.run(
            ["git", *identity, *arguments], cwd=self.evalpipe.folder, check=True, capture_output=True
        )

    def run(self, *arguments, broken=None, down=0, gated=True, more=""):
        broken = self.broken if broken is None else broken
        self.evalpipe.write("state.json", f'{{"down": {down}, "broken": {sorted(broken)}}}')
        self.evalpipe.write("rows.jsonl", [{"id": n, "ground_truth": "right"} for n in range(self.rows)])
        self.evalpipe.write(
            "p.toml",
            f'name = "{self.name}"\ndata.path = "rows.jsonl"\ntracking.traces = 0\n'
            f'variants.{self.variant}.python = "app.py:answer"\n{more}\n'
            f'metrics.right.expr = "response == ground_truth and {self.edits} >= 0"\n'
            + (f"gates.right.max_drop = {MAX_DROP}\n" if gated else ""),
        )
        code = self.evalpipe("run", "p.toml", *arguments, code=None).returncode
        self.log.append((arguments, self.rows, len(broken), down, gated, more, code))
        return code

    def check(self, code, broken):
        """Holds a gated run without an outage to the three promises."""
        drops = [
            len({row for row in broken if row < rows}) / rows - len(then) / rows for rows, then in self.earned
        ]
        has_lost_a_row = any(
            any(row < rows and row not in then for row in broken) for rows, then in self.earned
        )
        assert code in (0, 1, 3), self.log
        if not has_lost_a_row:
            assert code == 0, self.log
        # A pool averages its runs, so a drop is certain only some way past the limit.
        if drops and max(drops) > 3 * MAX_DROP:
            assert code == 1, self.log

    def gated_run(self, *arguments):
        code = self.run(*arguments)
        self.check(code, self.broken)
        if code == 0:
            self.earned.append((self.rows, set(self.broken)))
        elif self.random.random() < 0.4:
            self.evalpipe("accept")
            self.earned = [(self.rows, set(self.broken))]
        elif self.random.random() < 0.7:
            self.broken = set.intersection(*(then for _, then in self.earned))

    def worse(self, count):
        right = sorted(set(range(self.rows)) - self.broken)
        return self.broken | set(self.random.sample(right, min(count, len(right))))

    def step(self):
        everything = set(range(self.rows))
        event = self.random.choice(
            ["same", "slide", "slide", "break", "mend", "grow", "outage", "trial", "branch", "rename", "edit"]
        )
        if event == "slide":
            self.broken = self.worse(2)
        elif event == "break":
            self.broken = self.worse(self.rows // 3)
        elif event == "mend":
            self.broken = set(sorted(self.broken)[: len(self.broken) // 2])
        elif event == "grow":
            self.rows += 8
        elif event == "rename":
            self.variant += "x"
        elif event == "edit":
            self.edits += 1
        elif event == "outage":
            assert self.run("--scheduled", down=self.rows // 2) == 3, self.log
            if self.random.random() < 0.5:
                return self.gated_run("--resume")
        elif event == "trial":
            self.run(broken=everything, gated=False)
            self.run(broken=everything, more='variants.idea.python = "app.py:answer"')
            self.run("--baseline", "none", broken=everything)
        elif event == "branch":
            self.git("checkout", "-qB", "idea")
            broken = self.random.choice([set(), everything])
            self.check(self.run(broken=broken), broken)
            self.git("checkout", "-q", "main")
        self.gated_run(*self.random.choice([[], ["--scheduled"]]))


@pytest.mark.parametrize("seed", range(6))
def test_the_promises_hold_over_a_history(evalpipe, seed):
    world = World(evalpipe, seed, None)
    world.gated_run()
    for _ in range(30):
        world.step()
    assert {0, 1} <= {entry[-1] for entry in world.log}


def test_the_promises_hold_when_the_store_is_lost_and_a_server_has_the_history(evalpipe, mlflow3):
    world = World(evalpipe, 7, mlflow3)
    world.gated_run()
    for _ in range(16):
        world.step()
        shutil.rmtree(evalpipe.folder / ".evalpipe")
    assert {0, 1} <= {entry[-1] for entry in world.log}
