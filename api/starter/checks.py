"""What counts as success. Edit a grader, then run `evalledger rescore --all`."""

from evalledger import Trajectory, Verdict, grader, only_after, state_matches

right_outcome = state_matches(partial=True)
looks_before_refunding = only_after("refund", "get_order")

MAX_WORDS = 20


@grader
def is_brief(t: Trajectory) -> Verdict:
    """`t` also has `task.input`, `task.expected`, `tool_calls` and `final_state`."""
    words = len(t.output.split())
    return Verdict(passed=words <= MAX_WORDS, reason=f"{words} words; {MAX_WORDS} allowed")
