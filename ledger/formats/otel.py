"""OpenTelemetry traces. A trace is one trial, wherever its spans stand."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from evalledger.ledger.formats.loose import elapsed_ms, first, unwrapped
from evalledger.ledger.formats.model import ImportedTrial, Pair, Producer
from evalledger.ledger.formats.reading import Document, Reading
from evalledger.ledger.formats.rows import Row
from evalledger.ledger.formats.span_content import inputs_of, kind_of, outputs_of, tools_of
from evalledger.ledger.formats.spans import Span, spans_in
from evalledger.ledger.formats.traces import Trace
from evalledger.ledger.formats.turns import Turn, opening
from evalledger.ledger.steps import Message, Transcript
from evalledger.ledger.tasks import Task

DESCRIPTION = "OpenTelemetry traces (OTLP JSON or JSONL, Tempo, Jaeger, or a list of spans)"


def recognises(record: dict[str, Any]) -> bool:
    return next(spans_in(record), None) is not None


def read(document: Document, reading: Reading) -> Iterator[Pair]:
    for row in document.records(reading.skipped):
        is_empty = True
        for trace, found in groupby(spans_in(row.fields), lambda span: span.trace):
            spans, is_empty = list(map(tuple, found)), False
            if trace:
                reading.shelve("spans", trace, spans)
            else:
                reading.skipped["spans and log records with no trace id"] += len(spans)
        if is_empty:
            reading.skipped["records with no spans"] += 1
    yield from ()


def _said(turns: list[Turn], role: str, span: Span, attribute: str) -> list[Message]:
    said = [turn.content for turn in turns if turn.role == role and turn.content]
    return [Message(role, text) for text in said[-1:] or [span.attributes.get(attribute)] if text]


def _transcript(trace: Trace, outer: Span, failure: str | None) -> Transcript:
    """Where the model spans have no text, the outermost span may."""
    steps = trace.steps()
    roles = {step.role for step in steps if isinstance(step, Message)}
    if kind_of(outer) != "tool" and "user" not in roles:
        steps[:0] = _said(inputs_of(outer), "user", outer, "input.value")
    if kind_of(outer) not in ("tool", "model") and "assistant" not in roles:
        steps += _said(outputs_of(outer), "assistant", outer, "output.value")
    said = (s.content for s in steps[::-1] if isinstance(s, Message) and s.role == "assistant")
    return Transcript(steps=steps, output=next(said, None), failure=failure)


def _producer(trace: Trace, outer: Span) -> Producer:
    service = str(outer.resource.get("service.name") or "unknown_service")
    agent = next(iter(trace.of("agent").values()), None)
    name = agent and first(agent.attributes, "gen_ai.agent.name", "agent.name", "graph.node.id")
    parts = [None if service.startswith("unknown_service") else service, name]
    if not any(parts) and kind_of(outer) in ("agent", "other"):
        parts = [re.split("[0-9]", outer.name or "")[0].strip()]  # Up to where an id may start.
    parts.append(outer.resource.get("service.version"))
    label = "-".join(dict.fromkeys(str(part) for part in parts if part))
    return Producer("otel", label, is_live=True)


def _pair(row: Row, trace_id: str, trace: Trace, spans: list[Span], reading: Reading) -> Pair:
    outer, models = spans[0], list(trace.of("model").values())
    # A trace that ends in a failed model call is the provider's fault. Any other is the agent's.
    cause = models[-1].error if models and outer.error else None
    transcript = _transcript(
        trace, outer, None if cause or kind_of(outer) == "tool" else outer.error
    )
    fields: dict[str, Any] = {}
    for span in reversed(trace.spans.values()) if reading.cluster_by else ():
        fields |= span.resource | span.attributes
    fields["metadata"] = unwrapped(fields.get("metadata"))
    task = Task(
        id=row.name("trace id", trace_id),
        input=opening(transcript),
        cluster=reading.cluster(row, fields),
        source="production",
    )
    end = max((span.end for span in spans if span.end), default=None)
    start = min((span.start for span in spans if span.start), default=None)
    return task, ImportedTrial(
        task_id=task.id,
        index=0,
        outcome="errored" if cause else "completed",
        transcript=transcript,
        cause=cause,
        began_at=start,
        latency_ms=elapsed_ms(start, end),
        tools=list({tool.name: tool for span in models for tool in tools_of(span)}.values()),
        producer=_producer(trace, outer),
    )


def gather(reading: Reading) -> Iterator[Pair]:
    row = Row(reading.root, 0, {})
    for trace_id, found in reading.shelved("spans"):
        trace = Trace([Span(*fields) for part in found for fields in part])
        if spans := list(trace.of("model", "tool", "agent", "other").values()):
            yield _pair(row, trace_id, trace, spans, reading)
        else:
            reading.skipped["traces with no GenAI or OpenInference span"] += 1
