"""Durable Python runs that wait on people. This is the one public import.

Every name can be imported, and every decorator used, before Django is set up.
"""

import importlib
from typing import TYPE_CHECKING, Any

from bide import _packages

if TYPE_CHECKING:
    from bide._names import *  # noqa: F403

_packages.refuse_hidden_packages()


# Each is imported at its first use. A module named `flows` needs Django's models, and exports only functions.
_EXPORTS = {
    "bide._asgi": "wrap_asgi",
    "engagement.flows": "emit notify",
    "humantasks.agents.decorator": "tool",
    "humantasks.agents.flows": "run_agent",
    "humantasks.agents.tools": "ToolRefused",
    "humantasks.answers": "Answer",
    "humantasks.flows": "ask callback",
    "humantasks.hours": "BusinessHours",
    "humantasks.requests.flows": "requester",
    "recovery.api.long_polls": "LongPolls",
    "recovery.control.schedules.declarations": "schedule",
    "recovery.errors": (
        "BideError Cancelled Conflict FileAltered Forbidden Gone Invalid Misuse NotApplied NotFound "
        "RunFailed StepFailed TimedOut"
    ),
    "recovery.flows": (
        "cancel child compensate gather get heartbeat last_heartbeat map now patched publish race random "
        "receive signal sleep start start_many start_over stream uuid"
    ),
    "recovery.runners.flows": "launch",
    "recovery.runners.public": "GitRevision LaunchFailed LaunchResult Sandbox SandboxUnreachable",
    "recovery.runs.context": "idempotency_key run_id",
    "recovery.runs.decorators": "effect flow step transaction",
    "recovery.runs.file": "File",
    "recovery.runs.limits": "Limit",
    "recovery.runs.outside_reads": "FlowWarning",
    "recovery.runs.stream_restart": "StreamRestart",
    "recovery.transfers.flows": "send_file",
    "recovery.transfers.results": "FileDelivery",
    "recovery.worker.celery_app": "install",
    "recovery.worker.second_app": "celery_app",
    "sync.flows": "indexed search",
    "sync.hits": "Hit",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}


def _set_up() -> None:
    from recovery.base.set_up import set_up

    set_up()


def _export(name: str) -> Any:
    from django.apps import apps

    if name == "testing":
        return importlib.import_module("bide.testing")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'bide' has no attribute {name!r}")
    if _MODULE_OF[name].startswith("sync.") and _packages.lacks_sync(_MODULE_OF[name]):
        return _packages.needs_sync(name)
    if apps.models_ready or not _MODULE_OF[name].endswith("flows"):
        globals()[name] = getattr(importlib.import_module(_MODULE_OF[name]), name)
        return globals()[name]

    def when_called(*args: Any, **kwargs: Any) -> Any:
        _set_up()
        return _export(name)(*args, **kwargs)

    def aio(*args: Any, **kwargs: Any) -> Any:
        _set_up()
        return _export(name).aio(*args, **kwargs)

    vars(when_called)["aio"] = aio
    when_called.__name__ = when_called.__qualname__ = name
    return when_called


if not TYPE_CHECKING:  # so that a type checker reports a misspelt name
    __all__ = sorted(_MODULE_OF)
    __getattr__ = _export

    def __dir__():
        return __all__
