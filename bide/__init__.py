"""Durable Python runs that wait on people. This is the one public import.

Every name can be imported, and every decorator used, before Django is set up.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from humantasks.answers import Answer as Answer
    from humantasks.flows import ask as ask
    from recovery.errors import BideError as BideError
    from recovery.errors import Conflict as Conflict
    from recovery.errors import Forbidden as Forbidden
    from recovery.errors import Gone as Gone
    from recovery.errors import Invalid as Invalid
    from recovery.errors import Misuse as Misuse
    from recovery.errors import NotApplied as NotApplied
    from recovery.errors import NotFound as NotFound
    from recovery.errors import RunFailed as RunFailed
    from recovery.errors import StepFailed as StepFailed
    from recovery.errors import TimedOut as TimedOut
    from recovery.flows import cancel as cancel
    from recovery.flows import child as child
    from recovery.flows import gather as gather
    from recovery.flows import now as now
    from recovery.flows import race as race
    from recovery.flows import receive as receive
    from recovery.flows import signal as signal
    from recovery.flows import sleep as sleep
    from recovery.flows import start as start
    from recovery.runs.context import idempotency_key as idempotency_key
    from recovery.runs.context import run_id as run_id
    from recovery.runs.definitions import effect as effect
    from recovery.runs.definitions import flow as flow
    from recovery.runs.definitions import step as step
    from recovery.worker import install as install

# A module whose name ends in `flows` needs Django's models, and exports only functions. No other does.
_MODULES = {
    "humantasks.answers": "Answer",
    "humantasks.flows": "ask",
    "recovery.errors": "BideError Conflict Forbidden Gone Invalid Misuse NotApplied NotFound RunFailed "
    "StepFailed TimedOut",
    "recovery.flows": "cancel child gather now race receive signal sleep start",
    "recovery.runs.context": "idempotency_key run_id",
    "recovery.runs.definitions": "effect flow step",
    "recovery.worker": "install",
}
_HOME = {name: module for module, names in _MODULES.items() for name in names.split()}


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
