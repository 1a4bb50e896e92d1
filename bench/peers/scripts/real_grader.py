"""The later grader, apart from the agent so that a rescore does not load the conversations."""

import tau


def careful(t):
    return tau.rescore(
        [(c.arguments["name"], c.arguments["arguments"], c.result) for c in t.tool_calls]
    )
