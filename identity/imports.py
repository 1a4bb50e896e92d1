"""The project files that a script loads, as far as can be told without running it."""

import ast
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_NODE = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".jsx", ".tsx")
SCRIPTS = frozenset({".py", ".sh", ".bash", ".rb", ".pl", ".php", ".lua", ".go", ".jar", *_NODE})
_REQUIRED = re.compile(r"""\b(?:from|import|require)\s*\(?\s*["'`](\.{1,2}(?:/[^"'`\n]*)?)["'`]""")
_NAMED = re.compile(r"[\w./-]+\.\w+")
_QUOTED = re.compile(r"""(?<=["'`}])[^"'`{}\n]+(?=["'`])""")
_WORD = re.compile(r"[\w./-]+")
_RELATIVE_RUBY = re.compile(r"""\brequire_relative\W+([\w./-]+)""")
_MANIFESTS = "package.json", "package-lock.json"


def is_installed(path: Path) -> bool:
    prefix = path.parent.parent
    return not {"node_modules", "site-packages", "dist-packages"}.isdisjoint(path.parts) or any(
        (prefix / mark).exists() for mark in ("pyvenv.cfg", "conda-meta")
    )


def module_files(name: str, folders: Iterable[Path]) -> Iterator[Path]:
    """The module, and the packages on the way to it."""
    for folder in folders:
        for part in filter(None, name.split(".")):
            folder /= part
            yield from filter(Path.is_file, (folder / "__init__.py", folder.with_suffix(".py")))


def _nodes(source: bytes) -> Iterable[ast.AST]:
    try:
        return ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return ()


def _of_python(script: Path, source: bytes, folders: Sequence[Path]) -> Iterator[Path]:
    for node in _nodes(source):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from module_files(alias.name, folders)
        elif isinstance(node, ast.ImportFrom):
            package = script.parents[node.level - 1 : node.level] if node.level else ()
            yield from (folder / "__init__.py" for folder in package)
            for alias in node.names:
                yield from module_files(f"{node.module or ''}.{alias.name}", package or folders)


def _node_file(named: Path) -> Path | None:
    endings = [f"{stem}{suffix}" for stem in ("", "/index") for suffix in (*_NODE, ".json")]
    # TypeScript names the file that it will be compiled to.
    choices = [str(named), re.sub(r"js$", "ts", str(named)), *(f"{named}{end}" for end in endings)]
    return next((Path(choice) for choice in choices if os.path.isfile(choice)), None)


def entry_points(named: Path) -> list[Path]:
    """What an interpreter may run when it is given a folder, or a name without its ending."""
    found = [named / "__main__.py", named / "main.go", _node_file(named)]
    with suppress(OSError, ValueError, LookupError, TypeError):
        found.append(_node_file(named / json.loads((named / "package.json").read_bytes())["main"]))
    return [path for path in found if path and path.suffix in SCRIPTS and os.path.isfile(path)]


def _of_node(script: Path, text: str, root: Path) -> Iterator[Path]:
    yield from filter(None, (_node_file(script.parent / name) for name in _REQUIRED.findall(text)))
    for folder in script.parents:
        if folder.is_relative_to(root):
            yield from (folder / name for name in _MANIFESTS)


def _loaded_by(
    script: Path, folders: Sequence[Path], root: Path
) -> tuple[Iterable[Path], Iterable[str]]:
    """With the texts in it that might name a file."""
    with script.open("rb") as file:
        first = file.readline(200)
        shebang = first if first.startswith(b"#!") else b""
        if not shebang and script.suffix not in SCRIPTS - {".jar"}:
            return (), ()
        source = first + file.read()
    text = source.decode(errors="replace")
    if script.suffix == ".py" or b"python" in shebang:
        constants = (node.value for node in _nodes(source) if isinstance(node, ast.Constant))
        return _of_python(script, source, folders), (c for c in constants if isinstance(c, str))
    if script.suffix in _NODE or b"node" in shebang:
        return _of_node(script, text, root), _QUOTED.findall(text)
    # Any other language: the scripts beside it that it names.
    code = re.sub(r"(?m)^\s*#.*|\$\w+", "", text)
    names = [*_NAMED.findall(code), *(f"{name}.rb" for name in _RELATIVE_RUBY.findall(code))]
    scripts = (script.parent / name.lstrip("/") for name in names if Path(name).suffix in SCRIPTS)
    return scripts, [*_QUOTED.findall(code), *_WORD.findall(code)]


def with_imports(
    scripts: Iterable[Path],
    folders: Sequence[Path],
    root: Path,
    named_by: Callable[[Path, Iterable[str]], Iterable[Path]] | None = None,
) -> set[Path]:
    """`folders` are where Python looks for modules, after the script's own. `named_by` finds
    further files from a script's texts."""
    found: set[Path] = set()
    pending = [(script, [script.parent, *folders]) for script in scripts]
    while pending:
        path, searched = pending.pop()
        if (path := path.resolve()) not in found and path.is_file() and not is_installed(path):
            found.add(path)
            if not (path.parent / "__init__.py").exists():
                searched = list(dict.fromkeys([*searched, path.parent]))
            loaded, texts = _loaded_by(path, searched, root)
            named = named_by(path, texts) if named_by else ()
            pending += [(each, searched) for each in (*loaded, *named)]
    return found
