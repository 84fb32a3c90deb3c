"""For INSTALLED_APPS, as "bide.beat.Beat"."""

from importlib import import_module

from django.apps import apps
from django_celery_beat.apps import BeatConfig


class Beat(BeatConfig):
    """`django_celery_beat` without the screens that it would add to the project's admin."""

    def ready(self) -> None:
        from django.contrib import admin

        super().ready()  # type: ignore[no-untyped-call]
        import_module("django_celery_beat.admin")
        for model in apps.get_app_config(self.label).get_models():
            if admin.site.is_registered(model):
                admin.site.unregister(model)
