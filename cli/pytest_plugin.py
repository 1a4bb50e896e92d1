"""The `evalledger_gate` fixture, which makes the gate a test."""

from collections.abc import Callable
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("evalledger").addoption(
        "--evalledger-tier",
        choices=["smoke", "full", "live", "holdout"],
        help="The tier for evalledger_gate, where a test names none. Default: full.",
    )


@pytest.fixture
def evalledger_gate(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """`evalledger.ci`, which fails the test unless the decision is to ship."""

    def gate(tier: Any = None, **options: Any) -> Any:
        from evalledger.api.ci import ci
        from evalledger.cli.gate_text import decision
        from evalledger.cli.text import safe

        result = ci(tier or request.config.getoption("evalledger_tier") or "full", **options)
        request.node.user_properties += [("decision", result.decision), ("head", result.head)]
        if result.decision != "ship":
            pytest.fail(safe("\n".join(decision(result))), pytrace=False)
        return result

    return gate
