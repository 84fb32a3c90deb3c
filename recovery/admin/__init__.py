import recovery.runners.admin
import recovery.transfers.admin  # noqa: F401
from recovery.admin import actions, control, gates, queues, runs, workspaces  # noqa: F401
