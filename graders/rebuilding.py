"""A pinned judge, made again from the ledger."""

from msgspec.structs import replace

from evalledger.graders.court import is_connection
from evalledger.graders.judges import (
    Pairwise,
    Panel,
    Rubric,
    definition_of_judge,
    judge_from,
    seated,
)
from evalledger.ledger.definitions import Definition

# All that is taken from the ledger unseen. Another setting might say where a request goes.
_SAMPLING = frozenset(
    {"temperature", "top_p", "top_k", "seed", "stop", "max_tokens", "max_completion_tokens"}
    | {"frequency_penalty", "presence_penalty", "reasoning_effort", "thinking", "response_format"}
)


def rebuilt(stored: Definition, version: str, today: Rubric | Panel) -> Rubric | Panel | None:
    """The pinned judge, reached as today's is. None unless it comes out as exactly that version,
    and today's code says where each of its providers is."""

    def alike(juror: Rubric | Pairwise) -> list[Rubric | Pairwise]:
        provider = juror.model.rpartition("/")[0]
        return [j for j in seated(today) if j.model.rpartition("/")[0] == provider]

    def connected(juror: Rubric) -> Rubric:
        now = min(alike(juror), key=lambda j: j.model != juror.model).settings
        kept = {n: v for n, v in juror.settings.items() if n in _SAMPLING or now.get(n) == v}
        return replace(juror, settings=kept | {n: v for n, v in now.items() if is_connection(n)})

    judge = judge_from(stored)
    if not all(map(alike, seated(judge))):
        return None
    if isinstance(judge, Panel):
        jurors = [connected(juror) for juror in judge.jurors]
        judge = replace(today, jurors=jurors) if isinstance(today, Panel) else Panel(jurors)
    elif isinstance(judge, Rubric):
        judge = connected(judge)
    else:
        return None
    return judge if definition_of_judge(judge).hash == version else None
