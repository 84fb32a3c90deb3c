"""The names of `bide._EXPORTS`, for type checkers and editors. A test keeps the two alike."""

from bide._asgi import wrap_asgi as wrap_asgi
from engagement.flows import emit as emit, notify as notify
from humantasks.agents.decorator import tool as tool
from humantasks.agents.flows import run_agent as run_agent
from humantasks.agents.tools import ToolRefused as ToolRefused
from humantasks.answers import Answer as Answer
from humantasks.flows import ask as ask, callback as callback
from humantasks.hours import BusinessHours as BusinessHours
from humantasks.requests.flows import requester as requester
from recovery.api.long_polls import LongPolls as LongPolls
from recovery.control.schedules.declarations import schedule as schedule
from recovery.errors import (
    BideError as BideError,
    Cancelled as Cancelled,
    Conflict as Conflict,
    FileAltered as FileAltered,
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
    get as get,
    heartbeat as heartbeat,
    last_heartbeat as last_heartbeat,
    map as map,
    now as now,
    patched as patched,
    publish as publish,
    race as race,
    random as random,
    receive as receive,
    signal as signal,
    sleep as sleep,
    start as start,
    start_many as start_many,
    start_over as start_over,
    stream as stream,
    uuid as uuid,
)
from recovery.runners.flows import launch as launch
from recovery.runners.public import (
    GitRevision as GitRevision,
    LaunchFailed as LaunchFailed,
    LaunchResult as LaunchResult,
    Sandbox as Sandbox,
    SandboxUnreachable as SandboxUnreachable,
)
from recovery.runs.context import idempotency_key as idempotency_key, run_id as run_id
from recovery.runs.decorators import effect as effect, flow as flow, step as step, transaction as transaction
from recovery.runs.file import File as File
from recovery.runs.limits import Limit as Limit
from recovery.runs.outside_reads import FlowWarning as FlowWarning
from recovery.runs.stream_restart import StreamRestart as StreamRestart
from recovery.transfers.flows import send_file as send_file
from recovery.transfers.results import FileDelivery as FileDelivery
from recovery.worker.celery_app import install as install
from recovery.worker.second_app import celery_app as celery_app
from sync.flows import indexed as indexed, search as search
from sync.hits import Hit as Hit
