from recovery.admin import actions, gates, queues, runs, workspaces  # noqa: F401
