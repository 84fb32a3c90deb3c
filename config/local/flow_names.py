"""`--flows` takes modules, and also files, as the shell completes them."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from django.core.management import CommandError


def modules_and_folders(names: list[str], folders: list[str]) -> tuple[list[str], list[str]]:
    """The modules to import, and `folders` with those in which the files outside this one are found."""
    modules, folders, here = [], list(folders), Path.cwd().resolve()
    for name in names:
        if not name.endswith(".py") and os.sep not in name:
            modules.append(name)
            continue
        path = Path(name).expanduser().resolve()
        if not path.exists():
            raise CommandError(f"--flows: there is no file {name}.")
        path = path.parent if path.name == "__init__.py" else path
        root = here if here in path.parents else _import_root(path)
        parts = path.relative_to(root).with_suffix("").parts
        if root != here:
            folders += [] if str(root) in folders else [str(root)]
            _refuse_if_hidden(name, parts[0], root, [*sys.path, str(here), *folders])
        modules.append(".".join(parts))
    return modules, folders


def _import_root(path: Path) -> Path:
    """The folder above the file's outermost package."""
    return next(folder for folder in path.parents if not (folder / "__init__.py").exists())


def _refuse_if_hidden(name: str, top: str, root: Path, search: list[str]) -> None:
    if "." in top or len(top.replace(",", " ").split()) != 1:
        raise CommandError(f"--flows: Python cannot import {name} by the name {top!r}. Rename it.")
    found = PathFinder.find_spec(top, search)
    if (
        found
        and found.origin
        and Path(found.origin).resolve() not in (root / f"{top}.py", root / top / "__init__.py")
    ):
        raise CommandError(f"--flows: importing {top} would find {found.origin}, not {name}. Rename one.")
