"""How a launch ends or blocks, and what an operator's choice does. The caller holds the launch's lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from uuid import UUID

import pydantic_core
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from recovery.base import retry
from recovery.claims.recovery_actions import ActionKind
from recovery.errors import Invalid, TimedOut, storable
from recovery.models import Call, CallState, RecoveryAction, Status
from recovery.runners.causes import launch_causes, time_limits
from recovery.runners.claims import lock_launch, save_and_arm
from recovery.runners.messages import Exit, ExitCode
from recovery.runners.models import OPEN, Launch, LaunchState
from recovery.runners.public import LaunchFailed, LaunchResult
from recovery.runners.verdicts import Verdict
from recovery.runs.extension import (
    Aftermath,
    WaitKind,
    block_wait,
    end_run,
    fail_wait,
    resolve_wait,
    unblock,
    unblock_wait,
    wake_run,
)
from recovery.values import Codec

KEEP_OMITTED = timedelta(days=1)
RESULT = Codec(LaunchResult)
_EXIT_CODE = Codec(ExitCode)


@contextmanager
def _reopened(launch: Launch, resolution: str) -> Iterator[None]:
    """If the launch is blocked, make its wait a wait again, and afterwards let the run replay."""
    blocked = unblock_wait(launch.wait_id)
    if blocked:
        BLOCKED.close(launch.wait_id, resolution)
    yield
    if blocked:
        unblock(launch.run_id)


def close(launch: Launch, state: LaunchState, reason: str = "") -> None:
    """End a launch. Its next reconcile kills any processes that are left, and removes its folder."""
    retry.resume(launch)
    launch.state, launch.stop_reason, launch.finished_at = state, storable(reason), timezone.now()
    launch.request, launch.lease_owner, launch.lease_expires_at = "", None, None
    save_and_arm(launch, launch.keep_until)


def _close_with_result(launch: Launch, result: LaunchResult, reason: str = "") -> None:
    launch.exit_code = result.exit_code
    with _reopened(launch, LaunchState.EXITED):
        close(launch, LaunchState.EXITED, reason)
        # Not through the codec: the runner's own limits bound it, and a result is never refused.
        resolve_wait(launch.wait_id, pydantic_core.to_json(result, bytes_mode="base64").decode())


def _close_with_error(launch: Launch, state: LaunchState, error: Exception) -> None:
    with _reopened(launch, state):
        close(launch, state, str(error))
        fail_wait(launch.wait_id, error)


def record_exit(launch: Launch, ending: Exit) -> None:
    if ending.timed_out or ending.code is None:
        time_out(launch)
        return
    if ending.keep:
        launch.keep_until = timezone.now() + KEEP_OMITTED
    _close_with_result(
        launch, LaunchResult(ending.code, launch.output_text, ending.files, ending.omitted, launch.attempt)
    )


def time_out(launch: Launch) -> None:
    _close_with_error(
        launch, LaunchState.TIMED_OUT, TimedOut("The command ran past its timeout, and was stopped.")
    )


def fail(launch: Launch, error: LaunchFailed) -> None:
    _close_with_error(launch, LaunchState.FAILED, LaunchFailed(str(error)))


def block(launch: Launch, why: str) -> None:
    """Block a launch for an operator. Its run replays, finds a call with an unknown outcome, and blocks."""
    launch.state, launch.verdict, launch.stop_reason = LaunchState.BLOCKED, Verdict.AMBIGUOUS, storable(why)
    reason = storable(f"The launch in the sandbox {launch.sandbox} is blocked ({Verdict.AMBIGUOUS}). {why}")
    block_wait(launch.wait_id, reason)
    BLOCKED.open(launch.wait_id, reason, workspace=launch.workspace_id, run_id=launch.run_id)
    save_and_arm(launch)
    wake_run(launch.run_id)


def _open_launch(wait_id: UUID) -> Launch | None:
    key = Launch.objects.filter(wait_id=wait_id, state__in=OPEN).values_list("id", flat=True).first()
    return lock_launch(key) if key else None


def _abandon(wait_id: UUID, state: CallState) -> None:
    if launch := _open_launch(wait_id):
        BLOCKED.close(wait_id, LaunchState.CANCELLED)
        close(launch, LaunchState.CANCELLED, "Its run no longer waits for it.")


def _not_yet_stopped(waits: QuerySet[Call]) -> QuerySet[Call]:
    ended_early = Launch.objects.filter(cleaned_at=None).exclude(state=LaunchState.EXITED)
    return waits.filter(Exists(ended_early.filter(wait=OuterRef("pk"))), kind="launch")


def _aftermath(wait_id: UUID) -> Aftermath:
    """A start is counted before it is made, and a launch that has ended can count no more."""
    launches = list(Launch.objects.filter(wait_id=wait_id).defer("output", "checkpoint").order_by("id"))
    if not launches:
        return Aftermath(["Its launch has been deleted, so what it did is not known."])
    begun = [launch for launch in launches if launch.attempt or launch.verdict == Verdict.AMBIGUOUS]
    happened = [
        f"The launch {launch.id} in the sandbox {launch.sandbox} is {launch.state}. "
        f"Starts: {launch.attempt}. Bytes of output: {launch.output_bytes:,}."
        for launch in begun
    ]
    running = any(launch.cleaned_at is None for launch in begun)
    return Aftermath(happened, "its processes to be stopped" if running else "")


LAUNCH = WaitKind(
    "launch",
    abandoned=_abandon,
    under_way=_not_yet_stopped,
    aftermath=_aftermath,
    causes=launch_causes,
    time_limits=time_limits,
)


def _parse_result(launch: Launch, result: Any) -> LaunchResult:
    """Parse the result that an operator gives: an exit code, or an object with a result's fields."""
    given = dict(result) if isinstance(result, dict) else {"exit_code": result}
    if set(given) - {"exit_code", "output", "files"} or isinstance(given.get("exit_code"), bool | None):
        raise Invalid("result", 'give the exit code, or an object with "exit_code", "output" and "files"')
    _EXIT_CODE.encode(given["exit_code"], "result")
    known = {"output": launch.output_text, "attempts": launch.attempt}
    stated: LaunchResult = RESULT.decode(RESULT.encode(known | given, "result"), "result")
    return stated


def _apply_resolution(action: RecoveryAction, resolution: str, result: Any) -> None:
    launch = _open_launch(UUID(action.subject))
    assert launch, "a launch that ends closes its action"
    if resolution == "cancel":
        end_run(launch.run, Status.CANCELLED, f"Cancelled by {action.resolved_by}.")
    elif resolution == "record_result":
        _close_with_result(
            launch, _parse_result(launch, result), f"{action.resolved_by} recorded this result."
        )
    else:
        with _reopened(launch, resolution):
            retry.resume(launch)
            active = LaunchState.RUNNING if launch.attempt else LaunchState.PREPARING
            launch.state = LaunchState.RESTARTING if resolution == "restart" else active
            save_and_arm(launch)


BLOCKED = ActionKind(
    Verdict.AMBIGUOUS.value,
    {
        "look_again": "Look at the sandbox again.",
        "restart": "Stop what is there, and start the command afresh with no checkpoint.",
        "record_result": "Stop what is there, and go on with the exit code given as the result.",
        "cancel": "Stop what is there, and cancel the run.",
    },
    _apply_resolution,
    takes_result=["record_result"],
)
