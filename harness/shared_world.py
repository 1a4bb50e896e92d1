"""The rules for live writes to a world that nothing resets between trials."""

from evalledger.harness.trials import Played
from evalledger.ledger.errors import InputError
from evalledger.ledger.secrets import Scrubber, TrialSecrets, scrubber
from evalledger.ledger.steps import Transcript
from evalledger.ledger.values import dumps, loads_packed
from evalledger.replay.misses import spell_call
from evalledger.replay.recordings import Recordings
from evalledger.replay.toolbox import Toolbox


def as_stored(transcript: Transcript, secrets: Scrubber | TrialSecrets) -> Transcript:
    return loads_packed(secrets.scrub(dumps(transcript)), Transcript)


def refuse_live_write(tools: list[str]) -> InputError:
    return InputError(
        f"This run would let the agent call {', '.join(tools)} for real, which may change the "
        "outside world. Give the agent an environment= that resets it, or pass --allow-live-writes "
        'if that is safe here; or, for a tool that changes nothing, declare effect="read".'
    )


class SharedWorld:
    """Notices when a trial finds what an earlier trial of its task left behind."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._task: str | None = None
        self._first: Recordings | None = None

    def remember(self, task_id: str, transcript: Transcript) -> None:
        """The first trial of a task to write is the last that is sure of a clean world."""
        self._task, self._first = task_id, Recordings(self._toolbox.rules_of_recorded)
        self._first.add(transcript)

    def knows(self, task_id: str) -> bool:
        return self._task == task_id

    def check(self, played: Played) -> None:
        task_id = played.job.task.id
        if not played.wrote and not self.knows(task_id):
            return None
        transcript = as_stored(played.transcript, scrubber())
        if self._first is None or not self.knows(task_id):
            return self.remember(task_id, transcript)
        entry = self._first.contradiction(transcript)
        if entry is None:
            return None
        # A write may simply hand out a fresh id. The trial stands, but is no recording to trust.
        played.recordable = False
        if entry.after is None:
            played.outcome = "errored"
            played.cause = (
                f"{spell_call(entry.key.tool, entry.matched)} answered otherwise than in an "
                f"earlier trial of task {task_id}, whose writes have not been undone."
            )
            played.stops_run = InputError(
                f"{played.cause} Give the agent an environment= that resets it, or use -k 1."
            )
        return None
