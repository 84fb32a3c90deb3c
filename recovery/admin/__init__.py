"""The admin's screens for this app. Importing a module registers its screens."""

from recovery.admin import (  # noqa: F401
    actions,
    control,
    gates,
    keys,
    launches,
    memberships,
    queues,
    runs,
    schedules,
    transfers,
    workspaces,
)
