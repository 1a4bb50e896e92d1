"""Fresh ids and times: which live value stands where the recorded one did.

A trial that goes live keeps seeing its recorded ids. They are exchanged for the live ones on the
way to a tool, and back on the way from it, so the trial and its recording describe one world.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from evalledger.ledger.diffs import Path, differences, spell
from evalledger.ledger.values import TAG
from evalledger.replay.id_exchange import Exchange, Table, Unclear, field_of
from evalledger.replay.id_pairs import Distinctive, Pair, Short, pairs
from evalledger.replay.id_words import Mention, Nouns, names_an_id, nouns, subjects
from evalledger.replay.spelling import parse

_LOCATION = ("headers", "location")


def opened(data: Any) -> Any:
    """Packed data as plain fields, with JSON that stands in text as the data that it spells."""
    if isinstance(data, dict):
        if TAG in data:
            return opened(data.get("value"))
        return {key: opened(item) for key, item in data.items()}
    if isinstance(data, list):
        return [opened(item) for item in data]
    inner = parse(data) if isinstance(data, str) else None
    return data if inner is None else opened(inner)


def is_volatile(path: Path, volatile: list[str]) -> bool:
    """A name matches a field at any depth, with all that lies under it."""
    dotted = "".join(f".{key}" for key in ("result", *path) if isinstance(key, str)) + "."
    is_header = path[:1] == ("headers",)
    return any(f".{name.lower() if is_header else name}." in dotted for name in volatile)


def result_name(result: Any, volatile: list[str]) -> str:
    """What to take a bare number for. Alone it is more likely a count than an id."""
    return "id" if "result" in volatile or isinstance(result, list | tuple) else ""


def _shared(old: Any, new: Any) -> Any:
    """The parts that two answers have in common."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _shared(item, new[key]) for key, item in old.items() if key in new}
    if isinstance(old, list) and isinstance(new, list):
        return [_shared(*items) for items in zip(old, new, strict=False)]
    return old if old == new else None


def _names(mention: Mention) -> Nouns:
    return mention.nouns if mention.kind == "prose" else mention.nouns | {mention.name.lower()}


def _unclear(number: str, mention: Mention, where: str) -> Unclear:
    return Unclear(
        f"{mention.field or mention.name}={number} in {where} may or may not be a fresh id that an "
        f"earlier write returned. If it is, add {spell(mention.name)} to its volatile=[...]."
    )


class Ids:
    def __init__(self) -> None:
        self._live, self._recorded = Table(), Table()  # By recorded value; by live value.
        self._also: dict[Nouns, set[str]] = defaultdict(set)  # A short id's further names.
        self._others: dict[str, set[str]] = defaultdict(set)  # Names of a number that is no id.
        self._shown: set[str] = set()  # Short ids that the trial was given for live ones.
        self._let_through: dict[str, Mention] = {}  # Live ids that it may have seen as they are.

    def __bool__(self) -> bool:
        table = self._recorded
        return bool(table.short or table.distinctive or table.values)

    def _subject(self, tool: str) -> str:
        choices = subjects(tool)
        known = (one for one in choices if any(nouns(one) & kind for kind in self._live.short))
        return next(known, choices[0])

    def note_steady(self, data: Any, tool: str = "", is_checked: bool = False) -> None:
        """Data of the recorded world, such as the task's. Unless it `is_checked` to be the same in
        the live one, it says nothing of the ids that are known by now."""

        def note(number: str, mention: Mention) -> str:
            if is_checked or not self._live.is_an_id(number):
                self._others[number] |= _names(mention)
            return number

        Exchange(Table(), self._subject(tool), note).of(data)

    def pair_credentials(self, recorded: str, live: str, stand_in: str) -> None:
        """`recorded` is a stand-in too."""
        self._live.distinctive.setdefault(recorded, live)
        self._recorded.distinctive.setdefault(live, recorded)
        self._recorded.distinctive.setdefault(stand_in, recorded)

    def _is_known(self, pair: Pair) -> bool:
        groups = self._live.distinctive, *self._live.short.values()
        return any(group.get(pair.old) == pair.new for group in groups)

    def learn(self, tool: str, volatile: list[str], recorded: Any, live: Any) -> None:
        """Pair the volatile values of two answers, both scrubbed."""
        old, new = opened(recorded), opened(live)
        changed = list(differences(old, new))
        found = [
            (path, pair)
            for path, before, after in changed
            if is_volatile(path, volatile)
            for pair in pairs(before, after, path)
        ]
        fresh = {key for path, pair in found if not self._is_known(pair) for key in path}
        declared = {name.rpartition(".")[2] for name in volatile} - fresh
        ids = {pair[:2] for _, pair in found}
        for path, before, after in changed:
            if path == _LOCATION and not is_volatile(path, volatile):
                holds_it = not ids and any(map(names_an_id, declared))
                held = pairs(before, after, path)
                found += [(path, pair) for pair in held if holds_it or pair[:2] in ids]
        written = nouns(subjects(tool)[0]) or frozenset({subjects(tool)[0].lower()})
        also = {name.lower() for name in declared - {"id"}} | nouns(*declared)
        is_alone = len({pair[:2] for _, pair in found if isinstance(pair, Short)}) == 1
        for path, pair in found:
            place = tuple(key for key in path if isinstance(key, str))
            self._add(pair, field_of(place), written)
            if isinstance(pair, Short):
                is_named = place and nouns(place[-1]) & pair.nouns
                self._also[pair.nouns or written] |= (
                    also | written if is_alone and not is_named else also
                )
        self.note_steady(_shared(old, new), tool, is_checked=True)

    def _add(self, pair: Pair, field: str, written: Nouns) -> None:
        ways = (self._live, pair.old, pair.new), (self._recorded, pair.new, pair.old)
        for table, ours, theirs in ways:
            if isinstance(pair, Short):
                table.short[pair.nouns or written].setdefault(ours, theirs)
            elif isinstance(pair, Distinctive):
                table.distinctive.setdefault(ours, theirs)
            else:
                table.values[ours].setdefault(field, theirs)

    def _meant(self, meanings: dict[Nouns, str], number: str, mention: Mention) -> str | None:
        """None where the words neither agree with one id nor show it to be something else."""
        names = _names(mention)
        meant = {new for kind, new in meanings.items() if kind & (mention.nouns or names)}
        if not meant and not names.isdisjoint(self._others.get(number, ())):
            return number
        names |= {mention.field.lower()}
        meant = meant or {new for kind, new in meanings.items() if self._also[kind] & names}
        if not meant and mention.kind == "prose":
            return number
        return meant.pop() if len(meant) == 1 else None

    def _outward(self, tool: str, number: str, mention: Mention) -> str:
        is_held = self._live.is_an_id(number) or number in self._shown
        meant = self._meant(self._live.meanings(number), number, mention)
        if meant is None and is_held:
            raise _unclear(number, mention, tool)
        if meant is None:
            self._others[number] |= _names(mention)
        elif meant != number and not is_held and number in self._let_through:
            raise _unclear(number, self._let_through[number], "an answer")
        return meant or number

    def _inward(self, where: str, number: str, mention: Mention) -> str:
        if not (meanings := self._recorded.meanings(number)):
            return number
        meant = self._meant(meanings, number, mention)
        if meant is None and mention.kind == "id":
            raise _unclear(number, mention, where)
        if meant is None:
            self._let_through[number] = mention
        elif meant != number:
            self._shown.add(meant)
        return meant or number

    def _in_snapshot(self, number: str, mention: Mention) -> str:
        """A record of no stated kind is the new one, if the world began with no such id."""
        if mention.kind == "id" and not mention.nouns and self._recorded.is_an_id(number):
            meant = {*self._recorded.meanings(number).values()}
            if len(meant) == 1 and _names(mention).isdisjoint(self._others.get(number, ())):
                return meant.pop()
            raise Unclear(
                f"{mention.name}={number} in the snapshot may or may not be a fresh id. Have the "
                'snapshot name its records, as in {"tickets": [...]}.'
            )
        return self._inward("the snapshot", number, mention)

    def _exchanged(self, table: Table, way: Callable[..., str], tool: str, data: Any) -> Any:
        return Exchange(table, self._subject(tool), partial(way, tool)).of(data)

    def to_live(self, tool: str, data: Any) -> Any:
        return self._exchanged(self._live, self._outward, tool, data)

    def to_recorded(self, tool: str, data: Any) -> Any:
        return self._exchanged(self._recorded, self._inward, tool, data)

    def snapshot_as_recorded(self, world: Any) -> Any:
        """A value with an unclear id in it is unknown."""
        if not self:
            self.note_steady(world)
            return world
        return Exchange(self._recorded, "", self._in_snapshot, masks=True).of(world)
