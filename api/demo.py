"""`demo`: the three jobs on the starter project. Every figure comes from the real commands."""

import os
from contextlib import ExitStack, chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from evalledger.analysis.explain import Explanation
from evalledger.analysis.report import Report
from evalledger.api.explaining import explain
from evalledger.api.gate_results import GateResult
from evalledger.api.gating import gate
from evalledger.api.projects import init
from evalledger.api.rescoring import Rescored, rescore
from evalledger.api.running import run
from evalledger.api.settings import Location

AGENT_EDIT = ("support.py", "RETURN_DAYS = 60", "RETURN_DAYS = 45")
GRADER_EDIT = ("checks.py", "MAX_WORDS = 20", "MAX_WORDS = 12")


class Demo(msgspec.Struct, frozen=True, kw_only=True):
    folder: str | None  # None where it was not kept.
    recording: Report
    baseline: Report
    agent_edit: tuple[str, str, str]
    candidate: Report
    gate: GateResult
    grader_edit: tuple[str, str, str]
    rescore: Rescored
    explanation: Explanation


def _edit(file: str, old: str, new: str) -> None:
    Path(file).write_text(Path(file).read_text("utf-8").replace(old, new), "utf-8")


def demo(folder: str | os.PathLike[str] | None = None, *, ledger: Location = None) -> Demo:
    """Works in a temporary folder, or in `folder` to keep the project and its ledger."""
    if ledger is not None and "://" not in os.fspath(ledger):
        ledger = Path(ledger).resolve()
    ledger = ledger or ".evalledger"  # Never the user's own, from $EVALLEDGER_URL.
    with ExitStack() as stack:
        place = folder or stack.enter_context(TemporaryDirectory(prefix="evalledger-demo-"))
        init(place)
        stack.enter_context(chdir(place))
        recording = run(tools="record", name="recording", ledger=ledger)
        baseline = run(name="main", ledger=ledger)
        _edit(*AGENT_EDIT)
        candidate = run(name="candidate", ledger=ledger)
        decision = gate("main", "candidate", ledger=ledger)
        _edit(*GRADER_EDIT)
        rescored = rescore(all=True, ledger=ledger)
        explanation = explain("main", "candidate", grader_b=rescored.grader, ledger=ledger)
    return Demo(
        folder=os.fspath(folder) if folder else None,
        recording=recording,
        baseline=baseline,
        agent_edit=AGENT_EDIT,
        candidate=candidate,
        gate=decision,
        grader_edit=GRADER_EDIT,
        rescore=rescored,
        explanation=explanation,
    )
