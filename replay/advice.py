"""The miss report: why a run's trials missed, and which declarations would get them further."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from msgspec import Struct

from evalledger.ledger.steps import Effect, ToolCall
from evalledger.ledger.values import encode
from evalledger.replay.effect_evidence import AboutEffects, named_as
from evalledger.replay.evidence import AboutIgnoring, Verdict
from evalledger.replay.library import Aged, indexed
from evalledger.replay.misses import Cause, Diagnosis, diagnose, fields_of
from evalledger.replay.recordings import Entry, Recordings
from evalledger.replay.rehearsal import Candidate, Missed, RulesOf, with_candidates
from evalledger.replay.switches import PREFIX

MAX_CANDIDATES = 25  # Of each kind. Each costs one more pass over the recordings.
_ORDER = ("advised", "unproven", "unsafe")
_HIDES = {
    "read": "A read does not count as a change: a trial that adds or drops one is served the same "
    "answers and final state. It also runs without --allow-live-writes, and in a check.",
    "local": "A local tool runs for real in every replay.",
}


class MissGroup(Struct, kw_only=True):
    tool: str | None
    cause: Cause
    fields: list[str]  # That differ from the nearest recording.
    example: str
    trials: int = 0
    tasks: list[str] = []


class Advice(Struct, frozen=True, kw_only=True):
    tool: str
    effect: Effect | None
    ignore: list[str]  # Besides what is ignored already.
    verdict: Verdict
    evidence: str
    recovers: int  # Trials that get past their miss with this declaration alone.
    equates: list[str]  # Examples of a recorded and a new value that would be taken as equal.
    hides: list[str]
    toml: str


class Case(Struct):
    """One task: as stored, its tapes, and its missed trials with their stored causes."""

    task_id: str
    task: bytes
    tapes: list[Aged]
    missed: list[tuple[Missed, str]]


class Adviser:
    """It goes through the `cases` three times, so as to hold only one at a time."""

    def __init__(
        self, cases: Callable[[], Iterable[Case]], rules: RulesOf, environment: str | None
    ) -> None:
        self._rules, self._environment = rules, environment
        self._groups: dict[tuple[object, ...], MissGroup] = {}
        self._wanted: dict[str, set[Candidate]] = defaultdict(set)  # By task.
        self._open: dict[str, set[int]] = defaultdict(set)  # Trials that the matcher stopped.
        self._votes: Counter[Candidate] = Counter()
        self._ignoring: dict[Candidate, AboutIgnoring] = {}
        self._ignored: dict[str, list[str]] = {}
        self._recovers: Counter[Candidate] = Counter()
        for case in cases():
            self._diagnose(case)
        ranked = sorted(self._votes, key=lambda c: (-self._votes[c], str(c)))
        kinds = [[c for c in ranked if c.effect == effect] for effect in (None, "read", "local")]
        self._tried = [candidate for kind in kinds for candidate in kind[:MAX_CANDIDATES]]
        self.untried = len(ranked) - len(self._tried)
        self._effects = AboutEffects(c.tool for c in self._tried if c.effect)
        for case in cases() if self._tried else ():
            self._weigh(case)
        self.groups = sorted(self._groups.values(), key=lambda group: -group.trials)
        self.advice = sorted(self._advice(), key=lambda a: (_ORDER.index(a.verdict), -a.recovers))
        advised = [
            Candidate(a.tool, a.effect, tuple(a.ignore))
            for a in self.advice
            if a.verdict == "advised"
        ]
        self.toml = self._toml(advised)
        self.recovers = sum(self._count(case, advised) for case in cases()) if advised else 0

    def _indexed(self, case: Case, candidates: Iterable[Candidate] = ()) -> Recordings:
        rules = with_candidates(self._rules, candidates)
        return indexed(case.tapes, rules, self._environment, case.task)

    def _diagnose(self, case: Case) -> None:
        recordings = self._indexed(case) if case.missed else None
        for trial, cause in case.missed:
            assert recordings
            found, stop = Diagnosis("other", cause), trial.call and trial.stop(recordings)
            if stop and trial.call and trial.call.effect and stop[1].call is trial.call:
                cursor, mine = stop
                found = diagnose(cursor, mine.key, mine.matched, mine.call.state)
                self._open[case.task_id].add(trial.index)
                candidates = set(self._candidates(case, trial, mine, found, recordings))
                self._votes.update(candidates)
                self._wanted[case.task_id] |= candidates
            tool, fields = trial.call.name if trial.call else None, sorted(fields_of(found.changes))
            new = MissGroup(tool=tool, cause=found.cause, fields=fields, example=cause)
            group = self._groups.setdefault((tool, found.cause, *fields), new)
            group.trials += 1
            if group.tasks[-1:] != [case.task_id]:
                group.tasks.append(case.task_id)

    def _candidates(
        self, case: Case, trial: Missed, mine: Entry, found: Diagnosis, recordings: Recordings
    ) -> Iterator[Candidate]:
        fields = sorted(fields_of(found.changes))
        if fields and not any(not name or name.startswith(PREFIX) for name in fields):
            candidate = Candidate(mine.key.tool, None, tuple(fields))
            given = case.task + encode([call.result for call in trial.calls])
            about = self._ignoring.setdefault(candidate, AboutIgnoring(fields))
            about.note_miss(recordings, found.near[0], mine, found.changes, given)
            self._ignored[candidate.tool] = mine.call.ignore
            yield candidate
        writes: list[ToolCall] = [mine.call] if found.cause != "no recording" else []
        if found.near:
            ends = {entry.tape: entry.position for entry in found.near[:MAX_CANDIDATES]}
            before = (entry.call for t, end in ends.items() for entry in recordings.tapes[t][:end])
            writes += chain(trial.calls, before)
        for call in {call.name: call for call in writes}.values():
            if self._rules(call).effect == "write":
                yield Candidate(call.name, "read")
                if call.protocol is None and named_as(call.name) != "write":
                    yield Candidate(call.name, "local")

    def _count(self, case: Case, candidates: list[Candidate]) -> int:
        if not (indexes := self._open.get(case.task_id)):
            return 0
        recordings = self._indexed(case, candidates)
        return sum(t.index in indexes and not t.stop(recordings) for t, _ in case.missed)

    def _weigh(self, case: Case) -> None:
        recordings, by_tool = self._indexed(case), defaultdict(list)
        self._effects.note(recordings)
        for entry in chain.from_iterable(recordings.tapes):
            by_tool[entry.key.tool].append(entry)
        for candidate in self._tried:
            if candidate.ignore:
                self._ignoring[candidate].note_calls(recordings, by_tool[candidate.tool])
            if candidate in self._wanted[case.task_id]:
                self._recovers[candidate] += self._count(case, [candidate])

    def _advice(self) -> Iterator[Advice]:
        for candidate in self._tried:
            (tool, effect, ignore), recovers = candidate, self._recovers[candidate]
            if effect is None:
                about = self._ignoring[candidate]
                (verdict, evidence), equates, hides = about.verdict(), about.equated, [*about.hides]
            else:
                verdict, evidence = self._effects.verdict(tool, effect)
                equates, hides = [], [_HIDES[effect]]
                as_read = Candidate(tool, "read")
                if effect == "local" and self._effects.verdict(tool, "read")[0] == "advised":
                    continue
                least = self._recovers[as_read] if effect == "local" else 0
                if verdict != "advised" and recovers <= least:
                    continue
            yield Advice(
                tool=tool,
                effect=effect,
                ignore=list(ignore),
                verdict=verdict,
                evidence=evidence,
                recovers=recovers,
                equates=equates,
                hides=hides,
                toml=self._toml([candidate]),
            )

    def _toml(self, candidates: list[Candidate]) -> str:
        """The file overrides a decorator, so `ignore` repeats what is ignored already."""
        tables: dict[str, dict[str, object]] = defaultdict(dict)
        ignored = {tool: dict.fromkeys(fields) for tool, fields in self._ignored.items()}
        for tool, effect, ignore in candidates:
            if effect:
                tables[tool]["effect"] = effect
            else:
                ignored[tool] |= dict.fromkeys(ignore)
                tables[tool]["ignore"] = list(ignored[tool])
        return "\n".join(
            f"[tools.{tool if tool.isascii() and tool.isidentifier() else _quoted(tool)}]\n"
            + "".join(f"{key} = {_quoted(value)}\n" for key, value in settings.items())
            for tool, settings in tables.items()
        )


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
