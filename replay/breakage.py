"""Errors that say nothing of the agent."""

from typing import NamedTuple

from evalledger.identity.loading import describe_error
from evalledger.ledger.errors import InputError
from evalledger.models.faults import fault_of_error


class InfrastructureError(Exception):
    """Raise this where a provider, a sandbox or a service broke. It says nothing about the agent:
    the trial is tried again, and then counted as errored."""


class Broken(NamedTuple):
    """A provider, a sandbox or an environment broke."""

    cause: str
    may_retry: bool = True
    wait_s: float | None = None
    abandons: bool = False  # The trial is left for a resume.


def _is_infrastructure(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_infrastructure, error.exceptions))
    return isinstance(error, InfrastructureError) or (
        error is not None and _is_infrastructure(error.__cause__)
    )


def breakage_behind(error: BaseException) -> Broken | InputError | None:
    """An InputError ends the run. None for an error of the agent's or the tool's own."""
    fault = fault_of_error(error)
    if fault and fault.kind == "fatal":
        return InputError(fault.message)
    if fault or _is_infrastructure(error):
        return Broken(describe_error(error), wait_s=fault and fault.wait_s)
    return None
