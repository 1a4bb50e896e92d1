"""The limits under which a command asks judges."""

from evalledger.api.agents import network_of
from evalledger.api.settings import Project, or_default
from evalledger.graders.court import Court
from evalledger.harness.plan import LIMITS, Plan
from evalledger.ledger.errors import InputError
from evalledger.ledger.store import Ledger


def court_of(
    store: Ledger, project: Project, concurrency: int | None = None, max_cost: float | None = None
) -> Court:
    at_once, (low, high) = (
        or_default(concurrency, project.settings.run.concurrency),
        LIMITS["concurrency"],
    )
    if not (isinstance(at_once, int) and low <= at_once <= high):
        raise InputError(f"concurrency is {at_once!r}. Give a whole number from {low} to {high}.")
    network = network_of(project, None, max_cost)
    return Court(store, network.prices, network.retries, at_once, network.budget)


def court_for(store: Ledger, plan: Plan) -> Court:
    """Judges spend from the same budget as the run."""
    network = plan.network
    return Court(store, network.prices, network.retries, plan.concurrency, network.budget)
