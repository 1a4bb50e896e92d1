"""A missed trial's stored calls, put to the matcher again under other declarations."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from evalledger.ledger.steps import Declaration, Effect, ToolCall, Transcript
from evalledger.ledger.values import canonical
from evalledger.replay.answers import answer_of
from evalledger.replay.cursor import Cursor
from evalledger.replay.declarations import NOTHING, Declarations, is_route
from evalledger.replay.foreign import Leaked, as_own
from evalledger.replay.recordings import Entry, Recordings
from evalledger.replay.staleness import foreign_to
from evalledger.replay.toolbox import Rules

RulesOf = Callable[[ToolCall], Rules]


class Candidate(NamedTuple):
    """A declaration to add to those that a run had."""

    tool: str
    effect: Effect | None = None
    ignore: tuple[str, ...] = ()


def with_candidates(rules_of: RulesOf, candidates: Iterable[Candidate]) -> RulesOf:
    added: dict[str, Declaration] = {}
    for tool, effect, ignore in candidates:
        before = added.get(tool, NOTHING)
        fields = [*(before.ignore or ()), *ignore]
        added[tool] = Declaration(effect or before.effect, fields or None)
    routes = Declarations({name: d for name, d in added.items() if is_route(name)}, Path())

    def amended(call: ToolCall) -> Rules:
        rules, declared = rules_of(call), added.get(call.name, NOTHING)
        if call.protocol == "http":  # A route may take in more than the calls that it is named for.
            declared = routes.of_route(call.name.partition(" ")[0], call.arguments["url"])
        if not (declared.effect or declared.ignore):
            return rules
        ignore = [*rules.ignore, *(declared.ignore or ())]
        return rules._replace(effect=declared.effect or rules.effect, ignore=ignore)

    return amended


class Missed:
    """An unreplayable trial, up to and with the call that missed."""

    def __init__(self, index: int, transcript: Transcript) -> None:
        calls = [step for step in transcript.steps if isinstance(step, ToolCall)]
        place = next((p for p, call in enumerate(calls) if call.source == "missed"), None)
        self.index, self.environment = index, transcript.environment
        self.calls = calls[:place]
        self.call = None if place is None else replace(calls[place], source="replayed")

    def stop(self, recordings: Recordings) -> tuple[Cursor, Entry] | None:
        """Where it stops, or None if it gets past its miss. A trial that would have been given
        another answer on the way might never have come to that call, so it stops there."""
        assert self.call
        cursor, own_ignored = Cursor(recordings, self.index), dict[str | None, dict[str, Any]]()
        for mine in recordings.entries(Transcript([*self.calls, self.call]))[0]:
            served = cursor.serve(mine.key, mine.call.state, mine.call.branch)
            if served is None:
                return cursor, mine
            theirs = served[0]
            if theirs.after is not None:
                own_ignored[theirs.after] = mine.ignored
            foreign = foreign_to(mine, theirs, own_ignored)
            try:
                answer = as_own(answer_of(theirs.call), foreign) if foreign else None
            except Leaked:
                return cursor, mine
            is_same = theirs.answer == mine.answer or (
                foreign and canonical(answer) == canonical(answer_of(mine.call))
            )
            if not is_same and mine.call is not self.call:
                return cursor, mine
        return None
