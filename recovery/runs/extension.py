"""The engine's interface for the other apps, which import nothing else from `recovery.runs`.

| To | Use |
|---|---|
| Declare a kind of wait | `WaitKind` |
| Open a wait | `wait_for` in a flow, `add_wait` outside one |
| End a wait | `resolve_wait`, `answer_wait`, `fail_wait`, `expire_wait`, `withdraw_wait` |
| Write to the database once, with the history | `record_once` |
| Claim an effect | `GatedEffect` in a flow, `claim_external_effect` outside one |
| Read the database from a flow, or end its pass | `FlowPass` |
| Hear that a run failed, blocked or was cancelled | `run_stopped` |
"""

from recovery.runs.attempts import AttemptResult
from recovery.runs.blocks import FAIL, retry_or_fail, unblock
from recovery.runs.branches import gather
from recovery.runs.calls import record_once, timeout_at, wait_for
from recovery.runs.context import (
    CURRENT_CALL,
    CURRENT_RUN,
    current_workspace,
    idempotency_key,
    in_flow,
    require_flow,
    run_id,
)
from recovery.runs.decorators import flow, step
from recovery.runs.definitions import Policy, Step
from recovery.runs.external_calls import CallPosition, add_wait, claim_external_effect, settle_external_effect
from recovery.runs.flow_pass import FlowPass
from recovery.runs.gated_effects import GatedEffect
from recovery.runs.halts import Diverged
from recovery.runs.history import Lease, Record
from recovery.runs.lifecycle import end_run, run_stopped
from recovery.runs.monitor import unmonitored
from recovery.runs.queries import lock_run, wake_run
from recovery.runs.races import expire_rivals, is_being_decided, lock_races, race_winner
from recovery.runs.signals import RESERVED, Accepted, accept_signal, answer_wait, wait_for_signal
from recovery.runs.start import start_run
from recovery.runs.steps import PreparatoryStep, run_step
from recovery.runs.unknown_effects import EXTERNAL_EFFECT
from recovery.runs.waits import (
    WaitKind,
    block_wait,
    expire_wait,
    fail_wait,
    lock_wait,
    replace_wait,
    resolve_wait,
    set_shown,
    unblock_wait,
    withdraw_wait,
)

__all__ = [
    "CURRENT_CALL",
    "CURRENT_RUN",
    "EXTERNAL_EFFECT",
    "FAIL",
    "RESERVED",
    "Accepted",
    "AttemptResult",
    "CallPosition",
    "Diverged",
    "FlowPass",
    "GatedEffect",
    "Lease",
    "Policy",
    "PreparatoryStep",
    "Record",
    "Step",
    "WaitKind",
    "accept_signal",
    "add_wait",
    "answer_wait",
    "block_wait",
    "claim_external_effect",
    "current_workspace",
    "end_run",
    "expire_rivals",
    "expire_wait",
    "fail_wait",
    "flow",
    "gather",
    "idempotency_key",
    "in_flow",
    "is_being_decided",
    "lock_races",
    "lock_run",
    "lock_wait",
    "race_winner",
    "record_once",
    "replace_wait",
    "require_flow",
    "resolve_wait",
    "retry_or_fail",
    "run_id",
    "run_step",
    "run_stopped",
    "set_shown",
    "settle_external_effect",
    "start_run",
    "step",
    "timeout_at",
    "unblock",
    "unblock_wait",
    "unmonitored",
    "wait_for",
    "wait_for_signal",
    "wake_run",
    "withdraw_wait",
]
