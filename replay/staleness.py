"""Where a live trial's answers are no longer those that replay would serve."""

from typing import Any, NamedTuple

from evalledger.ledger.secrets import TrialSecrets
from evalledger.ledger.steps import Transcript
from evalledger.ledger.values import Record, decode, encode
from evalledger.replay.answers import Comparer, answer_of
from evalledger.replay.cursor import Cursor
from evalledger.replay.foreign import Foreign, Leaked, as_own, foreign_values
from evalledger.replay.id_exchange import Unclear
from evalledger.replay.keys import call_key
from evalledger.replay.misses import spell_call
from evalledger.replay.recordings import Entry, Recordings


class ChangedAnswer(Record, frozen=True):
    call: str
    changes: list[str]


class Compared(NamedTuple):
    calls: int
    changed: list[ChangedAnswer]


def foreign_to(
    mine: Entry, theirs: Entry, own_ignored: dict[str | None, dict[str, Any]]
) -> list[Foreign]:
    """`own_ignored` is by the history that each of this trial's writes led to."""
    return [
        value
        for entry in (*theirs.carried, theirs)
        for value in foreign_values(
            entry.key.tool, entry.ignored, own_ignored.get(entry.after, mine.ignored)
        )
    ]


def compare_answers(
    recordings: Recordings, live: Transcript, index: int, secrets: TrialSecrets
) -> Compared:
    """`live` is scrubbed and packed. Comparing ends at the first write that is new or changed,
    since the recordings say nothing of the world after it."""
    cursor, comparer = Cursor(recordings, index), Comparer(secrets)
    calls, changed, own_ignored = 0, [], dict[str | None, dict[str, Any]]()

    def differences(mine: Entry, theirs: Entry) -> list[str]:
        foreign = foreign_to(mine, theirs, own_ignored)
        expected, rules = as_own(answer_of(theirs.call), foreign), recordings.rules(mine.call)
        return comparer.changes(mine.key.tool, rules, expected, answer_of(mine.call))

    for mine in recordings.entries(live)[0]:
        try:
            key = mine.key
            if comparer.ids:
                matched = comparer.ids.to_recorded(key.tool, decode(key.arguments))
                scrubbed = decode(secrets.scrub(encode(matched)))
                key = call_key(key.tool, key.version, scrubbed, None)
            served = cursor.serve(key, mine.call.state, mine.call.branch)
            if served is None or mine.call.raced:
                if mine.after is None:
                    continue
                break
            theirs = served[0]
            if theirs.after is not None:
                own_ignored[theirs.after] = mine.ignored
            calls += 1
            # A read that is asked again and again goes through its answers at its own pace.
            repeats = recordings.at[theirs.place][theirs.tape]
            found = differences(mine, theirs)
            if found and all(differences(mine, e) for e in repeats if e is not theirs):
                changed.append(ChangedAnswer(spell_call(key.tool, theirs.matched), found[:10]))
                if mine.after is not None:
                    break
        except Leaked:  # Replay would not have served it.
            if mine.after is not None:
                break
        except Unclear:
            break
    return Compared(calls, changed)
