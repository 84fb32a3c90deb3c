"""`bide.launch`, which a flow calls."""

import os
from collections.abc import Mapping, Sequence

from recovery.base.durations import Duration, parse_duration
from recovery.errors import Invalid
from recovery.runners import arguments
from recovery.runners.claims import save_and_arm
from recovery.runners.lifecycle import LAUNCH, RESULT
from recovery.runners.models import Launch
from recovery.runners.public import GitRevision, LaunchResult
from recovery.runners.records import LaunchRequest
from recovery.runners.sandboxes import find_sandbox
from recovery.runs.extension import FlowPass, Lease, Record, awaitable, wait_for
from recovery.values import checked_text

Word = str | os.PathLike[str]


@awaitable
def launch(
    argv: Sequence[Word | int | float],
    *,
    source: GitRevision | Word | None = None,
    sandbox: str = "local",
    env: Mapping[str, Word | int | float] | None = None,
    timeout: Duration | None = None,
    files: Word | Sequence[Word] = (),
    name: str = "launch",
) -> LaunchResult:
    """Start a command in a sandbox, and park until it exits. Raises `TimedOut` or `LaunchFailed`."""
    words, sandbox = arguments.checked_argv(argv), checked_text(sandbox, "sandbox")
    request = LaunchRequest(
        source=arguments.checked_source(source),
        env=arguments.checked_env(env),
        files=arguments.checked_files(files),
        timeout=None if timeout is None else parse_duration(timeout, "timeout"),
    )
    if request.timeout is not None and not request.timeout:
        raise Invalid("timeout", "it must be above zero, or None for no limit")
    shown = str(request.source or "")
    # The command may print them. A short one, as in DEBUG=1, would make a secret of every 1.
    FlowPass("bide.launch()").keep_out_of_exports(value for value in request.env.values() if len(value) >= 8)

    def opened(lease: Lease, wait: Record) -> None:
        find_sandbox(sandbox)
        owner = {"workspace_id": lease.workspace, "run_id": lease.run_id, "wait_id": wait.id}
        save_and_arm(Launch(**owner, sandbox=sandbox, argv=words, source=shown, request=request.encrypted()))

    result: LaunchResult = wait_for(
        LAUNCH,
        name,
        # Not the values of `env`, or a URL's credentials: a deploy may rotate them.
        {"argv": words, "source": shown, "env": sorted(request.env), "files": request.files},
        summary=f"{os.path.basename(words[0])} to finish in the sandbox {sandbox}",
        opened=opened,
        codec=RESULT,
        acts=True,
    )
    return result
