"""The `bide` command."""

import importlib
import os
import sys
from contextlib import nullcontext
from importlib.metadata import version

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line

from config.local.load_errors import describe, in_one_line
from recovery.apps import ON_LOAD_ERROR
from recovery.management.base import explain_database_errors
from recovery.observability.outages import Unavailable

_DJANGO_COMMANDS = (["migrate"], ["createsuperuser"], ["changepassword"])
_ONLY_READ = ("runs list", "runs show", "runs logs", "tasks list", "tasks show", "schedules list")


def main() -> None:
    if sys.argv[1:] in (["--version"], ["version"]):  # Django would give its own
        print(version("bide"))
        return
    if sys.argv[1:2] == ["check-worker"]:  # run every few seconds, so it does not set Django up
        importlib.import_module("recovery.management.commands.check-worker").Command().run_from_argv(sys.argv)
        return
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # last, so that a user's own `config` does not hide this one
    try:
        _set_up()
        # Django's own commands need the explanation too, but the user's code keeps its tracebacks.
        with explain_database_errors() if sys.argv[1:2] in _DJANGO_COMMANDS else nullcontext():
            execute_from_command_line(sys.argv)
    except (ImproperlyConfigured, Unavailable) as error:
        sys.exit(str(error))


def _set_up() -> None:
    """`bide up` leaves the flows to the processes that it starts, so that it outlives an error in them."""
    flows = os.environ.pop("BIDE_FLOWS", None) if sys.argv[1:2] == ["up"] else None
    if " ".join(sys.argv[1:3]) in _ONLY_READ:
        ON_LOAD_ERROR.set(_go_on_without)
    try:
        django.setup()
    except (ImproperlyConfigured, Unavailable):
        raise
    except Exception as error:
        sys.exit(describe(error))
    if flows is not None:
        os.environ["BIDE_FLOWS"] = flows


def _go_on_without(module: str, error: Exception) -> None:
    print(f"Note: going on without {module}, which does not load. {in_one_line(error)}", file=sys.stderr)
