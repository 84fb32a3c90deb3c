"""The sentence that explains a launch's state, and its open recovery action."""

from recovery.base.durations import format_moment
from recovery.models import ActionState, Pause, Queue, RecoveryAction
from recovery.runners import leases
from recovery.runners.models import ACTIVE, Launch, LaunchState
from recovery.runners.records import BootstrapStage, Preparation

_STAGE_REASONS = {
    BootstrapStage.ROOT: "Its durable root is being created.",
    BootstrapStage.SNAPSHOT: "Its source is being copied.",
    BootstrapStage.PACK: "Its source is being packed.",
    BootstrapStage.VERIFY: "Its source is being sent to the sandbox and verified.",
    BootstrapStage.STAGE: "Its source is being unpacked.",
    BootstrapStage.READY: "It is about to start.",
}


def reason(launch: Launch) -> str:
    if launch.state == LaunchState.EXITED:
        sentences = [f"It exited with {launch.exit_code}.", launch.stop_reason]
        if launch.keep_until and not launch.cleaned_at:
            sentences.append(f"Its folder is kept until {format_moment(launch.keep_until)}.")
        return " ".join(filter(None, sentences))
    if launch.stop_reason:
        return launch.stop_reason
    if launch.state == LaunchState.RESTARTING:
        return "What is there is being stopped. Then it starts afresh."
    if leases.holds_lease(launch):
        return f"Attempt {launch.attempt} is running."
    if launch.attempt_id:
        record = Preparation.of(launch) if launch.state == LaunchState.PREPARING else None
        return _STAGE_REASONS[record.stage] if record else "A worker is looking at its sandbox."
    if launch.state in ACTIVE and Pause.objects.filter(queue=Queue.IO).exists():
        return "It needs a worker, but the io queue is paused."
    return "It is waiting for a worker to take charge."


def open_action(launch: Launch) -> RecoveryAction | None:
    if launch.state != LaunchState.BLOCKED:
        return None
    return RecoveryAction.objects.filter(subject=str(launch.wait_id), state=ActionState.OPEN).first()
