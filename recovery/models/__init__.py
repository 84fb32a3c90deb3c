"""The engine's tables."""

from recovery.models.actions import ActionState, Evidence, RecoveryAction
from recovery.models.attempt_logs import AttemptEnd, AttemptLog
from recovery.models.attempts import Claimable
from recovery.models.control import CatchUp, FlowControl, Overlap, Schedule, Slot
from recovery.models.deadlines import JOB_KIND, Deadline, Pause, Queue
from recovery.models.deployment import CodeManifest, Count, FormSubmission, HiddenFlow, KeyCheck, Switch
from recovery.models.files import FileUse, SavedFile
from recovery.models.jobs import Job
from recovery.models.numbers import IN_ORDER, LATEST_FIRST, LATEST_NUMBER, NEXT_NUMBER
from recovery.models.outputs import EventKind, PublishedValue, StreamEvent, Writer
from recovery.models.runs import (
    ATTEMPTED,
    COMPENSATION,
    ENDED,
    FINISHED,
    RESERVED,
    RETRYABLE,
    UNFINISHED,
    WRITTEN,
    Call,
    CallState,
    Closure,
    Heartbeat,
    Origin,
    Receipt,
    ReceiptState,
    Run,
    Segment,
    Status,
    Straggler,
    call_label,
)
from recovery.models.workspaces import (
    DEFAULT_WORKSPACE,
    ApiKey,
    InWorkspace,
    LoginCount,
    Membership,
    Role,
    Workspace,
)
