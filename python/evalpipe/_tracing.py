"""Sends evalpipe the OpenTelemetry spans of each call, for `trace = true`.

The binary embeds this file and hands it to the worker. It listens in on every tracer provider
that the application makes, MLflow's included, so the application needs no exporter of its own.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import http.client
import importlib.util
import json
import os
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT")
SECONDS_TO_SEND = 30

# The spans that the call in hand has started.
started: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("spans", default=None)


def any_value(value: Any) -> dict[str, Any]:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": value}
    if isinstance(value, float):
        return {"doubleValue": str(value)}
    if isinstance(value, (list, tuple)):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    if isinstance(value, Mapping):
        return {"kvlistValue": {"values": attributes(value)}}
    return {} if value is None else {"stringValue": str(value).encode(errors="replace").decode()}


def attributes(values: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    return [{"key": key, "value": any_value(value)} for key, value in (values or {}).items()]


def as_otlp(span: Any, trace_id: str) -> dict[str, Any]:
    return {
        "traceId": trace_id,
        "spanId": f"{span.context.span_id:016x}",
        "parentSpanId": f"{span.parent.span_id:016x}" if span.parent else "",
        "name": span.name,
        "startTimeUnixNano": span.start_time,
        "endTimeUnixNano": span.end_time or span.start_time,
        "attributes": attributes(span.attributes),
        "events": [{"name": event.name, "attributes": attributes(event.attributes)} for event in span.events],
        "status": {"code": span.status.status_code.value, "message": span.status.description or ""},
    }


def carrying(function: Any) -> Any:
    """The function, made to count as part of the call in hand on whichever thread it runs."""
    spans = started.get()

    def run(*arguments: Any, **keywords: Any) -> Any:
        token = started.set(spans)
        try:
            return function(*arguments, **keywords)
        finally:
            started.reset(token)

    return run


def follow_threads() -> None:
    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_carrying(thread: Any) -> None:
        thread.run = carrying(thread.run)
        start(thread)

    def submit_carrying(pool: Any, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return submit(pool, carrying(function), *arguments, **keywords)

    threading.Thread.start = start_carrying  # type: ignore[assignment, method-assign]
    ThreadPoolExecutor.submit = submit_carrying  # type: ignore[method-assign]


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False


class Tracing:
    """Make it before the application is imported."""

    def __init__(self) -> None:
        if not is_installed("opentelemetry.sdk"):
            raise ImportError("`trace = true` needs the package opentelemetry-sdk")
        from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

        self.endpoint = urlsplit(os.environ[ENDPOINTS[0]])
        if not is_installed("opentelemetry.exporter.otlp.proto.http"):
            # MLflow would stop tracing for want of the exporter.
            for name in ENDPOINTS:
                del os.environ[name]

        class Listener(SpanProcessor):
            def on_start(self, span: Any, parent_context: Any = None) -> None:
                spans = started.get()
                if spans is not None:
                    spans.append(span)

        make = TracerProvider.__init__

        @functools.wraps(make)
        def make_listened(provider: Any, *arguments: Any, **keywords: Any) -> None:
            make(provider, *arguments, **keywords)
            provider.add_span_processor(Listener())

        TracerProvider.__init__ = make_listened  # type: ignore[assignment, method-assign]
        follow_threads()

    def loaded(self) -> None:
        """An application that set up no provider would record nothing."""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider

        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(TracerProvider())

    @contextlib.contextmanager
    def __call__(self, traceparent: str) -> Iterator[None]:
        """Around one call. Its spans have arrived when this ends."""
        spans: list[Any] = []
        token = started.set(spans)
        try:
            yield
        finally:
            started.reset(token)
            self.send([as_otlp(span, traceparent.split("-")[1]) for span in list(spans)])

    def send(self, spans: list[dict[str, Any]]) -> None:
        body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
        connection = http.client.HTTPConnection(self.endpoint.netloc, timeout=SECONDS_TO_SEND)
        with contextlib.closing(connection):
            connection.request("POST", self.endpoint.path, body, {"content-type": "application/json"})
            reply = connection.getresponse()
            if reply.status != 200:
                raise RuntimeError(f"its spans were refused: {reply.read().decode()}")
