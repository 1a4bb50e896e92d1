"""One tool call, whatever kind of tool it goes to and whatever answers it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from msgspec import Raw
from msgspec.structs import replace

from evalledger.identity.reads import current_watcher
from evalledger.ledger.steps import Answered, Catalog, Effect, Protocol, ToolCall
from evalledger.replay.chores import Chores
from evalledger.replay.context import Inside, Strand, current_strand
from evalledger.replay.contexts import Context
from evalledger.replay.outlines import Outline
from evalledger.replay.revive import capture
from evalledger.replay.toolbox import Rules
from evalledger.replay.tools import Tool


@dataclass(slots=True)
class Remote:
    """An HTTP route or an MCP tool. It is called with one dict of arguments, and `function` may be
    called again later, with other ids in them."""

    protocol: Protocol
    name: str
    effect: Effect
    version: str | None
    function: Callable[[dict[str, Any]], Any]
    contexts: ClassVar[dict[str, str]] = {}

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        arguments: dict[str, Any] = args[0]
        return arguments

    def invoke(self, arguments: dict[str, Any]) -> Any:
        return self.function(arguments)


Callee = Tool | Remote


class Call(Inside):
    """The session enters it, runs the function if `runs`, and returns `result`."""

    source: "Source"
    runs = True
    result: Any = None
    error: Exception | None = None  # The recorded one, to be raised.
    switches: Any = None
    contexts: dict[str, Context] = {}  # A framework's. Their views stand among the arguments.
    outgoing: dict[str, Any] | None = None  # The arguments with live ids, if there are any.
    preparation: Chores[None] | None = None
    world: Any = None  # The environment's snapshot from just before it.
    outline: Outline | None = None  # Of its arguments and the trial's state, from just before it.
    has_mutables = True  # Among its arguments.
    overlapped = raced = False  # With any call; with one where either was a write.

    def __init__(
        self,
        callee: Callee,
        rules: Rules,
        strand: Strand,
        arguments: dict[str, Any],
        bound: dict[str, Any],
    ) -> None:
        self.callee, self.name, self.rules, self.strand = callee, callee.name, rules, strand
        self.arguments, self.bound = arguments, bound  # Without and with the trial and its state.
        if callee.contexts:
            self.contexts = {n: Context(bound[n], part) for n, part in callee.contexts.items()}
            self.arguments = dict(arguments)
            self.view_contexts()
        self.asked = strand.session.owned.dumps(self.arguments)

    @property
    def objects(self) -> dict[str, Any]:
        """The arguments that are the agent's own objects, which a Python function may change."""
        if not self.has_mutables or isinstance(self.callee, Remote):
            return {}
        return {name: v for name, v in self.arguments.items() if name not in self.contexts}

    def view_contexts(self) -> None:
        self.arguments |= {name: context.view() for name, context in self.contexts.items()}

    def invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.outgoing is None:
            return self.callee.function(*args, **kwargs)
        return self.callee.invoke(self.outgoing)

    def __enter__(self) -> "Call":
        if self.runs and self.rules.effect != "local":  # What it reads and calls is the world's.
            inside = Strand(self.strand.session, [], self)
            self._tokens = current_strand.set(inside), current_watcher.set(None)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self.runs:
            if self.rules.effect != "local":
                current_strand.reset(self._tokens[0])
                current_watcher.reset(self._tokens[1])
            self.strand.session.ended(self, error)

    def step(
        self,
        result: bytes,
        error: BaseException | None,
        source: Answered = "live",
        state: str | None = None,
        changes: Raw | None = None,
        shared: Any = None,
    ) -> ToolCall:
        rules, callee = self.rules, self.callee
        step = ToolCall(  # By position, which is twice as fast.
            self.name,
            Raw(self.asked),
            Raw(result),
            None,
            source,
            rules.effect,
            rules.ignore,
            rules.version,
            state,
            changes,
            self.switches,
            shared,
            self.strand.branch,
            self.raced,
        )
        if isinstance(callee, Remote):
            own_effect = None if callee.effect == rules.effect else callee.effect
            step = replace(step, protocol=callee.protocol, own_effect=own_effect)
        if isinstance(error, Exception):
            return replace(step, error=capture(error))
        # One that was cancelled may or may not have taken effect.
        return step if error is None else replace(step, source="unanswered")


class Source:
    """Where a trial's answers come from."""

    is_live = True
    went_live = False
    recordable = True

    def begin(self, call: Call) -> bool:
        """Answer the call, or get ready to run it. False where the trial must first go live."""
        raise NotImplementedError

    def end(self, call: Call, error: BaseException | None) -> ToolCall:
        """The step for a call that ran."""
        raise NotImplementedError

    def go_live(self, blocking: bool) -> Chores[None]:
        """`blocking` is for a caller that holds up its thread meanwhile."""
        raise NotImplementedError

    def catalog(
        self, server: str, version: str | None, fetch: Callable[[], Any]
    ) -> Chores[Catalog]:
        """What an MCP server says of itself. `fetch` asks the real one."""
        raise NotImplementedError

    def final_state(self, own: bytes) -> tuple[Raw | None, bool]:
        """Given the trial's own state."""
        raise NotImplementedError
