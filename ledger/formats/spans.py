"""OpenTelemetry spans, out of whichever envelope holds them."""

import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any, NamedTuple

from evalledger.ledger.formats.loose import first, listing, moment, number, unwrapped
from evalledger.ledger.formats.span_dialects import as_genai

_Object = dict[str, Any]
_RESOURCES = ("resourceSpans", "resource_spans", "batches", "resourceLogs")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs")
_NESTED = ("llm", "tool", "input", "output", "openinference", "gen_ai", "session", "user")
_HEX = re.compile("[0-9a-fA-F]{12,}")
_BASE64 = re.compile(r"[\w+/-]{22}==|[\w+/-]{11}=", re.ASCII)


class Span(NamedTuple):
    trace: str
    id: str
    parent: str
    name: str | None  # None for a log record, which only adds an event to the span with its id.
    start: int | None  # Microseconds since 1970.
    end: int | None
    attributes: _Object
    events: list[tuple[str, _Object]]
    error: str | None
    resource: _Object


def _value(given: Any) -> Any:
    """Of OTLP's `AnyValue`."""
    if not (isinstance(given, dict) and len(given) == 1):
        return given or None if isinstance(given, dict) else given
    [(kind, value)] = given.items()
    match kind.replace("_v", "V"):
        case "stringValue" | "boolValue" | "doubleValue" | "bytesValue":
            return value
        case "arrayValue":
            return [_value(item) for item in listing(first(value, "values"))]
        case "kvlistValue":
            return _attributes(listing(first(value, "values")))
        case "intValue":
            return int(value) if re.fullmatch(r"-?[0-9]{1,20}", str(value)) else value
    return given


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Phoenix exports dotted names as objects within objects."""
    if isinstance(value, list) and name.startswith("llm."):
        value = dict(enumerate(value))
    if isinstance(value, dict) and not name.endswith(("arguments", "result", "value", "schema")):
        for key, item in value.items():
            yield from _flat(f"{name}.{key}", item)
    else:
        yield name, value


def _attributes(given: Any) -> _Object:
    found: _Object = {}
    if given is None:
        return found
    if not isinstance(given := unwrapped(given), dict):
        return {str(first(pair, "key")): _value(first(pair, "value")) for pair in listing(given)}
    for name, value in given.items():
        is_nested = name in _NESTED or name.startswith("llm.")
        found.update(_flat(name, value) if is_nested else [(name, value)])
    return found


def _id(given: Any, digits: int) -> str:
    """In hex, as most tools show it. Protobuf's own JSON has base64, and Jaeger drops zeros."""
    text = str(given or "").removeprefix("0x")
    if _HEX.fullmatch(text):
        return text.lower().zfill(digits)
    return b64decode(text, altchars=b"-_").hex() if _BASE64.fullmatch(text) else text


def _own(span: _Object, *names: str) -> Any:
    return first(span, *names, f"context.{names[0]}") or first(span.get("context"), *names)


def _error(span: _Object, attributes: _Object, events: list[tuple[str, _Object]]) -> str | None:
    status = span.get("status")
    code = first(status, "code", "status_code") or first(span, "status_code", "status")
    code = attributes.get("otel.status_code", code)
    if not (code == 2 or str(code).upper().endswith("ERROR") or attributes.get("error") is True):
        return str(attributes["error.type"]) if attributes.get("error.type") else None
    raised = (event.get("exception.message") for _, event in events)
    return str(
        first(status, "message", "description")
        or span.get("status_message")
        or next(filter(None, raised), None)
        or first(attributes, "otel.status_description", "error.type")
        or "The span has the status ERROR."
    )


def _event(given: Any) -> tuple[str, _Object]:
    attributes = _attributes(first(given, "attributes", "fields"))
    if isinstance(body := unwrapped(_value(first(given, "body"))), dict):
        attributes |= body
    name = first(given, "name", "event_name", "eventName") or first(
        attributes, "event.name", "event"
    )
    return str(name), attributes


def _columns(span: _Object) -> _Object:
    """The attributes of a data frame's row."""
    return {k[11:]: v for k, v in span.items() if k.startswith("attributes.") and v is not None}


def _span(span: _Object, resource: _Object, is_log: bool = False) -> Span:
    attributes = as_genai(_attributes(first(span, "attributes", "tags") or _columns(span)))
    given = [span] if is_log else listing(first(span, "events", "span_events", "logs"))
    events = [_event(event) for event in given]
    parents = (r for r in listing(span.get("references")) if first(r, "refType") == "CHILD_OF")
    parent = first(span, "parent_span_id", "parentSpanId", "parent_id", "parentSpanID", "parentId")
    start = moment(
        first(span, "startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
    )
    end = moment(first(span, "endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime"))
    if "operationName" in span and start and (duration := number(span.get("duration"))) is not None:
        end = start + int(duration)
    own = span.get("resource")
    return Span(
        trace=_id(_own(span, "trace_id", "traceId", "traceID"), 32),
        id=_id(_own(span, "span_id", "spanId", "spanID"), 16),
        parent=_id(parent or first(next(parents, None), "spanID"), 16),
        name=None if is_log else str(first(span, "name", "operationName") or ""),
        start=start,
        end=end,
        attributes=attributes,
        events=events,
        error=_error(span, attributes, events),
        resource=_attributes(first(own, "attributes") or own) or resource,
    )


def spans_in(record: Any) -> Iterator[Span]:
    """OTLP JSON, Tempo's and Jaeger's exports, a list of spans, or one span."""
    if not isinstance(record, dict):
        return
    for batch in listing(first(record, *_RESOURCES)):
        resource = _attributes(first(first(batch, "resource"), "attributes"))
        for scope in listing(first(batch, *_SCOPES)):
            for key in ("spans", "logRecords"):
                for span in listing(first(scope, key)):
                    if isinstance(span, dict):
                        yield _span(span, resource, key == "logRecords")
    if isinstance(processes := record.get("processes"), dict):
        for span in listing(record.get("spans")):
            if isinstance(span, dict):
                process = processes.get(str(span.get("processID")))
                service = {"service.name": first(process, "serviceName")}
                yield _span(span, _attributes(first(process, "tags")) | service)
    elif _own(record, "span_id", "spanId", "spanID") and first(record, "name", "operationName"):
        yield _span(record, {})
    else:
        for key in ("trace", "result", "data", "traces", "spans"):
            for inner in listing(record.get(key)) or [record.get(key)]:
                yield from spans_in(inner)
