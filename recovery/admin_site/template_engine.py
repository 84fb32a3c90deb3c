"""The template engine of Bide's own site. It knows Bide, Unfold and Django, and no theme or override."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from django.conf import settings
from django.forms.renderers import get_default_renderer
from django.template import TemplateDoesNotExist
from django.template.backends.django import DjangoTemplates

from recovery.base import compat
from recovery.base.own_apps import own_apps

_drawing: ContextVar[bool] = ContextVar("bide_drawing", default=False)
_LIBRARIES = ("unfold", "django.contrib.admin", "django.contrib.auth", "django.forms", "django")
_PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]


class _Engine(DjangoTemplates):
    def get_template(self, template_name: str) -> Any:
        if template_name.startswith("bide/mail/"):  # the project's to override, whichever page sends it
            raise TemplateDoesNotExist(template_name, backend=self)
        return super().get_template(template_name)


@cache
def _engine() -> _Engine:
    names = [*(app.name for app in own_apps()), *_LIBRARIES]
    folders = {name: Path(str(import_module(name).__file__)).parent for name in names}
    libraries = {
        module.name: f"{name}.templatetags.{module.name}"
        for name, folder in folders.items()
        for module in iter_modules([str(folder / "templatetags")])
        if hasattr(import_module(f"{name}.templatetags.{module.name}"), "register")
    }
    options = {
        "context_processors": _PROCESSORS,
        "libraries": libraries | {"static": "recovery.admin_site.assets"},
        "debug": settings.DEBUG,
    }
    dirs = [folder / "templates" for folder in folders.values()]
    return _Engine({"NAME": "bide", "DIRS": dirs, "APP_DIRS": False, "OPTIONS": options})


@contextmanager
def own_templates() -> Iterator[None]:
    """Within this, and in this context alone, Bide's engine is asked first for each template.

    Unfold's tags and widgets call Django's loader and the default form renderer, and take no engine.
    """
    _hook_loader()
    _hook_renderer(get_default_renderer())
    token = _drawing.set(True)
    try:
        yield
    finally:
        _drawing.reset(token)


@cache
def _hook_loader() -> None:
    compat.prepend_template_engines(lambda: [_engine()] if _drawing.get() else [])


@cache
def _hook_renderer(renderer: Any) -> None:
    usual = renderer.get_template

    def get_template(template_name: str) -> Any:
        if _drawing.get():
            with suppress(TemplateDoesNotExist):
                return _engine().get_template(template_name)
        return usual(template_name)

    renderer.get_template = get_template
