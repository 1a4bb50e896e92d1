"""The recorded call that is most like one that missed, found without comparing them all."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any
from weakref import WeakKeyDictionary

from evalledger.ledger.diffs import Path, differences
from evalledger.ledger.values import unpack
from evalledger.replay.keys import CallKey
from evalledger.replay.recordings import Entry, Recordings

Change = tuple[Path, Any, Any]
_COMPARED = 200


def _leaves(data: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from _leaves(item, (*path, key))
    else:
        yield path, data


class Neighbours:
    """The recorded calls of one version of one tool."""

    def __init__(self) -> None:
        self.by_key: dict[CallKey, list[Entry]] = defaultdict(list)
        self.by_history: dict[str, dict[CallKey, Entry]] = defaultdict(dict)

    @cached_property
    def _by_leaf(self) -> dict[tuple[Path, Any], list[CallKey]]:
        found = defaultdict(list)
        for key, entries in self.by_key.items():
            for leaf in _leaves(entries[0].matched):
                found[leaf].append(key)
        return found

    def _likely(self, matched: Any, history: str) -> Iterator[CallKey]:
        """Of many calls, those that share this one's rarest values or its history."""
        if len(self.by_key) > _COMPARED:
            sharing = sorted((self._by_leaf.get(leaf, []) for leaf in _leaves(matched)), key=len)
            yield from islice(chain.from_iterable(sharing), _COMPARED)
            yield from islice(self.by_history.get(history, ()), _COMPARED)
        yield from islice(self.by_key, _COMPARED)

    def nearest(self, matched: Any, history: str) -> tuple[Entry, list[Change]]:
        here, own = self.by_history.get(history, {}), unpack(matched)
        keys = dict.fromkeys(self._likely(matched, history))
        entries = (here.get(key) or self.by_key[key][0] for key in keys)
        apart = ((entry, list(differences(unpack(entry.matched), own))) for entry in entries)
        return min(apart, key=lambda pair: (len(pair[1]), pair[0].history != history))


ByTool = dict[str, dict[str | None, Neighbours]]
_made: WeakKeyDictionary[Recordings, ByTool] = WeakKeyDictionary()


def neighbours_of(recordings: Recordings) -> ByTool:
    """By tool and version. Made at the first miss, when the recordings are complete."""
    if recordings not in _made:
        found: ByTool = defaultdict(lambda: defaultdict(Neighbours))
        for entry in chain.from_iterable(recordings.tapes):
            neighbours = found[entry.key.tool][entry.key.version]
            neighbours.by_key[entry.key].append(entry)
            neighbours.by_history[entry.history].setdefault(entry.key, entry)
        _made[recordings] = found
    return _made[recordings]
