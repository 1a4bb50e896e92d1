"""Whose a file is: the user's project's, a library's, Python's, or evalledger's own."""

import os
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path
from typing import Literal

Owner = Literal["project", "library", "python", "evalledger"]

_ROOT_MARKERS = ("evalledger.toml", "pyproject.toml", ".git")


def _prefixes(*folders: str | Path) -> tuple[str, ...]:
    return tuple({os.path.join(os.path.realpath(folder), "") for folder in folders})


_PATHS = sysconfig.get_paths()
_LIBRARIES = _prefixes(_PATHS["purelib"], _PATHS["platlib"], *site.getsitepackages())
_PYTHON = _prefixes(_PATHS["stdlib"], _PATHS["platstdlib"])
_PACKAGE = Path(sys.modules["evalledger"].__path__[0])
_OWN = _prefixes(_PACKAGE, *filter(Path.is_dir, _PACKAGE.iterdir()))


@cache
def owner_of_file(file: str) -> Owner:
    if file.startswith("<"):  # Code typed at a prompt is the user's.
        return "python" if file.startswith("<frozen") else "project"
    path = os.path.join(os.path.realpath(file), "")
    if path.startswith(_OWN):
        return "evalledger"
    if path.startswith(_LIBRARIES) or {"site-packages", "dist-packages"} & set(Path(path).parts):
        return "library"
    return "python" if path.startswith(_PYTHON) else "project"


def owner_of_module(name: str) -> Owner:
    top = name.partition(".")[0]
    namespace = getattr(sys.modules.get(name), "__dict__", {})
    file = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)
    if file is None:
        if top in sys.stdlib_module_names:
            return "python"
        return "project" if top == name else owner_of_module(top)
    owner = owner_of_file(str(file))
    return "project" if owner == "library" and library_version(top) is None else owner


@cache
def _providers() -> dict[str, list[str]]:
    from importlib.metadata import packages_distributions

    return dict(packages_distributions())


@cache
def library_version(top: str) -> str | None:
    """None where a version would not vouch for the code: the package was installed from a folder
    or a repository, whose code changes while its version stays. It then counts as the project's."""
    from importlib.metadata import PackageNotFoundError, distribution

    try:
        found = [distribution(top)]
    except PackageNotFoundError:
        found = [distribution(name) for name in sorted(set(_providers().get(top, ())))]
    sources = [package.read_text("direct_url.json") or "" for package in found]
    if not found or any('"dir_info"' in text or '"vcs_info"' in text for text in sources):
        return None
    return " ".join(package.version for package in found)


def project_root(folder: Path) -> Path:
    candidates = (folder, *folder.parents)
    return next((c for c in candidates if any((c / m).exists() for m in _ROOT_MARKERS)), folder)
