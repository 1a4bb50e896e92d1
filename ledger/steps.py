"""What happened in one trial: an ordered run of step events, stored together in one blob."""

from typing import Any, Literal

from evalledger.ledger.values import Record

Effect = Literal["write", "read", "local"]
Protocol = Literal["http", "mcp"]
Outcome = Literal["completed", "errored", "unreplayable"]
# "rejected": no such tool, or arguments that it does not take. "unanswered": no known result.
Answered = Literal["live", "replayed", "missed", "rejected", "unanswered"]
# Which thread or task of a trial made a call: [fan-out, child] at each level below the trial.
Branch = list[list[int]]


def are_parallel(a: Branch, b: Branch) -> bool:
    """Whether two calls are on different branches of one fan-out, so that neither is first."""
    return next((x[0] == y[0] for x, y in zip(a, b, strict=False) if x != y), False)


class Declaration(Record, frozen=True, forbid_unknown_fields=True):
    """What evalledger.toml says of a tool. It overrides the decorator."""

    effect: Effect | None = None
    ignore: list[str] | None = None
    volatile: list[str] | None = None
    files: list[str] | None = None  # The source of a service: its recordings go stale with it.


class Message(Record, frozen=True, tag="message.v1"):
    role: str
    content: Any


class ModelCall(Record, frozen=True, tag="model_called.v1"):
    """None means unknown, never zero."""

    model: str | None = None  # As asked for.
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cached_tokens: int | None = None  # Of the input.
    reasoning_tokens: int | None = None  # Of the output.
    prices: Any = None  # Dollars a million tokens.
    snapshot: str | None = None  # The model that answered.
    latency_ms: float | None = None
    text: Any = None
    tool_calls: Any = None
    error: Any = None
    by: Literal["agent", "user", "tool"] = "agent"


class StoredReply(Record, frozen=True):
    """A model's response as it came, to be given to the same trial when it is continued."""

    request: str  # Hash of the body.
    call: ModelCall
    branch: Branch
    status: int
    content_type: str
    body: Any  # None where it could not be stored.


class ToolError(Record, frozen=True):
    type: str
    message: Any
    classes: list[str] = []
    args: Any = None
    attributes: Any = None
    cause: "ToolError | None" = None


class ToolCall(Record, frozen=True, tag="tool_called.v1"):
    """`arguments` maps names to values; it is text only where an import could not parse it."""

    name: str
    arguments: Any
    result: Any = None
    error: ToolError | None = None
    source: Answered = "live"
    effect: Effect | None = None  # None in an import.
    ignore: list[str] = []
    version: str | None = None  # Of the tool's schema and code.
    state: str | None = None  # Hash of what the trial owned before the call; None for nothing.
    changes: Any = None  # The call's patch to "state", "arguments" and "files", and its "moves".
    switches: Any = None  # Globals that the tool reads, as the agent had set them.
    shared: Any = None  # Where the result holds an object of the state or the arguments.
    branch: Branch = []
    raced: bool = False  # It overlapped a write in time.
    protocol: Protocol | None = None  # None for a Python function.
    own_effect: Effect | None = None  # Where a declaration overrode the protocol's.
    world_before: Any = None  # For a write: the patch from the last snapshot to the one before it.
    planted: Any = None  # The result as the agent got it, with the task's `inject` in it.


class Catalog(Record, frozen=True):
    """What an MCP server said of itself, so that a replay need not start it."""

    version: str | None
    content: Any


Step = Message | ModelCall | ToolCall


class Transcript(Record, frozen=True):
    """All that a grader can see of a trial. Equal trials share verdicts."""

    steps: list[Step] = []
    output: Any = None
    final_state: Any = None  # None where no state was captured.
    failure: Any = None  # Text: the agent's own exception, or its blown step limit.
    environment: str | None = None  # Its version.
    is_snapshot: bool = False  # The final state is the environment's, not `trial.state`.
    catalogs: dict[str, Catalog] = {}
    replies: list[StoredReply] = []  # Kept only for an unreplayable trial.
