"""Finding the program, running it, and turning its endings into exceptions."""

from __future__ import annotations

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

from ._errors import EvalpipeError, IncompleteError, InputError
from ._worker import Function, Server

NAME = "evalpipe.exe" if os.name == "nt" else "evalpipe"
# By the `code` of the program's error.
ERRORS: dict[str, type[EvalpipeError]] = {
    "invalid_pipeline": InputError,
    "bad_input": InputError,
    "unreachable": IncompleteError,
}
STOPPED_CODES = (130, 143)
STOPPED = "All that was paid for is kept; `resume=True` continues the run"


def places() -> Iterator[Path]:
    """Where installers put a wheel's programs, beginning with those beside this very package."""
    library = Path(__file__).absolute().parent.parent
    if library.name in ("site-packages", "dist-packages"):
        yield library.parent.parent / "Scripts" if os.name == "nt" else library.parent.parent.parent / "bin"
    yield library / "bin"
    yield Path(sysconfig.get_path("scripts"))
    yield Path(sysconfig.get_path("scripts", f"{os.name}_user"))


def find_binary() -> str:
    installed = (str(folder / NAME) for folder in places() if (folder / NAME).is_file())
    found = os.environ.get("EVALPIPE_BINARY") or next(installed, None) or shutil.which(NAME)
    if not found:
        raise EvalpipeError("cannot find the evalpipe program. Install the wheel, or set EVALPIPE_BINARY")
    return os.path.abspath(found)


def environment() -> dict[str, str]:
    return {"EVALPIPE_PYTHON": sys.executable, **os.environ}


class Session(Server):
    """One run of the program. Its output holds requests for our functions, and then its results."""

    def __init__(self, process: subprocess.Popen[bytes], functions: dict[str, Function]) -> None:
        super().__init__(functions, cast(IO[bytes], process.stdout), cast(IO[bytes], process.stdin))
        self.process = process
        self.pending: deque[bytes] = deque()
        self.unsent: deque[str] = deque()
        self.printed: list[bytes] = []
        self.is_over = threading.Event()
        self.relay = threading.Thread(target=self.relay_log, daemon=True)
        self.relay.start()
        threading.Thread(target=self.serve, daemon=True).start()

    def receive(self) -> bytes:
        while not self.pending and not self.is_over.is_set():
            self.read_lines()
        return self.pending.popleft() if self.pending and not self.is_over.is_set() else b""

    def read_lines(self) -> None:
        """Takes all the whole lines that have arrived."""
        arrived = cast(io.BufferedReader, self.requests).read1()
        if not arrived.endswith(b"\n"):
            arrived += self.requests.readline()
        for line in arrived.split(b"\n")[:-1]:
            (self.pending if line.startswith(b'{"id":') else self.printed).append(line)
        if not arrived:
            self.is_over.set()

    def send(self, line: str) -> None:
        """A write costs more than a quick function, so replies wait for the requests in hand, or a tick."""
        self.unsent.append(line)
        self.answered += 1
        if not self.pending:
            self.flush()

    def flush(self) -> None:
        # A function may return after the run has ended without it.
        with self.writing, contextlib.suppress(OSError, ValueError):
            lines = [self.unsent.popleft() + "\n" for _ in range(len(self.unsent))]
            self.replies.write("".join(lines).encode())
            self.replies.flush()

    def relay_log(self) -> None:
        """Through `sys.stderr`, which is where a notebook or a test looks."""
        with cast(IO[bytes], self.process.stderr) as log:
            for line in log:
                show(line.decode(errors="replace"))

    def wait(self) -> None:
        while not self.is_over.wait(0 if self.functions else 0.1):
            if self.functions:
                self.tick()
                self.flush()
        self.process.wait()
        self.relay.join()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            self.replies.close()
        if self.is_over.wait(1):
            self.requests.close()
        if self.loop is not None:
            self.loop.call_soon_threadsafe(self.loop.stop)


def show(text: str) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()


def call(
    arguments: Sequence[str],
    *,
    order: Mapping[str, Any] | None = None,
    functions: dict[str, Function] | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Any:
    """What the command prints with `--json`. `order` is the first line of a `run --caller`."""
    first_line = None if order is None else json.dumps(order, allow_nan=False)
    command = [find_binary(), arguments[0], "--json", *(["--caller"] if order else []), *arguments[1:]]
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd,
            env={**environment(), "NO_COLOR": "1", "EVALPIPE_INTERFACE": "python", **(env or {})},
            # Ctrl-C is passed on from here, once, whether it came from a terminal or a notebook.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
    except OSError as error:
        raise EvalpipeError(f"cannot start {command[0]}: {error}") from None
    with contextlib.closing(Session(process, functions or {})) as session:
        try:
            if first_line:
                session.send(first_line)
            session.wait()
        except KeyboardInterrupt:
            if first_line:
                session.send("stop")
            else:
                process.terminate()
            session.wait()
            raise KeyboardInterrupt(STOPPED if first_line else "stopped") from None
    if process.returncode in STOPPED_CODES:
        raise EvalpipeError(f"evalpipe was stopped by a signal. {STOPPED}")
    if not session.printed:
        raise EvalpipeError(f"evalpipe ended with code {process.returncode}")
    result = json.loads(b"".join(session.printed))
    if process.returncode != 0 and "code" in result:
        raise ERRORS.get(result["code"], EvalpipeError)(result["error"])
    return result


def flags(**options: object) -> list[str]:
    """`--name=value` for each option that is set, once for each item of a list."""
    words = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is not None and value is not False:
                text = os.fspath(value) if isinstance(value, os.PathLike) else value
                words.append(flag if value is True else f"{flag}={text}")
    return words


def literal(text: str | os.PathLike[str]) -> str:
    """Text that a pipeline takes as it is, with no variables expanded."""
    return os.fspath(text).replace("${", "$${")
