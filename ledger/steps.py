"""What happened in one trial: an ordered run of step events, stored together in one blob."""

from typing import Any, Literal

from evalledger.ledger.values import Record

Effect = Literal["write", "read", "local"]
Outcome = Literal["completed", "errored", "unreplayable"]


class Message(Record, frozen=True, tag="message.v1"):
    role: str
    content: Any


class ModelCall(Record, frozen=True, tag="model_called.v1"):
    """None means unknown, never zero."""

    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


class ToolError(Record, frozen=True):
    type: str
    message: Any
    classes: list[str] = []  # noqa: RUF012 (msgspec copies empty defaults)
    args: Any = None
    attributes: Any = None


class ToolCall(Record, frozen=True, tag="tool_called.v1"):
    """`arguments` maps names to values; it is text only where an import could not parse it."""

    name: str
    arguments: Any
    result: Any = None
    error: ToolError | None = None
    # "rejected": no such tool, or arguments that it does not take. "unanswered": no result is known.
    source: Literal["live", "replayed", "missed", "rejected", "unanswered"] = "live"
    effect: Effect | None = None  # None in an import.
    ignore: list[str] = []  # noqa: RUF012
    version: str | None = None  # Of the tool's schema and code.
    state: str | None = None  # Hash of the trial's state before the call; None when it is empty.
    changes: Any = None  # The call's patch to {"state": ..., "arguments": ...}.
    branch: list[list[int]] = []  # noqa: RUF012 (which thread or task of which fan-out called)
    raced: bool = False  # It overlapped a write in time.


Step = Message | ModelCall | ToolCall


class Transcript(Record, frozen=True):
    """All that a grader can see of a trial. It holds no clock, so equal trials share verdicts."""

    steps: list[Step] = []  # noqa: RUF012
    output: Any = None
    final_state: Any = None  # None where no state was captured.
    failure: Any = None  # Text: the agent's own exception, or its blown step limit.
