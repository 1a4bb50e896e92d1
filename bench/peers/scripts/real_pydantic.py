"""Real conversations in pydantic-evals, which holds each in memory as its task's output."""

from dataclasses import dataclass

import tau
import workload as w
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator

TRAJECTORIES = tau.load()


@dataclass
class Kept(Evaluator):
    async def evaluate(self, ctx):
        return tau.score(tau.answer(ctx.output))


async def playback(n):
    return [dict(message) for message in TRAJECTORIES[n]]


cases = [Case(name=str(n), inputs=n) for n in range(len(TRAJECTORIES))]
report = Dataset(name="tau", cases=cases, evaluators=[Kept()]).evaluate_sync(
    playback, progress=False
)
passed = sum(case.assertions["Kept"].value for case in report.cases)
w.emit(done=len(report.cases), accuracy=passed / len(cases))
