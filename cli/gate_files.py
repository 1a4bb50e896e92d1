"""The gate's results as JUnit XML, and as a pull request comment."""

import re
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalledger.analysis.wording import percent, points, span
from evalledger.api.gate_results import GateResult
from evalledger.api.side_tiers import Checked
from evalledger.cli import frontier_text, gate_text
from evalledger.cli.text import Lines, brief, safe

MARK = "<!-- evalledger -->"
_LISTED = 10


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "", safe(text))


def junit(result: GateResult | Checked) -> str:
    """The decision is a case. Tasks that regressed fail with it, but not if it ships, since luck
    alone flips some."""
    suite, is_ship = Element("testsuite", name="evalledger"), result.decision == "ship"

    def case(group: str, name: str, message: str, details: str, kind: str) -> None:
        made = SubElement(suite, "testcase", classname=f"evalledger.{group}", name=_xml(name))
        if not is_ship:
            SubElement(made, "failure", type=kind, message=_xml(message)).text = _xml(details)
        else:
            SubElement(made, "system-out").text = _xml(details)

    whole = "\n".join(gate_text.decision(result))
    case("gate", "decision", " ".join(result.reasons), whole, result.decision)
    if isinstance(result, Checked):
        for task, why in result.failures.items():
            case("tasks", task, brief(why), why, "failed")
    else:
        for flip in result.flips.regressed:
            moved = f"{flip.before:.2f} -> {flip.after:.2f}"
            place = result.partings.get(flip.task_id)
            parted = f"\nA: {place.a}\nB: {place.b}" if place else ""
            case("tasks", flip.task_id, moved, f"{moved} {flip.reason or ''}{parted}", "regressed")
    suite.attrib |= {"tests": str(len(suite)), "failures": str(0 if is_ship else len(suite))}
    (suites := Element("testsuites")).append(suite)
    indent(suites)
    return tostring(suites, "unicode", xml_declaration=True) + "\n"


def _code(text: str, limit: int = 200) -> str:
    """In a code span, where no text can be markup, a link or a mention."""
    text = safe(brief(text, limit)).replace("|", "\N{BROKEN BAR}")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if text else ""


def _block(lines: Iterable[str]) -> Lines:
    """Reasons name tasks and people, and so are users' text too."""
    from textwrap import wrap

    text = "\n".join(
        part for line in lines for part in wrap(safe(line), 96, subsequent_indent="  ")
    )
    fence = "`" * max(max(map(len, re.findall("`+", text)), default=0) + 1, 3)
    yield from (f"{fence}text", text, fence, "") if text else ()


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Lines:
    for row in (header, ["---"] * len(header), *rows):
        yield f"| {' | '.join(row)} |"
    yield ""


def _comparison(g: GateResult) -> Lines:
    rows = [
        ("run", _code(g.a.name), _code(g.b.name)),
        ("pass rate", percent(g.a.pass_rate), percent(g.b.pass_rate)),
        ("trials", str(g.a), str(g.b)),
        *((f.name, f.spell(f.a), f.spell(f.b)) for f in gate_text.known_figures(g)),
    ]
    change = f"**{points(g.delta)} points** (95% interval {span(g.ci)})"
    yield f"{change} on {g.tasks:,} paired tasks." if g.tasks else "No task could be compared."
    yield ""
    yield from _table(("", "baseline", "candidate"), rows)
    if g.tasks:
        cut = f" Up to {_LISTED} of each are listed." * (
            max(len(g.regressed), len(g.fixed)) > _LISTED
        )
        yield f"{len(g.regressed)} regressed and {len(g.fixed)} were fixed. {g.flips.luck}{cut}"
        yield ""
    yield from _block(f"{name}: {text}" for name, text in frontier_text.rows(g.frontier))
    if shown := g.flips.regressed[:_LISTED]:
        yield from _table(
            ("regressed", "score", "why", "where they part: baseline", "candidate"),
            (
                (
                    _code(flip.task_id),
                    f"{flip.before:.2f} → {flip.after:.2f}",
                    _code(flip.reason or ""),
                    *(
                        (_code(p.a), _code(p.b))
                        if (p := g.partings.get(flip.task_id))
                        else ("", "")
                    ),
                )
                for flip in shown
            ),
        )
    if shown := g.flips.fixed[:_LISTED]:
        yield from _table(
            ("fixed", "score"),
            ((_code(f.task_id), f"{f.before:.2f} → {f.after:.2f}") for f in shown),
        )


def markdown(result: GateResult | Checked) -> str:
    lines = [MARK, f"## evalledger: {result.decision}", "", *_block(result.reasons)]
    notes = [*result.notes, *gate_text.remarks(result)]
    if isinstance(result, GateResult):
        lines += _comparison(result)
    elif failed := list(result.failures.items())[:_LISTED]:
        lines += _table(("failed", "why"), ((_code(task), _code(why)) for task, why in failed))
    lines += _block(notes)
    return "\n".join([*lines, f"Ledger head: `{result.head}`" * bool(result.head)]) + "\n"
