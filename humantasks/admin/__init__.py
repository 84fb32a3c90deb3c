"""The admin's screens for this app. Importing a module registers its screens."""

from humantasks.admin import people, tasks  # noqa: F401
