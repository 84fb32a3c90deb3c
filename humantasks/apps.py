import importlib

from django.apps import AppConfig


class HumanTasksConfig(AppConfig):
    name = "humantasks"
    verbose_name = "Human tasks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        importlib.import_module("humantasks.flows")  # registers its kind of wait
