"""Graders that ask a model: by a rubric, as a panel, or between two trials.

A judge is data, with no code of the user's in it. So its version is exact, and one that was pinned
can be made again from the ledger.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from evalledger.graders import judge_prompts as prompts
from evalledger.graders.court import Question, ask, fit_to_send, sampling_of
from evalledger.graders.grader import Grader, Verdict
from evalledger.graders.judge_replies import Opinion
from evalledger.graders.trajectory import CannotGrade, Trajectory
from evalledger.ledger.definitions import Definition, Part, Role
from evalledger.ledger.errors import InputError
from evalledger.ledger.values import Record, dumps, value_hash

SPEC = "judge"  # The part of a definition that holds the whole judge.


def _part(value: Any) -> Part:
    text = value if isinstance(value, str) else msgspec.json.format(dumps(value)).decode()
    return Part(value_hash(value), text)


class _Asking(Record, frozen=True):
    template: ClassVar[str]
    allowed: ClassVar[tuple[str, ...]]

    model: str
    rubric: str
    examples: list[Any] = []
    sees: list[str] = []
    settings: dict[str, Any] = {}  # For litellm.

    def __post_init__(self) -> None:
        if not (
            isinstance(self.rubric, str) and self.rubric.strip() and isinstance(self.model, str)
        ):
            raise InputError("A judge needs a model's name and a rubric, both as text.")
        if unknown := [view for view in self.sees if view not in prompts.VIEWS]:
            raise InputError(f"A judge cannot see {unknown[0]!r}. Use {', '.join(prompts.VIEWS)}.")

    def unconnected(self) -> Any:
        """Less where its model is reached, which changes no verdict."""
        return msgspec.structs.replace(self, settings=sampling_of(self.settings))

    def parts(self) -> dict[str, Part]:
        own = msgspec.structs.asdict(self.unconnected())
        return {name: _part(value) for name, value in own.items()} | {"prompt": Part(prompts.HASH)}

    def _question(self, material: dict[str, Any]) -> Question:
        text = fit_to_send(prompts.as_text(material))
        messages = prompts.messages(self.template, self.rubric, self.examples, text)
        examples = [prompts.as_text(example) for example in self.examples]
        return Question(self.model, self.settings, messages, self.allowed, text, examples)


class Rubric(_Asking, frozen=True, tag="rubric"):
    template, allowed = prompts.RUBRIC, ("pass", "fail")

    def question(self, trajectory: Trajectory) -> Question:
        task = prompts.task_of(trajectory, self.sees)
        return self._question(task | prompts.work_of(trajectory, self.sees))

    def __call__(self, trajectory: Trajectory) -> Verdict:
        opinion = ask(self.question(trajectory))
        return Verdict(opinion.verdict == "pass", opinion.reason, confidence=opinion.confidence)


class Panel(Record, frozen=True, tag="panel"):
    """The screen and what goes with it only choose which trials the jurors see, so they are no part
    of its version."""

    jurors: list[Rubric]
    screen: Rubric | None = None
    floor: float = 0.8
    audit: float = 0.1

    def unconnected(self) -> "Panel":
        return Panel([juror.unconnected() for juror in self.jurors])

    def parts(self) -> dict[str, Part]:
        return {
            f"juror {seat + 1}: {name}": part
            for seat, juror in enumerate(self.jurors)
            for name, part in juror.parts().items()
        }

    def questions(self, trajectory: Trajectory) -> list[Question]:
        """A judge that sits twice is asked twice. Neither reply is one that it gave alone."""
        asked = [juror.question(trajectory) for juror in self.jurors]
        hashes = [question.hash for question in asked]
        return [q._replace(seat=hashes[: n + 1].count(hashes[n])) for n, q in enumerate(asked)]

    def __call__(self, trajectory: Trajectory) -> Verdict:
        needed, votes, said = len(self.jurors) // 2 + 1, Counter[str](), []
        for seat, question in enumerate(self.questions(trajectory), 1):
            try:
                opinion = ask(question)
            except CannotGrade as error:
                said.append(f"Juror {seat} gave no verdict: {error}")
                continue
            votes[opinion.verdict] += 1
            said.append(f"Juror {seat} says {opinion.verdict}: {opinion.reason}")
            if votes[opinion.verdict] == needed:
                return Verdict(opinion.verdict == "pass", "\n".join(said))
        raise CannotGrade("\n".join(["The panel is undecided.", *said]))


class Pairwise(_Asking, frozen=True, tag="pairwise"):
    template, allowed = prompts.PAIRWISE, ("a", "b", "tie")

    def questions(self, a: Trajectory, b: Trajectory) -> list[Question]:
        """As given, and swapped."""
        task, (one, other) = (
            prompts.task_of(a, self.sees),
            (prompts.work_of(t, self.sees) for t in (a, b)),
        )
        orders = ((one, other), (other, one))
        return [self._question(task | {"A": first, "B": second}) for first, second in orders]

    def both_orders(self, a: Trajectory, b: Trajectory) -> tuple[Opinion, Opinion]:
        """In both, "a" means the trial `a`."""
        questions = self.questions(a, b)
        if questions[0].material == questions[1].material:
            return (Opinion("tie", 1.0, "Both did exactly the same."),) * 2
        straight, swapped = map(ask, questions)
        back = {"a": "b", "b": "a"}.get(swapped.verdict, swapped.verdict)
        return straight, swapped._replace(verdict=back)


Judge = Rubric | Panel | Pairwise


def definition_of_judge(judge: Judge) -> Definition:
    kind = type(judge).__name__
    return Definition(judge.parts() | {SPEC: Part(kind)}, judge=judge.unconnected())


def judge_from(definition: Definition) -> Judge | None:
    """With no connection settings, whatever the ledger holds."""
    data = msgspec.to_builtins(definition.judge)
    judge: Judge | None = msgspec.convert(data, Judge).unconnected() if data else None
    return judge


def seated(judge: Judge | None) -> Sequence[Rubric | Pairwise]:
    return judge.jurors if isinstance(judge, Panel) else [judge] if judge else []


def rubric_judge(
    model: str,
    rubric: str,
    examples: Sequence[Any] = (),
    *,
    sees: Sequence[str] = prompts.DEFAULT_VIEWS,
    name: str | None = None,
    role: Role = "required",
    margin: float | None = None,
    **settings: Any,
) -> Grader:
    """A grader that has `model` pass or fail a trial by the rubric. `examples` are shown to it as
    they are, `sees` picks what it is shown of the trial, and other settings go to litellm."""
    return Grader(Rubric(model, rubric, list(examples), list(sees), settings), name, role, margin)


def pairwise_judge(
    model: str,
    rubric: str,
    examples: Sequence[Any] = (),
    *,
    sees: Sequence[str] = prompts.DEFAULT_VIEWS,
    **settings: Any,
) -> Pairwise:
    """A judge of which of two trials of a task is better, for `prefer`."""
    return Pairwise(model, rubric, list(examples), list(sees), settings)


def _rubric_of(judge: Any) -> Rubric:
    if not isinstance(found := getattr(judge, "function", None), Rubric):
        raise InputError("A panel's jurors and its screen are each made by rubric_judge(...).")
    return found


def panel(
    *jurors: Grader,
    screen: Grader | None = None,
    floor: float = 0.8,
    audit: float = 0.1,
    name: str | None = None,
    role: Role = "required",
    margin: float | None = None,
) -> Grader:
    """A grader that takes the majority of its jurors, and asks none once that is settled. A single
    juror sits three times.

    With a `screen`, comparisons convene it only where the screen's verdicts on the two sides differ
    or one is less confident than `floor`, and on the share `audit` of the rest.
    """
    seated = [_rubric_of(juror) for juror in (jurors * 3 if len(jurors) == 1 else jurors)]
    if len(seated) % 2 == 0:
        raise InputError(
            f"A panel of {len(seated)} can split evenly. Seat an odd number of jurors."
        )
    if not (0 <= floor <= 1 and 0 <= audit <= 1):
        raise InputError("A panel's floor and audit are fractions from 0 to 1.")
    return Grader(
        Panel(seated, _rubric_of(screen) if screen else None, floor, audit), name, role, margin
    )
