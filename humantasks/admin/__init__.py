"""The admin's screens for this app. Importing a module registers its screens."""

from humantasks.admin import (  # noqa: F401
    mentions,
    people,
    tasks,
)
