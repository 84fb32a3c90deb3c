"""The deadline that starts a sync. It has its own module because `lifecycle` and `canary` both arm it."""

from recovery.deadlines.registry import DeadlineKind
from recovery.models import Queue

DUE = DeadlineKind("sync.due", Queue.IO)
