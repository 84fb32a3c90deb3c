"""System checks for names that both Bide and the project have, and for apps that Bide misses."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from django.apps import AppConfig, apps
from django.contrib.auth import get_user_model
from django.core.checks import CheckMessage, Tags, Warning, register
from django.core.management import find_commands, get_commands
from django.template import TemplateDoesNotExist
from django.template.loader import get_template

from recovery.base.own_apps import REQUIRED_PACKAGES, foreign_origin, is_in_bide, own_apps

_WANTED = {
    "engagement": "notifications and the nightly prune",
    "humantasks": "tasks, the inbox and `bide.urls`",
    "django.contrib.sessions": "signing in to its pages",
    "django.contrib.staticfiles": "the styles and scripts of its pages",
}
_TASK_NAME = re.compile(r"""\bname\s*=\s*["'](bide\.\w+)["']""")


def _other_apps() -> list[AppConfig]:
    return [app for app in apps.get_app_configs() if app not in own_apps()]


def commands_of(app: AppConfig) -> list[str]:
    return find_commands(str(Path(app.path, "management")))


def _libraries_of(app: AppConfig) -> list[str]:
    return [module.name for module in iter_modules([str(Path(app.path, "templatetags"))])]


@register("bide")
def check_apps(**_: Any) -> list[CheckMessage]:
    return [
        Warning(f"Bide needs the app {name} for {use}.", hint="Add it to INSTALLED_APPS.", id="bide.W054")
        for name, use in _WANTED.items()
        if not apps.is_installed(name)
    ]


def _hidden_by_bide(name: str) -> Iterator[Path]:
    for folder in dict.fromkeys(Path(entry).absolute() for entry in sys.path):
        if (folder / f"{name}.py").is_file():
            yield folder / f"{name}.py"
        elif not is_in_bide(folder / name) and any((folder / name).glob("*.py")):
            yield folder / name


@register("bide")
def check_packages(**_: Any) -> list[CheckMessage]:
    """The other way round, `own_apps` has refused to start."""
    first = "Give yours an __init__.py, put its folder first on the path, and leave Bide's `sync` out."
    return [
        Warning(
            f"Bide's package `{name}` hides {place}, so `import {name}` does not find yours.",
            hint=first if name == "sync" else "Rename it, or move it into another package.",
            id="bide.W055",
        )
        for name in (*REQUIRED_PACKAGES, "sync")
        if not foreign_origin(name)
        for place in _hidden_by_bide(name)
    ]


@register("bide")
def check_commands(**_: Any) -> list[CheckMessage]:
    own = {name: app.name for app in own_apps() for name in commands_of(app)}
    found: list[CheckMessage] = []
    for app in _other_apps():
        for name in sorted(own.keys() & commands_of(app)):
            winner = get_commands()[name]
            if winner == own[name]:
                message = f"Bide's command `{name}` hides that of {app.name}."
                hint = f"List {app.name} before Bide's apps in INSTALLED_APPS."
            else:
                message = f"The command `{name}` of {winner} hides Bide's."
                hint = "Silence this if you want it so."
            hint += f' With "bide" in INSTALLED_APPS, `manage.py bide {name}` always runs Bide\'s.'
            found.append(Warning(message, hint=hint, id="bide.W056" if winner == own[name] else "bide.W057"))
    return found


@register("bide")
def check_tables(**_: Any) -> list[CheckMessage]:
    own = {model._meta.db_table for app in own_apps() for model in app.get_models(include_auto_created=True)}
    return [
        Warning(
            f"The table {model._meta.db_table} of {model._meta.label} is also one of Bide's.",
            hint="Give your model another `db_table`, and migrate that before you add Bide.",
            id="bide.W058",
        )
        for app in _other_apps()
        for model in app.get_models(include_auto_created=True)
        if model._meta.db_table in own and model._meta.managed and not model._meta.proxy
    ]


@register("bide")
def check_user_accessors(**_: Any) -> list[CheckMessage]:
    user = get_user_model()
    own: set[str] = set()
    taken = {name for base in user.__mro__[1:] for name in vars(base)}
    taken |= {field.name for field in (*user._meta.fields, *user._meta.many_to_many)}
    for relation in user._meta.related_objects:
        is_own = relation.field.model._meta.app_config in own_apps()
        (own if is_own else taken).add(str(relation.get_accessor_name()))
    return [
        Warning(
            f"Bide adds `{name}` to the user model, which has something else of that name.",
            hint="Rename your field, attribute or `related_name`.",
            id="bide.W059",
        )
        for name in sorted(own & taken)
    ]


@register("bide")
def check_task_names(**_: Any) -> list[CheckMessage]:
    """From the source, since Celery keeps the first task of a name and no trace of a second."""
    return [
        Warning(
            f"{file} names a Celery task {name}. Names that begin with `bide.` are Bide's, and of two tasks "
            "with one name Celery runs only the first.",
            hint="Give your task another name.",
            id="bide.W060",
        )
        for app in _other_apps()
        for file in (*Path(app.path).glob("tasks.py"), *Path(app.path).glob("tasks/**/*.py"))
        for name in _TASK_NAME.findall(file.read_text(errors="replace"))
    ]


@register(Tags.templates)
def check_templates(**_: Any) -> list[CheckMessage]:
    own = {name for app in own_apps() for name in _libraries_of(app)}
    found: list[CheckMessage] = [
        Warning(
            f"{app.name} and Bide both have the template tag library `{name}`, so pages of one will fail.",
            hint="Rename yours.",
            id="bide.W061",
        )
        for app in _other_apps()
        for name in sorted(own.intersection(_libraries_of(app)))
    ]
    if apps.is_installed("humantasks") and not found:
        try:
            get_template("bide/mail/task.txt")
        except TemplateDoesNotExist:
            message = "No template engine finds Bide's templates, so its pages and mail will fail."
            found.append(Warning(message, hint="Give DjangoTemplates APP_DIRS = True.", id="bide.W062"))
    return found
