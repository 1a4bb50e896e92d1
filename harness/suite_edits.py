"""Changing a suite file in its own format, and giving it a canary."""

import csv
import io
import json
import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
from uuid import uuid4

from msgspec import to_builtins

from evalledger.harness.holdout import sealed_path
from evalledger.harness.suites import LAYOUT, task_of
from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.cells import is_formula
from evalledger.ledger.formats.rows import Row
from evalledger.ledger.formats.source import Source
from evalledger.ledger.formats.table_text import find_header
from evalledger.ledger.tasks import Task

CANARY = re.compile(r"evalledger-canary-[0-9a-f]{32}")
Fields = dict[str, Any]


def new_canary() -> str:
    return f"evalledger-canary-{uuid4().hex}"


def fields_of(task: Task) -> Fields:
    """As a suite file has them."""
    fields: Fields = to_builtins(task)
    metadata: Fields = fields.pop("metadata", {})
    return fields | metadata


def _json(value: Any, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=False, **options)


def _cell(value: Any) -> str:
    return "" if value is None else value if isinstance(value, str) else _json(value)


def _refuse_formulas(path: Path, tasks: list[Fields]) -> None:
    for fields in tasks:
        for name, value in fields.items():
            if isinstance(value, str) and is_formula(value):
                raise InputError.at(
                    path,
                    None,
                    f"A spreadsheet would run the `{name}` of task {fields['id']} as a formula, so "
                    "nothing was added. Keep the suite as JSONL or YAML.",
                )


class _Edit:
    """Each method gives the new text of one format. What it need not change, it leaves alone."""

    def __init__(self, source: Source, remove: Collection[str], add: list[Fields], canary: str):
        self.source, self.add, self.canary = source, add, canary
        self.rows = source.rows(LAYOUT) if source.text.strip() else []
        self.kept = [row.required_name("id") not in remove for row in self.rows]
        self.lines = re.findall(r".*\n|.+", source.text.removesuffix("\n") + "\n")

    def _spans(self, starts: list[int]) -> tuple[str, list[str]]:
        """(What comes before the first record, the text of each that is kept.)"""
        spans = pairwise([*starts, len(self.lines)])
        texts = ["".join(self.lines[start:end]) for start, end in spans]
        top = "".join(self.lines[: starts[0]]) if starts else ""
        return top, [text for text, keep in zip(texts, self.kept, strict=True) if keep]

    def _marked(self, fields: Fields) -> Fields:
        has_one = "canary" in map(LAYOUT.spelling, fields)
        return fields if has_one else fields | {"canary": self.canary}

    def jsonl(self) -> str:
        top, texts = self._spans([row.line - 1 for row in self.rows])
        rows = (row for row, keep in zip(self.rows, self.kept, strict=True) if keep)
        marked = (
            text if "canary" in row.fields else f'{body}, "canary": "{self.canary}"}}{end}'
            for row, text in zip(rows, texts, strict=True)
            for body, _, end in [text.rpartition("}")]
        )
        return "".join([top, *marked, *(_json(self._marked(new)) + "\n" for new in self.add)])

    def json(self) -> str:
        whole = json.loads(self.source.text.strip() or "[]")
        whole = [whole] if isinstance(whole, dict) and "tasks" not in whole else whole
        listed = whole["tasks"] if isinstance(whole, dict) else whole
        kept = [fields for fields, keep in zip(listed, self.kept, strict=True) if keep]
        listed[:] = map(self._marked, [*kept, *self.add])
        return _json(whole, indent=2) + "\n"

    def _opening(self, row: Row) -> int:
        """The line of the dash or the `---` that opens a record, which may be above its fields."""
        above = self.lines[row.line - 2].strip() if row.line > 1 else ""
        return row.line - 1 - (above in ("-", "---"))

    def _with_comments(self, start: int) -> int:
        while self.lines[start - 1].lstrip().startswith("#"):
            start -= 1
        return start

    def yaml(self) -> str:
        starts = [self._opening(row) for row in self.rows]
        dash = re.match(r" *(?=-\s)", self.lines[starts[0]] if starts else "- ")
        after = range(starts[-1] + 1, len(self.lines)) if starts and dash else ()
        end = next((n for n in after if re.match(r"[^\s#-]", self.lines[n])), len(self.lines))
        self.lines, other_keys = self.lines[:end], self.lines[end:]
        top, texts = self._spans([*starts[:1], *map(self._with_comments, starts[1:])])
        first, rest = (f"{dash[0]}- ", f"{dash[0]}  ") if dash else ("---\n", "")
        for fields in self.add:
            keys = (key if key.isidentifier() else _json(key) for key in fields)
            lines = (f"{k}: {_json(v)}\n" for k, v in zip(keys, fields.values(), strict=True))
            texts.append(first + rest.join(lines))
        text = "".join([top, *texts, *other_keys])
        return text if CANARY.search(text) else f"# {self.canary}\n{text}"

    def table(self) -> str:
        header, out = find_header(self.source.text, LAYOUT), io.StringIO()
        separator = header.separator if header else "\t" if self.source.suffix == ".tsv" else ","
        names, top = (header.names, header.line - 1) if header else ([], 0)
        padded = bool(header and header.padded)
        [own] = csv.reader(self.lines[top : top + 1], delimiter=separator, skipinitialspace=padded)
        added = [self._marked(fields) for fields in self.add]
        wanted = dict.fromkeys([*(name for fields in added for name in fields), "canary"])
        new = [name for name in wanted if name not in names]
        writer = csv.writer(out, delimiter=separator, lineterminator="\n")
        writer.writerow([*own, *new])
        for row, keep in zip(self.rows, self.kept, strict=True):
            cells = row.fields | {"canary": row.fields.get("canary") or self.canary}
            writer.writerows([[cells.get(name) for name in [*names, *new]]] * keep)
        writer.writerows([_cell(fields.get(name)) for name in [*names, *new]] for fields in added)
        return "".join(self.lines[:top]) + out.getvalue()


_WRITERS = {
    **dict.fromkeys((".jsonl", ".ndjson"), _Edit.jsonl),
    **dict.fromkeys((".yaml", ".yml"), _Edit.yaml),
    **dict.fromkeys((".csv", ".tsv", ".txt"), _Edit.table),
    ".json": _Edit.json,
}


def _source(path: Path, text: str | None) -> Source:
    source = Source(path)
    if text is not None:
        source.text = text
    return source


def canary_of(path: Path) -> str | None:
    found = CANARY.search(Source(path).text) if path.exists() else None
    return found[0] if found else None


def edited(
    path: Path, add: Sequence[Task], remove: Collection[str], canary: str, returning: bool = False
) -> bytes:
    """The file with these changes and a canary. It is read back first, so no task can change.
    Tasks that are `returning` to it get the cells that they had, formulas too."""
    source = _source(path, None if path.exists() else "")
    if source.suffix not in _WRITERS:
        raise InputError.at(path, None, f"Give a name that ends in one of {', '.join(_WRITERS)}.")
    edit = _Edit(source, remove, [fields_of(task) for task in add], canary)
    if _WRITERS[source.suffix] is _Edit.table and not returning:
        _refuse_formulas(path, edit.add)
    wanted = [task_of(row) for row, keep in zip(edit.rows, edit.kept, strict=True) if keep]
    try:
        text = _WRITERS[source.suffix](edit)
    except (ValueError, TypeError):  # JSON that is several documents.
        text = ""
    data = text.encode(errors="backslashreplace")  # A lone surrogate becomes its JSON escape.
    try:
        read = [task_of(row) for row in _source(path, data.decode()).rows(LAYOUT)]
    except InputError:
        read = None
    if read is None or list(map(fields_of, read)) != list(map(fields_of, [*wanted, *add])):
        holdout = f" Rename {sealed_path(path).name} to match." * sealed_path(path).exists()
        raise InputError.at(
            path,
            None,
            "This change cannot be made in the file's layout without altering a task, so nothing "
            "was changed. Move to JSONL, which holds any task: `evalledger suite add "
            f"{path.name} --suite {path.stem}.new.jsonl --keep-duplicates`.{holdout}",
        )
    before = path.read_bytes() if path.exists() else b""
    mark = b"\xef\xbb\xbf" * before.startswith(b"\xef\xbb\xbf")
    return mark + (data.replace(b"\n", b"\r\n") if b"\r\n" in before else data)
