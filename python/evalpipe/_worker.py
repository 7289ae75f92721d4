"""Runs a user's function for evalpipe, over JSON lines. Standard library only.

The binary embeds this file and runs it on the user's interpreter. It only adapts calling
conventions: what a result means is decided in Rust.
"""

from __future__ import annotations

import atexit
import binascii
import contextlib
import functools
import importlib
import importlib.util
import inspect
import json
import math
import operator
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator
from importlib.machinery import PathFinder, SourceFileLoader
from types import ModuleType, SimpleNamespace
from typing import IO, Any, Callable, NoReturn

Row = dict[str, Any]

RESPONSE = ("response", "answer", "output")
REFERENCE = ("ground_truth", "reference", "expected")
# Parameters that get more than one column.
BUNDLES = ("data", "row", "run", "example", "inputs", "outputs", "reference_outputs", "attachments")
# A thread is added when no call has ended for this long, so quick functions keep to one.
TICK_SECONDS = 0.005
OUTAGE_WORDS = (
    "Connect",
    "Timeout",
    "RateLimit",
    "Throttl",
    "Unavailable",
    "Overloaded",
    "URLError",
    "gaierror",
)
OUTAGE_STATUSES = (408, 429, 500, 502, 503, 504, 529)
MOST_CAUSES = 10
FILE_EVENTS = frozenset(("open", "sqlite3.connect", "os.listdir", "os.scandir"))
IMPORTERS = ("importlib", "pkg_resources", "pkgutil")
SYSTEM_FOLDERS = (
    "/proc/",
    "/sys/",
    "/dev/",
    "/etc/",
    "/usr/",
    "/lib/",
    "/run/",
    "/var/",
    os.path.expanduser("~/."),
)


class UnusableError(Exception):
    """A mistake that needs no traceback."""


def follow_move(original: str, copy: str) -> None:
    """Imports from the copy of a project, though PYTHONPATH or `pip install -e` names the original."""

    def moved(path: str) -> str:
        real = os.path.realpath(path)
        is_own = (real + os.sep).startswith(original + os.sep) and "site-packages" not in real
        return copy + real[len(original) :] if is_own else path

    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        # A submodule is found through its package, which has moved already.
        others = [] if path else [finder for finder in sys.meta_path if finder is not redirect]
        specs = (finder.find_spec(name, None, target) for finder in others if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or not spec.origin or moved(spec.origin) == spec.origin:
            return spec
        place = os.path.dirname(spec.origin) if spec.submodule_search_locations else spec.origin
        return PathFinder.find_spec(name, [os.path.dirname(moved(place))]) or spec

    redirect: Any = SimpleNamespace(find_spec=find_spec)
    sys.path[:] = map(moved, sys.path)
    sys.meta_path.insert(0, redirect)


def load(target: str) -> tuple[Any, str | None]:
    """The object that `file.py:name` or `module:name` stands for, and its file."""
    source, _, name = target.rpartition(":")
    if source.lower().endswith(".py"):
        path = os.path.abspath(source)
        stem = os.path.basename(path)[:-3]
        spec = importlib.util.spec_from_file_location(stem, path, loader=SourceFileLoader(stem, path))
        if not os.path.isfile(path) or spec is None or spec.loader is None:
            raise UnusableError(f"there is no file {path}")
        sys.path.insert(0, os.path.dirname(path))
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(stem, module)
        spec.loader.exec_module(module)
    else:
        module = importlib.import_module(source)
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            names = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
            raise UnusableError(f"{source} has no `{name}`. It has: {', '.join(names) or 'no functions'}")
        found = getattr(found, part)
    return found, getattr(module, "__file__", None)


def table(row: Row, *names: str) -> Row:
    """The first of these columns that holds a dict."""
    return next((row[name] for name in names if isinstance(row.get(name), dict)), {})


def bundle(name: str, row: Row) -> Any:
    """The argument for one of BUNDLES. LangSmith users name keys freely, so each view is generous."""
    if name in ("data", "row"):
        return row
    if name == "inputs":
        hidden = (*RESPONSE, *REFERENCE, "outputs", "reference_outputs")
        return table(row, "inputs") or {key: value for key, value in row.items() if key not in hidden}
    if name == "outputs":
        others = {key: value for key, value in row.items() if key not in REFERENCE}
        return table(row, "outputs") or {**others, **table(row, "response")}
    if name == "reference_outputs":
        others = {key: value for key, value in row.items() if key not in RESPONSE}
        names = (*RESPONSE, "reference_answer") if "ground_truth" in row else ()
        answers = dict.fromkeys(names, row.get("ground_truth"))
        return table(row, "reference_outputs") or {**answers, **others, **table(row, "ground_truth")}
    if name == "attachments":
        return {}
    outputs = bundle("outputs" if name == "run" else "reference_outputs", row)
    unset = dict.fromkeys(("error", "child_runs", "session_id", "reference_example_id"))
    views = {"inputs": bundle("inputs", row), "outputs": outputs, "metadata": row, "attachments": {}}
    return SimpleNamespace(id=row.get("id"), extra={}, **views, **unset)


class Function:
    """A user's callable, with the way to call it on a row."""

    def __init__(self, function: Any, args: Row) -> None:
        if inspect.isclass(function):
            function, args = function(**args), {}
        # LangSmith's @run_evaluator keeps the function behind wrappers that would contact its service.
        if hasattr(function, "evaluate_run"):
            inner = getattr(function, "func", None) or getattr(function, "afunc", None)
            function = inspect.unwrap(inner) if inner else function.evaluate_run
        if not callable(function):
            raise UnusableError(f"it is a {type(function).__name__}, which cannot be called")
        self.function: Callable[..., Any] = function
        self.args = args
        parameters = inspect.signature(function).parameters.values()
        self.takes_rest = any(p.kind == p.VAR_KEYWORD for p in parameters)
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        for name in args:
            if not self.takes_rest and all(p.name != name for p in named):
                raise UnusableError(f"it is given `{name}`, and has no parameter of that name")
        self.names = [p.name for p in named if p.name not in args]
        self.positional = [p.name for p in named if p.kind == p.POSITIONAL_ONLY]
        required = [p.name for p in named if p.default is p.empty and p.name not in args]
        self.needs = [name for name in required if name not in BUNDLES]

    def greeting(self) -> Row:
        whole = self.takes_rest or any(name in BUNDLES for name in self.names)
        return {"needs": self.needs, "reads": None if whole else self.names}

    def __call__(self, row: Row) -> Any:
        arguments = dict(row) if self.takes_rest else {}
        for name in self.names:
            if name in BUNDLES and (name not in row or name == "data"):
                arguments[name] = bundle(name, row)
            elif name in row:
                arguments[name] = row[name]
        leading = [arguments.pop(name) for name in self.positional if name in arguments]
        return self.function(*leading, **{**arguments, **self.args})


def of_feedback(feedback: Any) -> Row:
    """What an MLflow scorer returned, as one score."""
    if feedback.error:
        raise UnusableError(str(getattr(feedback.error, "error_message", None) or feedback.error))
    named = {} if feedback.name == "feedback" else {"key": feedback.name}
    return {**named, "score": feedback.value, "comment": feedback.rationale}


def plain(value: Any) -> Any:
    """JSON for what `json` does not know: NumPy values, pydantic models, dataclasses and the like."""
    if type(value).__name__ == "Feedback" and hasattr(value, "rationale"):
        return of_feedback(value)
    for method in ("tolist", "model_dump", "dict", "__float__"):
        if callable(getattr(value, method, None)):
            return getattr(value, method)()
    if isinstance(value, bytes):
        return binascii.b2a_base64(value, newline=False).decode()
    if isinstance(value, (set, frozenset)):
        return list(value)
    if hasattr(value, "_value_"):
        return value.value
    if hasattr(value, "__dict__"):
        return vars(value)
    return str(value)


async def collect(pieces: AsyncIterator[Any]) -> list[Any]:
    return [piece async for piece in pieces]


def text_of(data: bytes) -> str | bytes:
    """Bytes that are no text, such as an image, stay bytes."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def are_chunks(pieces: list[Any]) -> bool:
    """Whether these are LangChain's pieces of one message, which add up to it."""
    return bool(pieces) and all(type(piece).__name__.endswith("MessageChunk") for piece in pieces)


def joined(pieces: list[Any]) -> Any:
    """The pieces of a stream as one. Those of a provider's own stream are put together in Rust."""
    pieces = [piece for piece in pieces if piece is not None]
    if not pieces:
        return None
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if all(isinstance(piece, bytes) for piece in pieces):
        return text_of(b"".join(pieces))
    if are_chunks(pieces):
        return functools.reduce(operator.add, pieces)
    return pieces[0] if len(pieces) == 1 else pieces


strict_json = json.JSONEncoder(default=plain, allow_nan=False).encode


def encode(request_id: int, result: Any, seconds: float) -> str:
    try:
        return strict_json({"id": request_id, "result": result, "seconds": seconds})
    except ValueError:
        # Among named values, NaN is how Azure's evaluators leave one out.
        result = json.loads(json.dumps(result, default=plain), parse_constant=lambda _: math.nan)
        values = result if isinstance(result, dict) else {}
        finite = {key: value for key, value in values.items() if value == value}
        if not any(isinstance(value, (int, float)) for value in finite.values()):
            raise UnusableError("it returned NaN or infinity, which is no score") from None
        return json.dumps({"id": request_id, "result": finite, "seconds": seconds}, allow_nan=False)


def is_outage(error: BaseException | None) -> bool:
    """Whether a service was out of reach, going by the names and statuses that client libraries use."""
    for _ in range(MOST_CAUSES):
        if error is None:
            break
        names = "".join(kind.__name__ for kind in type(error).__mro__)
        status = getattr(error, "status_code", None) or getattr(
            getattr(error, "response", None), "status_code", None
        )
        status = status or getattr(error, "code", None)
        if (
            status in OUTAGE_STATUSES
            if isinstance(status, int)
            else any(word in names for word in OUTAGE_WORDS)
        ):
            return True
        error = error.__cause__ or error.__context__
    return False


def explain(error: BaseException) -> Row:
    if isinstance(error, UnusableError):
        return {"error": str(error)}
    import traceback

    report = traceback.TracebackException.from_exception(error)
    ours = ("<frozen ", explain.__code__.co_filename)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    return {"error": f"{type(error).__name__}: {error}", "traceback": "".join(report.format())}


def finish() -> NoReturn:
    """Ends as a script would, so that buffered spans and logs are sent."""
    atexit._run_exitfuncs()
    leave()


def leave() -> NoReturn:
    """Ends this process and the children that the user's function left, which share its group."""
    if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


class ProjectFiles:
    """Notes the user's files that the function imports or reads, so that `--reuse` sees an edit to any."""

    def __init__(self, folders: list[str]) -> None:
        self.folders = tuple(os.path.join(os.path.abspath(folder), "") for folder in folders)
        self.standard = os.path.join(os.path.dirname(os.__file__), "")
        self.seen: set[str] = set()
        self.news: list[str] = []
        get_code = SourceFileLoader.get_code

        def from_source(loader: Any, name: str) -> Any:
            if self.is_library(loader.path):
                return get_code(loader, name)
            # Cached bytecode would hide an edit that kept the file's size and second.
            self.add(os.path.abspath(loader.path))
            return loader.source_to_code(loader.get_data(loader.path), loader.path)

        SourceFileLoader.get_code = from_source  # type: ignore[assignment, method-assign]
        sys.addaudithook(self.audit)

    def is_library(self, path: str) -> bool:
        return path.startswith(self.standard) or "site-packages" in path or "dist-packages" in path

    def add(self, path: str) -> None:
        if path not in self.seen:
            self.seen.add(path)
            self.news.append(path)

    def is_own(self, path: str) -> bool:
        is_elsewhere = path.startswith(SYSTEM_FOLDERS) and not path.startswith(self.folders)
        return not is_elsewhere and not self.is_library(path)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in FILE_EVENTS or not isinstance(arguments[0], (str, os.PathLike)):
            return
        name = os.fsdecode(arguments[0])
        if event == "sqlite3.connect" and name.startswith("file:"):
            name = name.partition(":")[2].partition("?")[0]
        path = os.path.abspath(name)
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            # What it writes itself, such as a log or a cache, is no input.
            self.seen.add(path)
        elif event.startswith("os."):
            # Imports list every folder on the path.
            caller = sys._getframe(1).f_code.co_filename
            if self.is_own(path) and not any(word in caller for word in IMPORTERS):
                self.add(path)
        elif self.is_own(path) and os.path.isfile(path):
            self.add(path)

    def take(self) -> list[str]:
        count = len(self.news)
        return [self.news.pop(0) for _ in range(count)]


class Server:
    """Threads take turns to read a request, and each answers its own."""

    def __init__(self, functions: dict[str, Function], requests: IO[bytes], replies: IO[bytes]) -> None:
        self.functions, self.requests, self.replies = functions, requests, replies
        self.reading, self.writing = threading.Lock(), threading.Lock()
        self.answered = 0
        self.loop: Any = None
        # Goes around each call, and is given its request's `traceparent`.
        self.tracing: Callable[[Any], Any] = contextlib.nullcontext
        self.files: ProjectFiles | None = None
        # A variant may change its `state` argument in place.
        self.returns_state = False

    def receive(self) -> bytes:
        """The next request. A server that outlives its work gives nothing in the end."""
        return self.requests.readline() or finish()

    def send(self, line: str) -> None:
        with self.writing:
            if self.files and self.files.news:
                line = f'{line[:-1]}, "files": {json.dumps(self.files.take())}}}'
            self.replies.write(line.encode() + b"\n")
            self.replies.flush()
            self.answered += 1

    def serve(self) -> None:
        while True:
            with self.reading:
                line = self.receive()
            if not line:
                return
            request = json.loads(line.decode())
            try:
                with self.tracing(request.get("traceparent")):
                    reply = self.answer(request)
            except BaseException as error:
                reply = json.dumps({"id": request["id"], "outage": is_outage(error), **explain(error)})
            self.send(reply)

    def answer(self, request: Row) -> str:
        started = time.perf_counter()
        state = request["row"].get("state") if self.returns_state else None
        before = state is not None and json.dumps(state)
        result = self.functions[request.get("function", "")](request["row"])
        if inspect.isawaitable(result):
            result = self.wait_for(result)
        if isinstance(result, dict):
            result = {**result, **{key: self.whole(result[key]) for key in RESPONSE if key in result}}
        else:
            result = self.whole(result)
        if before and json.dumps(state, default=plain) != before:
            is_columns = isinstance(result, dict) and any(key in result for key in (*RESPONSE, "messages"))
            result = {"state": state, **(result if is_columns else {"response": result})}
        return encode(request["id"], result, time.perf_counter() - started)

    def whole(self, result: Any) -> Any:
        """The result, or all that it yields."""
        if isinstance(result, (str, int, float)):
            return result
        if isinstance(result, AsyncIterator):
            return joined(self.wait_for(collect(result)))
        if isinstance(result, Iterator):
            return joined(list(result))
        if isinstance(result, list) and are_chunks(result):
            return joined(result)
        if isinstance(result, bytes):
            return text_of(result)
        if not hasattr(result, "__dict__") and repr(result) == object.__repr__(result) == plain(result):
            raise UnusableError(
                f"it returned an object of type `{type(result).__name__}`, which holds no value"
            )
        return result

    def wait_for(self, awaitable: Any) -> Any:
        """All coroutines share one loop, as the clients that they keep expect."""
        import asyncio

        async def settle() -> tuple[Any, BaseException | None]:
            try:
                return await awaitable, None
            except BaseException as error:  # SystemExit would end the loop itself.
                return None, error

        with self.writing:
            if self.loop is None:
                self.loop = asyncio.new_event_loop()
                threading.Thread(target=self.loop.run_forever, daemon=True).start()
        result, error = asyncio.run_coroutine_threadsafe(settle(), self.loop).result()
        if error:
            raise error
        return result

    def tick(self) -> None:
        """Waits a moment, and adds a thread if all are waiting."""
        answered = self.answered
        time.sleep(TICK_SECONDS)
        if self.answered - answered < 2 and not self.reading.locked():
            threading.Thread(target=self.serve, daemon=True).start()

    def supervise(self) -> None:
        """Exits if evalpipe is gone."""
        parent = os.getppid()
        while os.getppid() == parent:
            self.tick()
        leave()


def embedded(name: str, source: str) -> Any:
    """Another of evalpipe's modules, from the text that the binary sent."""
    module = sys.modules[name] = ModuleType(name)
    exec(compile(source, "<string>", "exec"), vars(module))
    return module


def main() -> None:
    # The protocol gets private copies of the pipes, so that nothing printed can pass for a reply.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    order = json.loads(sys.argv.pop())
    if order.get("moved"):
        follow_move(*order["moved"])
    files = ProjectFiles([".", os.path.dirname(order["target"])])
    try:
        tracing = embedded("_evalpipe_tracing", order["tracing"]).Tracing() if "tracing" in order else None
        if "tools" in order:
            function = embedded("_evalpipe_tools", order["tools"]).Toolbox(order["target"])
            file = function.file
        else:
            found, file = load(order["target"])
            function = Function(found, order["args"])
    except BaseException as error:
        report = explain(error)
        message = str(report.get("traceback", report["error"])).strip()
        if isinstance(error, ImportError):
            message += f"\nThe interpreter is {sys.executable}; `interpreter` names another"
        replies.write(json.dumps({"error": message}).encode() + b"\n")
        replies.flush()
        return
    replies.write(json.dumps({**function.greeting(), "file": file, "files": files.take()}).encode() + b"\n")
    replies.flush()
    server = Server({"": function}, requests, replies)
    server.files, server.returns_state = files, order.get("returns_state", False)
    if tracing:
        tracing.loaded()
        server.tracing = tracing
    threading.Thread(target=server.supervise, daemon=True).start()
    server.serve()


if __name__ == "__main__":
    main()
