"""The support agent's tools. Replace their bodies with calls to your own services."""

from evalledger import current_trial, environment, tool


@environment(isolated=True)
def fresh_shop(trial):
    """Reset your services here, or writes will not run live. This shop is in `trial.state`."""
    yield


@tool(effect="read")
def get_order(order_id: str) -> dict:
    """Look up an order."""
    return dict(current_trial().state["orders"][order_id])


@tool(ignore=["note"])
def refund(order_id: str, amount: float, note: str) -> dict:
    """Pay an order back to the customer."""
    current_trial().state["orders"][order_id]["status"] = "refunded"
    return {"refunded": amount}


@tool(ignore=["note"])
def escalate(order_id: str, note: str) -> dict:
    """Hand an order to a person."""
    current_trial().state["orders"][order_id]["status"] = "escalated"
    return {"queued": True}
