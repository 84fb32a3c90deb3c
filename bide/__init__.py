"""Durable Python runs that wait on people. This is the one public import.

Every name can be imported, and every decorator used, before Django is set up.
"""

import ast
import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bide._names import *  # noqa: F403


def _homes() -> dict[str, str]:
    """Read from the files of `_names` without running them, since most of what they import needs Django."""
    return {
        alias.name: str(statement.module)
        for file in (Path(__file__).parent / "_names").glob("[!_]*.py")
        for statement in ast.parse(file.read_text()).body
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
    }


_HOME = _homes()


def _set_up() -> None:
    """A plain script gets Bide's own settings, unless it has named others."""
    import django
    from django.apps import apps

    if not apps.models_ready:
        os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
        django.setup()


def _export(name: str) -> Any:
    from django.apps import apps

    if name == "testing":
        return importlib.import_module("bide.testing")
    if name not in _HOME:
        raise AttributeError(f"module 'bide' has no attribute {name!r}")
    if apps.models_ready or not _HOME[name].endswith("flows"):
        globals()[name] = getattr(importlib.import_module(_HOME[name]), name)
        return globals()[name]

    def when_called(*args: Any, **kwargs: Any) -> Any:
        _set_up()
        return _export(name)(*args, **kwargs)

    when_called.__name__ = when_called.__qualname__ = name
    return when_called


if not TYPE_CHECKING:  # so that a type checker reports a misspelt name
    __all__ = sorted(_HOME)
    __getattr__ = _export

    def __dir__():
        return __all__
