from recovery.admin import actions, control, gates, launches, queues, runs, transfers, workspaces  # noqa: F401
