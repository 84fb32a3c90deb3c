"""The engine's interface for the other apps, which import nothing else from `recovery.runs`.

| To | Use |
|---|---|
| Declare a kind of wait | `WaitKind` |
| Say why a wait has not ended | `Cause`, `Link`, `stalled`, `queue_trouble`, `needs_review` |
| Open a wait | `wait_for` in a flow, `add_wait` outside one |
| End a wait | `resolve_wait`, `answer_wait`, `fail_wait`, `expire_wait`, `withdraw_wait` |
| Write to the database once, with the history | `record_once` |
| Claim an effect | `GatedEffect` in a flow, `claim_external_effect` outside one |
| Read the database from a flow, or end its pass | `FlowPass` |
| Hear that a run failed, blocked or was cancelled | `run_stopped` |
| Erase rows with a run, or refuse that | `erasing`, `erase_rows`, `not_yet` |
"""

from recovery.models import RESERVED
from recovery.runs.attempts import AttemptResult
from recovery.runs.blocks import FAIL, retry_or_fail, unblock
from recovery.runs.calls import record_once, timeout_at, wait_for
from recovery.runs.causes import (
    Cause,
    Link,
    Reader,
    needs_review,
    open_actions,
    queue_trouble,
    quoted,
    stalled,
)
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
from recovery.runs.definitions import FLOWS, Flow, Policy, Step
from recovery.runs.erased_rows import erase_rows, erasing, not_yet
from recovery.runs.external_calls import CallPosition, add_wait, claim_external_effect, settle_external_effect
from recovery.runs.fan_out import gather
from recovery.runs.file import File
from recovery.runs.flow_pass import FlowPass
from recovery.runs.gated_effects import GatedEffect
from recovery.runs.halts import Diverged
from recovery.runs.history import EFFECT_KINDS, Lease, Record
from recovery.runs.lifecycle import cancel_run, end_run, lock_latest, run_stopped
from recovery.runs.monitor import unmonitored
from recovery.runs.outputs import stream
from recovery.runs.progress import attempt_memo
from recovery.runs.queries import lock_run, wake_run
from recovery.runs.rivals import expire_rivals, is_being_decided, lock_races, race_winner
from recovery.runs.signals import Accepted, accept_signal, answer_wait, wait_for_signal
from recovery.runs.start import start_run
from recovery.runs.step_callers import own_step
from recovery.runs.steps import PreparatoryStep, run_step
from recovery.runs.twins import awaitable, awaitable_method
from recovery.runs.unknown_effects import EXTERNAL_EFFECT
from recovery.runs.waits import (
    Aftermath,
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
