"""Results as text for a terminal."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from evalledger.analysis.flips import luck_in_words
from evalledger.analysis.wording import count, percent, points, some, span
from evalledger.cli import frontier_text
from evalledger.ledger.hashing import short

if TYPE_CHECKING:
    from evalledger.analysis.compare import Comparison
    from evalledger.analysis.explain import Explanation
    from evalledger.analysis.report import Outcomes, Report, Stale
    from evalledger.api.continuing import Continued
    from evalledger.api.demo import Demo
    from evalledger.api.flips import Flips
    from evalledger.api.importing import ImportResult
    from evalledger.api.projects import NewProject
    from evalledger.api.rescoring import Rescored
    from evalledger.ledger.integrity import Verification

Lines = Iterator[str]
_LISTED = 20
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """Transcripts hold hostile text: none of it may act on the terminal."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def brief(value: Any, limit: int = 120) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = " ".join(text.split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def table(rows: Iterable[Sequence[object]], indent: str = "  ") -> Lines:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield (indent + "  ".join(map(str.ljust, row, widths))).rstrip()


def known(value: Any, form: str = "{}") -> str:
    return "unknown" if value is None else form.format(value)


def version(name: str | None, full: str | None) -> str:
    return f"{name}@{short(full)}" if full else "none"


def _rate(side: "Outcomes", rate: float | None, digits: int = 1) -> tuple[str, str]:
    return percent(rate, digits).rjust(5 + digits), f"({side})"


def _split(r: "Report") -> str:
    if r.variance is None:
        return "split unknown: it takes several tasks, and -k 2 or more"
    if (share := r.variance.difficulty_share) is None:
        return "none: every trial has the same score"
    few = r.variance.repeated_tasks < r.graded_tasks
    basis = f" (from {count(r.variance.repeated_tasks, 'task')} with several trials)" if few else ""
    return f"{share:.0%} task difficulty, {1 - share:.0%} luck{basis}"


def report(r: "Report") -> Lines:
    state = "" if r.finished else f", UNFINISHED at {r.trials} of {r.planned} trials"
    tools = f"{r.tool_mode} tools" if r.tool_mode else "imported"
    yield f"Run {r.name} ({short(r.run)}): {count(r.tasks, 'task')}, {tools}{state}"
    error = "SE unknown"
    if r.se is not None and r.ci is not None:
        error = f"SE {r.se * 100:.1f}, 95% interval {percent(r.ci[0])} to {percent(r.ci[1])}"
    if r.graded_tasks < r.tasks:
        error += f", on {r.graded_tasks} of {r.tasks} tasks"
    rows = [("pass rate", f"{percent(r.pass_rate)}  ({error})"), ("trials", str(r))]
    if len(r.pass_at_k) > 1:
        shown = [k for k in r.pass_at_k if k <= 8 or k == len(r.pass_at_k)]
        for label, rates in (("pass@k", r.pass_at_k), ("pass^k", r.pass_hat_k)):
            rows.append((label, "  ".join(f"{k}: {rates[k]:.3f}" for k in shown)))
    if r.graded:
        rows.append(("variance", _split(r)))
    if r.mean_steps is not None:
        rows.append(
            (
                "steps",
                f"{r.mean_steps:.1f} a trial; {known(r.tool_calls, '{:,}')} tool calls in all",
            )
        )
    tokens = ""
    if r.input_tokens is not None or r.output_tokens is not None:
        tokens = (
            f" ({known(r.input_tokens, '{:,}')} tokens in, {known(r.output_tokens, '{:,}')} out)"
        )
    rows.append(("cost", known(r.cost_usd, "${:,.4f}") + tokens))
    if r.median_latency_ms is None or r.p95_latency_ms is None:
        rows.append(("latency", "unknown"))
    else:
        rows.append(
            ("latency", f"median {r.median_latency_ms:,.1f} ms, p95 {r.p95_latency_ms:,.1f} ms")
        )
    rows.append(("config", short(r.config_hash) if r.config_hash else "unknown"))
    if r.went_live:
        rows.insert(2, ("went live", f"{count(r.went_live, 'trial')}, at a miss"))
    if r.snapshots:
        rows.append(("models", ", ".join(name for found in r.snapshots.values() for name in found)))
    rows.append(("grader", version(r.grader, r.grader_version)))
    yield from table(rows)
    digits = 2 if r.grader == "imported" else 1  # To be held against a published table.
    yield from table(
        (
            (version(m.grader, m.grader_version), m.role, *_rate(m, m.pass_rate, digits))
            for m in r.members
        ),
        indent="    ",
    )
    for kind, example in r.examples.items():
        yield f"First {kind}: {brief(example, 900)}"
    if r.grader is None and not r.tool_mode:
        yield f"To grade it: evalledger rescore {short(r.run)} --grader FILE.py:NAME"
    if r.unreplayable and r.tool_mode == "replay":
        yield f"For what would recover the misses: evalledger recordings misses {short(r.run)}"
    yield from (f"Note: {note}" for note in r.notes)
    yield from changed_answers(r.changed_answers)
    if r.stopped:
        yield f"Stopped. {r.stopped}"


def changed_answers(changed: Sequence["Stale"]) -> Lines:
    if changed:
        yield f"{count(len(changed), 'recorded answer')} changed. Record again with --tools record."
    for answer in changed[:_LISTED]:
        yield f"  task {answer.task_id}: {answer.call}"
        yield from (f"    {change}" for change in answer.changes)
    if len(changed) > _LISTED:
        yield f"  and {len(changed) - _LISTED} more: see --json."


def continued(c: "Continued") -> Lines:
    yield f"Continued {count(c.continued, 'trial')}; {len(c.left)} left."
    by_cause: dict[str, list[str]] = {}
    for left in c.left:
        by_cause.setdefault(left.why, []).append(f"task {left.task_id}, trial {left.index}")
    for why, (first, *others) in list(by_cause.items())[:_LISTED]:
        yield f"  {first}{f', and {len(others):,} more' * bool(others)}: {why}"
    yield from report(c)


def _suite_changes(c: "Comparison | Explanation") -> list[tuple[str, str]]:
    lists = {"only in A": c.dropped, "only in B": c.added, "changed": c.changed}
    return [(label, f"{len(tasks)}: {some(tasks)}") for label, tasks in lists.items() if tasks]


def comparison(
    c: "Comparison", flip_ids: bool = True, more: Sequence[tuple[str, str]] = ()
) -> Lines:
    grader = version(c.grader, c.grader_version)
    yield f"{c.b.name} against {c.a.name}, on {count(c.tasks, 'paired task')}, under {grader}"
    yield from table(
        (label, s.name, *_rate(s, s.pass_rate)) for label, s in (("A", c.a), ("B", c.b))
    )
    se = known(None if c.se is None else c.se * 100, "{:.2f}")
    rows = [("B - A", f"{points(c.delta)} points (SE {se}, 95% interval {span(c.ci)})")]
    for label, tasks in (("regressed", c.regressed), ("fixed", c.fixed)):
        rows.append(
            (label, f"{len(tasks)}: {some(tasks, 20)}" if tasks and flip_ids else str(len(tasks)))
        )
    mixed = f", {c.stable_mixed} mixed" if c.stable_mixed else ""
    rows.append(("stable", f"{c.stable_pass} pass, {c.stable_fail} fail{mixed}"))
    if c.unscored:
        rows.append(("not scored", f"{len(c.unscored)}: {some(c.unscored)}"))
    yield from table([*rows, *_suite_changes(c), *more, *frontier_text.rows(c.frontier)])
    if flip_ids and (c.fixed or c.regressed):
        yield luck_in_words(len(c.fixed), len(c.regressed), c.luck_flips, c.ci)
    yield from (f"Note: {note}" for note in c.notes)


def flips(f: "Flips", most: int | None = None) -> Lines:
    yield f.luck if f.regressed or f.fixed or f.sealed else "No task flipped."
    if f.sealed:
        yield f"Not listed: {count(f.sealed, 'flip')} in the sealed holdout."
    for label, listed in (("Regressed", f.regressed), ("Fixed", f.fixed)):
        if listed:
            yield f"{label} ({len(listed)}), under {version(f.grader, f.grader_version)}:"
            yield from table(
                (
                    x.task_id,
                    f"{x.before:.2f} -> {x.after:.2f}",
                    f"p={x.p_value:.2g}",
                    brief(f"{'was: ' * (label == 'Fixed')}{x.reason}" if x.reason else ""),
                )
                for x in listed[:most]
            )
        if most is not None and len(listed) > most:
            yield f"  and {len(listed) - most} more: see `evalledger flips`"


def explanation(e: "Explanation") -> Lines:
    yield e.summary
    yield from table(
        (label, v.name, version(v.grader, v.grader_version), *_rate(v, v.pass_rate))
        for label, v in (("A", e.a), ("B", e.b))
    )
    parts = ("suite", "grader", "agent", "missing", "corrections", "total")
    beside = {}
    if e.agent or e.agent_ci:
        rivals = dict.fromkeys(c.kind for c in e.confounders if c.part == "agent")
        noise = ", within noise" * e.within_noise + f", confounded by {', '.join(rivals)}" * bool(
            rivals
        )
        beside["agent"] = f"  (95% interval {span(e.agent_ci)}{noise})"
    rows = [(part, points(getattr(e, part)).rjust(6) + beside.get(part, "")) for part in parts]
    yield from table(rows + _suite_changes(e))
    yield from (f"Confounder: {c.detail}" for c in e.confounders)
    of_tasks = [change for change in e.changes if change.of == "suite"]
    for change in [*(c for c in e.changes if c.of != "suite"), *of_tasks[:10]]:
        is_plain = change.kind in ("code", "member") or change.kind in change.part
        kind = "" if is_plain else f" ({change.kind})"
        yield f"Changed in the {change.of}: {change.part}{kind}"
        lines = [line for line in change.diff.splitlines() if not line.startswith("@@")]
        yield from (f"    {line}" for line in lines[:40])
        if len(lines) > 40:
            yield f"    ... {len(lines) - 40} more lines: see --json"
    if len(of_tasks) > 10:
        yield f"And {count(len(of_tasks) - 10, 'more change')} to tasks: see --json"
    yield from (f"Note: {note}" for note in e.notes)


def rescored(r: "Rescored") -> Lines:
    grader = version(r.grader, r.grader_version)
    chosen = f"{count(len(r.selected), 'run')} ({some(r.selected)})"
    if r.sample is not None:
        chosen = f"a sample of {count(r.sample, 'trial')} from {chosen}"
    if r.dry_run:
        yield f"Dry run on {chosen}. No grader ran, and nothing was stored."
        yield from table(
            (version(w.grader, w.grader_version), f"{w.graded:,} to grade, {w.cached:,} cached")
            for w in r.members or [r]
        )
        if r.estimate:
            yield str(r.estimate)
        if r.ungraded:
            yield f"{count(r.ungraded, 'trial')} came as a score, with no trajectory to grade."
        return
    yield f"{grader}: {r.graded:,} graded, {r.cached:,} cached, {r.ungraded:,} ungraded"
    yield from table((run.name, *_rate(run, run.pass_rate)) for run in r.runs)
    if r.spent_usd != 0:
        yield f"Spent on judges: {known(r.spent_usd, '${:,.4f}')}"
    if why := next(filter(None, (run.why_ungraded for run in r.runs)), None):
        yield f"First ungraded: {brief(why, 900)}"
    if r.sample is None:
        yield f"For error bars: evalledger report RUN --grader {r.grader}"
    else:
        yield f"This was {chosen}. No run's score has changed."
    if r.flipped and not r.changes:
        yield (
            f"{count(r.flipped, 'trial')} flipped. Add --changes to list them, and the gate "
            "decisions that would now differ."
        )


def imported(r: "ImportResult") -> Lines:
    for run in r.runs:
        held = f"{count(run.tasks, 'task')}, {count(run.trials, 'trial')} ({run.errored} errored)"
        done = "Imported" if run.added else "Already imported as"
        calls = count(run.tool_calls, "tool call")
        calls += f" ({run.tool_results:,} with a result)" * (run.tool_results < run.tool_calls)
        yield f"{done} {run.name} ({run.format}): {held}, {calls}."
        if run.extends:
            yield f"  It has every trial of run {short(run.extends)}, and takes over its name."
        if len(run.graders) > 1:
            first, *others = run.graders
            yield f"  Its pass rate is {first}. With --grader: {', '.join(others)}."
    if not r.runs:
        yield f"Imported 0 trials from {r.name}, so no run is stored."
    if len(r.runs) > 1:
        yield f"These are {len(r.runs)} runs, since no figure pools different agents or logs."
    yield from (f"Skipped {reason}: {n:,}." for reason, n in r.skipped.items())


def verification(v: "Verification") -> Lines:
    erased = f"{count(v.erased, 'erased payload')}, " if v.erased else ""
    yield (
        f"OK: {count(v.events, 'event')}, {erased}head {v.head}" if v.ok else f"FAILED: {v.problem}"
    )


def project(made: "NewProject") -> Lines:
    yield f"Wrote {', '.join(made.files)} in {made.folder}."
    yield from (f"For the workflow: {step}" for step in made.to_do)
    if not (p := made.proposal):
        return
    yield (
        f"The gate's margin is {p.margin * 100:g} points at k = {p.k}: this agent ships unchanged "
        f"{p.ships:.0%} of the time, for {p.trials:,} trials a run and no model cost."
    )
    yield "From there:"
    yield from table(
        [
            (
                "evalledger baseline promote --tools record",
                "record the tools, and set the baseline",
            ),
            ("evalledger ci", "after you edit support.py: ship, block or inconclusive"),
            ("evalledger rescore --all", "after you edit checks.py"),
            ("evalledger explain latest latest", "what that edit did to the score"),
            ("evalledger explain baseline:main latest", "why two runs differ"),
            ("evalledger power baseline:main", "the margin, k and cost for your own agent"),
        ]
    )


def demo(d: "Demo") -> Lines:
    def step(title: str, command: str, lines: Lines) -> Lines:
        yield from ("", f"== {title}", f"$ evalledger {command}")
        yield from lines

    from evalledger.cli.gate_text import gate

    def edited(edit: tuple[str, str, str]) -> str:
        return "In {}, {} becomes {}".format(*edit)

    yield "The agents are scripted and call no model. The commands shown compute every figure."
    record = "run --tools record --name recording"
    yield from step("Record the support agent's tools", record, report(d.recording))
    yield from step("Run the baseline on replay", "run --name main", report(d.baseline))
    yield from step(edited(d.agent_edit), "run --name candidate", report(d.candidate))
    yield from step("Gate the merge", "gate main candidate", gate(d.gate))
    yield from step(edited(d.grader_edit), "rescore --all", rescored(d.rescore))
    audit = f"explain main candidate --grader-b {d.rescore.grader}"
    yield from step("Audit the score change", audit, explanation(d.explanation))
    yield ""
    yield f"The project is in {d.folder}." if d.folder else "Start your own with `evalledger init`."
