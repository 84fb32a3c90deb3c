"""The deadline at which a repository is synced. The canary arms it too, so it is declared below both."""

from recovery.deadlines.registry import DeadlineKind
from recovery.models import Queue

DUE = DeadlineKind("sync.due", Queue.IO)
