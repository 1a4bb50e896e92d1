"""What frontier judging did, as rows for a terminal or a pull request comment."""

from typing import TYPE_CHECKING

from evalledger.analysis.wording import count, percent, some

if TYPE_CHECKING:
    from evalledger.analysis.frontier import FrontierReport


def _usd(amount: float | None) -> str:
    return "unknown" if amount is None else f"{'-' * (round(amount, 4) < 0)}${abs(amount):,.4f}"


def rows(f: "FrontierReport | None") -> list[tuple[str, str]]:
    if f is None:
        return []
    causes = ", ".join(f"{number} {cause}" for cause, number in f.escalated.items())
    rate, found = f.missed_flip_rate, f": {some(f.missed)}" * bool(f.missed)
    interval = f" (95% interval {percent(rate.ci[0])} to {percent(rate.ci[1])})" if rate.ci else ""
    rest = "; the rest keep the screen's verdicts" * (f.audited < f.ties)
    floor = "suggests none yet" if f.suggested_floor is None else f"suggests {f.suggested_floor:g}"
    ever = f"screens {_usd(f.screens_usd)}, panels {_usd(f.panels_usd)}"
    known = f"stored verdicts overrule the screen on {some(f.overruled)}; use --no-frontier"
    return [
        ("escalated", count(sum(f.escalated.values()), "task") + f" ({causes})" * bool(causes)),
        ("audited", f"{f.audited:,} of {count(f.ties, 'confident tie')}{rest}"),
        ("missed flips", f"{percent(rate.value)}{interval}{found}"),
        *([("not counted", known)] if f.overruled else []),
        ("spent", f"{_usd(f.spent_usd)} now (in all: {ever})"),
        ("saved", _usd(f.saved_usd)),
        ("floor", f"{f.floor:g}; stored history {floor}"),
    ]
