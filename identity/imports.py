"""The project files that a script loads, as far as can be told without running it."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_NODE = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".jsx", ".tsx")
SCRIPTS = frozenset({".py", ".sh", ".bash", ".rb", ".pl", ".php", ".lua", ".go", ".jar", *_NODE})
_REQUIRED = re.compile(r"""\b(?:from|import|require)\s*\(?\s*["'`](\.{1,2}(?:/[^"'`\n]*)?)["'`]""")
_NAMED = re.compile(r"[\w./-]+\.\w+")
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


def _of_python(script: Path, source: bytes, folders: Sequence[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from module_files(alias.name, folders)
        elif isinstance(node, ast.ImportFrom):
            package = script.parents[node.level - 1 : node.level] if node.level else ()
            yield from (folder / "__init__.py" for folder in package)
            for alias in node.names:
                yield from module_files(f"{node.module or ''}.{alias.name}", package or folders)


def _of_node(script: Path, text: str, root: Path) -> Iterator[Path]:
    endings = [f"{stem}{suffix}" for stem in ("", "/index") for suffix in (*_NODE, ".json")]
    for name in _REQUIRED.findall(text):
        named = script.parent / name
        # TypeScript names the file that it will be compiled to.
        typed = re.sub(r"js$", "ts", str(named))
        choices = map(Path, (named, typed, *(f"{named}{ending}" for ending in endings)))
        if found := next(filter(Path.is_file, choices), None):
            yield found
    for folder in script.parents:
        if folder.is_relative_to(root):
            yield from (folder / name for name in _MANIFESTS)


def _loaded_by(script: Path, folders: Sequence[Path], root: Path) -> Iterable[Path]:
    with script.open("rb") as file:
        first = file.readline(200)
        shebang = first if first.startswith(b"#!") else b""
        if not shebang and script.suffix not in SCRIPTS - {".jar"}:
            return ()
        source = first + file.read()
    text = source.decode(errors="replace")
    if script.suffix == ".py" or b"python" in shebang:
        return _of_python(script, source, folders)
    if script.suffix in _NODE or b"node" in shebang:
        return _of_node(script, text, root)
    # Any other language: the scripts beside it that it names.
    code = re.sub(r"(?m)^\s*#.*", "", text)
    names = [*_NAMED.findall(code), *(f"{name}.rb" for name in _RELATIVE_RUBY.findall(code))]
    return (script.parent / name.lstrip("/") for name in names if Path(name).suffix in SCRIPTS)


def with_imports(scripts: Iterable[Path], folders: Sequence[Path], root: Path) -> set[Path]:
    """`folders` are where Python looks for modules, after the script's own."""
    found: set[Path] = set()
    pending = [(script, [script.parent, *folders]) for script in scripts]
    while pending:
        path, searched = pending.pop()
        if (path := path.resolve()) not in found and path.is_file() and not is_installed(path):
            found.add(path)
            if not (path.parent / "__init__.py").exists():
                searched = list(dict.fromkeys([*searched, path.parent]))
            pending += [(loaded, searched) for loaded in _loaded_by(path, searched, root)]
    return found
