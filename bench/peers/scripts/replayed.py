"""Agents that only make calls, and return the seconds that those took."""

import time
from itertools import count

import workload as w

from evalledger import agent, tool

clock = count()


@tool(effect="read", outside=["clock"])
def lookup(order):
    # Every other answer is fresh, so that no two recordings are the same.
    return {"order": order, "status": "shipped", "at": order % 2 and next(clock)}


@agent(max_steps=10**7)
def looking(trial):
    began = time.perf_counter()
    for order in range(trial.input["calls"]):
        assert lookup(order)["order"] == order
    return time.perf_counter() - began


@agent(max_steps=10**7)
def posting(trial):
    import requests

    with requests.Session() as session:
        session.trust_env = False
        began = time.perf_counter()
        for n in range(trial.input["calls"]):
            asked = w.tool_args(n // 40, n // 8 % 5, n % 8)
            reply = session.post(f"http://{trial.input['address']}/lookup/{n}", json=asked).json()
            assert reply["order_id"] == asked["order_id"]
        return time.perf_counter() - began


def finished(t):
    return t.output > 0
