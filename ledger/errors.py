"""The two ways in which an operation fails: the input was wrong, or the store broke."""

from os import PathLike


class InputError(Exception):
    """Wrong usage or input. The message gives the cause and the next step."""

    @classmethod
    def at(cls, path: str | PathLike[str], line: int | None, problem: str) -> "InputError":
        return cls(f"{path}: {problem}" if line is None else f"{path}, line {line}: {problem}")


class Unfinished(InputError):
    """A limit on spending was reached. The same command goes on from there."""


class StoreError(Exception):
    """The ledger could not be read or written. What it had committed is unharmed."""
