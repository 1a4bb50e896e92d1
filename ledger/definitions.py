"""What a config hash or a grader version covers. It is stored to be diffed, and is never run."""

from typing import Any, Literal

from evalledger.ledger.values import Record, value_hash

Role = Literal["required", "gated", "reported"]
IMPORTED = "imported"  # The grader whose verdicts are the scores that came with an import.


class Part(Record, frozen=True):
    """One function, constant, file, library or setting."""

    hash: str
    text: Any = None


class Member(Record, frozen=True):
    name: str
    version: str
    role: Role = "required"
    margin: float | None = None


class Definition(Record, frozen=True):
    parts: dict[str, Part] = {}
    files: list[str] = []  # To look at again the next time this code is hashed.
    members: list[Member] = []  # Of a combination of graders.
    judge: Any = None  # A model grader, whole, as data.
    asked_a_judge: bool = False  # Seen while it graded, so no part of the version.

    @property
    def hash(self) -> str:
        return value_hash({label: part.hash for label, part in self.parts.items()})


class ToolSchema(Record, frozen=True):
    name: str
    description: Any
    parameters: dict[str, Any]
