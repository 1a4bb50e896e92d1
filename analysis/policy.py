"""What a candidate is held to."""

from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import asdict

from evalledger.ledger.values import Record

Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0, lt=1e12)]


class Policy(Record, frozen=True, forbid_unknown_fields=True, omit_defaults=False):
    """None means no limit. An increase is a fraction of the baseline's figure."""

    margin: Annotated[float, Meta(ge=0, lt=1)] = 0.02
    must_improve: bool = False
    max_cost_usd: Amount | None = None  # Of the mean trial.
    max_cost_increase: Amount | None = None
    max_latency_ms: Amount | None = None  # At the 95th percentile.
    max_latency_increase: Amount | None = None  # Of the median.
    min_critical_pass_hat_k: Share | None = None
    max_errored: Share | None = None
    max_unreplayable: Share | None = None

    @property
    def allowed_loss(self) -> float:
        return 0.0 if self.must_improve else self.margin


def _strictness(name: str, value: Any) -> float:
    if value is None:
        return float("-inf")
    return float(value if name.startswith(("min_", "must_")) else -value)


def loosened(old: Policy, new: Policy) -> list[str]:
    """Each setting that asks less than it did."""
    then = asdict(old)
    return [
        f"{name} went from {then[name]} to {'no limit' if value is None else value}"
        for name, value in asdict(new).items()
        if _strictness(name, value) < _strictness(name, then[name])
    ]


def strictest(policies: list[Policy]) -> Policy:
    def of(name: str) -> Any:
        return max((getattr(p, name) for p in policies), key=lambda v: _strictness(name, v))

    return Policy(**{name: of(name) for name in Policy.__struct_fields__})
