"""What every command shares: its options, its output and its exit code."""

import gc
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import wraps
from typing import Any, NamedTuple

import click

from evalledger.cli.text import safe
from evalledger.ledger.errors import InputError, StoreError, Unfinished

DONE, FAILED, BAD_INPUT, INCONCLUSIVE, BROKEN, INTERRUPTED = 0, 1, 2, 3, 4, 130
pair_by = click.option(
    "--pair-by",
    type=click.Choice(["content", "id"]),
    default="content",
    help="With id, tasks pair even if their content differs.",
)
as_of = click.option(
    "--as-of",
    metavar="TIME|POSITION",
    help="As the ledger stood then. Times are UTC unless they say otherwise; a date means its end.",
)


class Output(NamedTuple):
    """`data` is printed with --json, and `lines` without. An iterator is streamed as an array."""

    data: Any
    lines: Iterable[str]
    code: int = DONE
    then: Callable[[], object] = int  # Called once it has been printed.


def _print_json(data: Any) -> None:
    import msgspec

    if not isinstance(data, Iterator):
        print(json.dumps(msgspec.to_builtins(data), indent=2))
        return
    opening = "["
    for item in data:
        sys.stdout.write(f"{opening}\n{json.dumps(msgspec.to_builtins(item))}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _fail(message: str, code: int) -> int:
    if "evalledger.ledger.secrets" in sys.modules:
        from evalledger.ledger.secrets import scrub_text

        message = scrub_text(message)
    click.echo(safe(message), err=True)
    return code


@contextmanager
def _only_results_on_stdout() -> Iterator[None]:
    """What users' code and its child processes print goes to standard error."""
    result = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(result, 1)
        os.close(result)


def _run(command: Callable[..., Output], as_json: bool, options: dict[str, Any]) -> int:
    try:
        with _only_results_on_stdout():
            output = command(**options)
        if as_json:
            _print_json(output.data)
        else:
            for line in output.lines:
                print(safe(line))
        sys.stdout.flush()
        output.then()
        return output.code
    except Unfinished as error:
        return _fail(f"Stopped. {error}", INCONCLUSIVE)
    except InputError as error:
        return _fail(f"Error: {error}", BAD_INPUT)
    except StoreError as error:
        return _fail(" ".join([f"Error: {error}", *getattr(error, "__notes__", ())]), BROKEN)
    except KeyboardInterrupt as interrupt:
        return _fail(" ".join(["Interrupted.", *getattr(interrupt, "__notes__", ())]), INTERRUPTED)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return output.code
    except Exception:  # Python would exit with 1, which means that a gate blocked.
        import traceback

        return _fail(f"{traceback.format_exc()}Error: evalledger itself failed.", BROKEN)


def printed(command: Callable[..., Output]) -> Callable[..., None]:
    @click.option(
        "--ledger", metavar="PATH_OR_URL", help="Default: $EVALLEDGER_URL, or .evalledger/."
    )
    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @wraps(command)
    def run(as_json: bool, **options: Any) -> None:
        code = _run(command, as_json, options)
        # Freezing spares the last collection, but users' code needs that to flush its files.
        if "evalledger.identity.loading" not in sys.modules:
            gc.freeze()
        sys.exit(code)

    return run
