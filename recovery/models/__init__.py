"""The engine's tables."""

from recovery.models.actions import Evidence, RecoveryAction
from recovery.models.control import FlowControl, Schedule, Slot
from recovery.models.deadlines import Deadline, Pause, Queue
from recovery.models.deployment import CodeManifest, Count, KeyCheck, Switch
from recovery.models.runs import Call, Receipt, Run, Segment, Straggler
from recovery.models.workspaces import ApiKey, Membership, Role, Workspace

__all__ = [
    "ApiKey",
    "Call",
    "CodeManifest",
    "Count",
    "Deadline",
    "Evidence",
    "FlowControl",
    "KeyCheck",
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
    "Straggler",
    "Switch",
    "Workspace",
]
