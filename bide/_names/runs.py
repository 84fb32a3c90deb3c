from recovery.control.declared import schedule as schedule
from recovery.errors import (
    BideError as BideError,
    Conflict as Conflict,
    Forbidden as Forbidden,
    Gone as Gone,
    Invalid as Invalid,
    Misuse as Misuse,
    NotApplied as NotApplied,
    NotFound as NotFound,
    RunFailed as RunFailed,
    StepFailed as StepFailed,
    TimedOut as TimedOut,
)
from recovery.flows import (
    cancel as cancel,
    child as child,
    compensate as compensate,
    gather as gather,
    now as now,
    patched as patched,
    race as race,
    random as random,
    receive as receive,
    signal as signal,
    sleep as sleep,
    start as start,
    start_many as start_many,
    start_over as start_over,
    uuid as uuid,
)
from recovery.runs.context import idempotency_key as idempotency_key, run_id as run_id
from recovery.runs.definitions import effect as effect, flow as flow, step as step
from recovery.runs.limits import Limit as Limit
from recovery.runs.mistakes import FlowWarning as FlowWarning
from recovery.worker import install as install
