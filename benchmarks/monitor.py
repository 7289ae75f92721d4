"""Measures the monitor's speed on code metrics, and its memory as the lines add up.

    python benchmarks/monitor.py target/release/evalpipe --lines 10000000
    python benchmarks/monitor.py target/release/evalpipe --lines 1200000 --rate 20000

The log is written in parts of 200,000 lines and rotated, so little of it is on disk at once. Without
--rate, each part is written once the one before is scored. Memory and CPU come from /proc: Linux only.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import threading
import time
from pathlib import Path

PIPELINE = """
[data]
path = "app.jsonl"
[metrics]
f1_score = {}
rougeL = {}
bleu = {}
short = { expr = "response | length <= 200" }
[monitor]
poll = "20ms"
"""
WINDOW, BLOCK, PART = 100, 2_000, 200_000


def block_of_lines() -> bytes:
    draw = random.Random(1)
    words = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 8))) for _ in range(3000)]
    lines = []
    for number in range(BLOCK):
        truth = draw.choices(words, k=30)
        response = [word if draw.random() < 0.7 else draw.choice(words) for word in truth]
        texts = {"query": draw.choices(words, k=10), "response": response, "ground_truth": truth}
        lines.append(json.dumps({"id": number, **{key: " ".join(text) for key, text in texts.items()}}))
    return "\n".join([*lines, ""]).encode()


class Monitor:
    """The process, and the lines that it has scored."""

    def __init__(self, binary: Path, folder: Path) -> None:
        env = {"EVALPIPE_STORE": str(folder / "store")}
        self.process = subprocess.Popen([binary, "monitor"], cwd=folder, env=env, stdout=subprocess.PIPE)
        self.scored = 0
        threading.Thread(target=self.count, daemon=True).start()

    def count(self) -> None:
        for line in self.process.stdout or []:
            self.scored += WINDOW * (b"  window " in line)

    def wait_for(self, lines: int) -> None:
        while self.scored < lines:
            if self.process.poll() is not None:
                raise SystemExit("the monitor ended early")
            time.sleep(0.01)

    def usage(self) -> tuple[float, float]:
        """CPU seconds, and the most megabytes that it has had in memory."""
        about = Path(f"/proc/{self.process.pid}")
        ticks = sum(map(int, (about / "stat").read_text().split()[13:15]))
        peak = (about / "status").read_text().split("VmHWM:")[1].split()[0]
        return ticks / os.sysconf("SC_CLK_TCK"), int(peak) / 1024


def measure(monitor: Monitor, log: Path, lines: int, rate: int) -> None:
    block, started, written, most_behind = block_of_lines(), time.monotonic(), 0, 0
    print(f"{len(block) // BLOCK} bytes a line\n     lines  wall s   CPU s  lines/CPU s  peak MB")
    parts = max(1, lines // PART)
    for part in range(1, parts + 1):
        with log.open("ab", buffering=0) as file:
            # A first line of its own, as the times in a real log would give it.
            file.write(b" " * part)
            for _ in range(PART // BLOCK):
                if rate:
                    time.sleep(max(0, started + written / rate - time.monotonic()))
                    most_behind = max(most_behind, written - monitor.scored)
                file.write(block)
                written += BLOCK
        monitor.wait_for(written - PART if rate and part < parts else written)
        log.replace(log.with_name("app.jsonl.1"))
        if part % max(1, parts // 10) == 0:
            (cpu, peak), wall = monitor.usage(), time.monotonic() - started
            print(f"{monitor.scored:10,} {wall:7.1f} {cpu:7.1f} {monitor.scored / cpu:12,.0f} {peak:8.1f}")
    if rate:
        print(f"at most {most_behind:,} lines behind")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--lines", type=int, default=10_000_000)
    parser.add_argument("--rate", type=int, default=0, help="lines written a second")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "pipeline.toml").write_text(PIPELINE)
        (folder / "app.jsonl").touch()
        monitor = Monitor(options.binary.resolve(), folder)
        try:
            measure(monitor, folder / "app.jsonl", options.lines, options.rate)
        finally:
            monitor.process.terminate()
            monitor.process.wait()


if __name__ == "__main__":
    main()
