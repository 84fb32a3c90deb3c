"""The admin's screens for this app. Importing a module registers its screens."""

from recovery.admin import actions, control, gates, launches, queues, runs, schedules, transfers, workspaces  # noqa: F401
