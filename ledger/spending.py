"""The tokens and cost of a trial, over all its attempts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from evalledger.ledger.events import AttemptErrored, TrialEnded
from evalledger.ledger.steps import ModelCall


class Spent(NamedTuple):
    """A total with an unknown term is unknown. So is one of no calls: they may have gone unseen."""

    model_calls: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None

    def plus(self, calls: Sequence[ModelCall]) -> "Spent":
        if not calls:
            return self
        terms = [self, *calls] if self.model_calls else calls

        def total(name: str) -> Any:
            values = [getattr(term, name) for term in terms]
            return None if None in values else sum(values)

        return Spent(self.model_calls + len(calls), *map(total, self._fields[1:]))


NOTHING = Spent()


def spent_by(event: AttemptErrored | TrialEnded) -> Spent:
    return Spent(event.model_calls, event.input_tokens, event.output_tokens, event.cost_usd)
