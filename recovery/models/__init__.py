from recovery.models.actions import Evidence, RecoveryAction
from recovery.models.control import FlowControl, Schedule, Slot
from recovery.models.deadlines import Deadline, Pause, Queue
from recovery.models.operation import Count, Switch
from recovery.models.runs import Call, Receipt, Run, Segment
from recovery.models.workspaces import ApiKey, Membership, Role, Workspace

__all__ = [
    "ApiKey",
    "Call",
    "Count",
    "Deadline",
    "Evidence",
    "FlowControl",
    "Membership",
    "Pause",
    "Queue",
    "Receipt",
    "RecoveryAction",
    "Role",
    "Run",
    "Schedule",
    "Segment",
    "Slot",
    "Switch",
    "Workspace",
]
