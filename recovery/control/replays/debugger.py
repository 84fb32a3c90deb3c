"""`--pdb` and `--run-step`: looking at where a replay stopped, and running its failed step again."""

import inspect
import pdb
from collections.abc import Awaitable, Mapping
from typing import Any

from asgiref.sync import async_to_sync

from recovery.control.replays.read_only import read_only
from recovery.control.replays.stacks import Stack, as_traceback
from recovery.control.replays.verdicts import Finding
from recovery.errors import Misuse
from recovery.runs.context import CURRENT_CALL, CURRENT_RUN, isolated_context
from recovery.runs.fibers import Ending
from recovery.runs.module_origins import is_bides

ARGUMENTS = "bide_args"  # the name of the failed call's arguments at the prompt


def failed_arguments(finding: Finding) -> dict[str, Any] | None:
    if not (finding.failed and finding.failed.given):
        return None
    step, args, kwargs = finding.failed.given
    return dict(step.signature.bind(*args, **kwargs).arguments)


def debug(stack: Stack, arguments: Mapping[str, Any] | None = None) -> None:
    """Open pdb in the innermost of these frames."""
    namespaces = [place.frame.f_globals for place in stack] if arguments is not None else []
    for namespace in namespaces:
        namespace[ARGUMENTS] = arguments
    try:
        with read_only():
            pdb.post_mortem(as_traceback(stack))
    finally:
        for namespace in namespaces:
            namespace.pop(ARGUMENTS, None)


def run_failed_step(finding: Finding) -> Ending:
    """Call the step with the arguments that it had, with no timeout and a read-only database."""
    failed = finding.failed
    if failed is None or failed.given is None:
        raise Misuse("--run-step has nothing to run: this replay did not end at a failed step.")
    step, args, kwargs = failed.given
    if failed.kind != "step" or is_bides(getattr(inspect.getmodule(step.function), "__file__", None) or ""):
        raise Misuse(f"--run-step runs only your own steps, never the {failed.kind} {failed.record}.")

    def call() -> Ending:
        CURRENT_RUN.set(finding.lease)
        CURRENT_CALL.set(failed.record)
        try:
            value = step.function(*args, **kwargs)
            value = async_to_sync(_awaited)(value) if inspect.isawaitable(value) else value
            return Ending(step.result.encode_result(value)[0])
        except (Exception, SystemExit) as error:
            return Ending(error=error)

    with read_only():
        return isolated_context().run(call)


async def _awaited(pending: Awaitable[Any]) -> Any:
    return await pending
