"""Flows for real workers."""

import os

import bide
from recovery.base.shutdown import draining
from recovery.runners import bootstrap, sources
from recovery.runners.models import Launch
from tests.support.ledger import eventually, ledger


@bide.flow
def runners_shell(
    script: str, label: str = "", sandbox: str = "local", source: str | None = None
) -> list[str]:
    env = {"LEDGER": ledger.folder, "LABEL": label}
    result = bide.launch(["sh", "-c", script, label], env=env, sandbox=sandbox, source=source)
    return [str(result.exit_code), str(result.attempts), result.output]


def _held_until_sigterm(work, launch_of):
    """A launch that is labelled with a stage stays inside that stage until the worker is told to stop."""

    def held(*arguments, **options):
        launch = Launch.objects.get(id=launch_of(*arguments))
        if launch.argv[-1] == launch.preparation["stage"]:
            ledger.note(f"inside {launch.argv[-1]}")
            eventually(draining, 120)
        return work(*arguments, **options)

    return held


def _by_scratch(first, path, *_):
    return path.parent.name.removeprefix("bide-source-").partition(".")[0]


if os.environ.get("HOLD_STAGES"):
    for _name in ("observe", "call"):
        setattr(
            bootstrap, _name, _held_until_sigterm(getattr(bootstrap, _name), lambda launch, *_: launch.id)
        )
    for _name in ("copy_folder", "pack"):
        setattr(sources, _name, _held_until_sigterm(getattr(sources, _name), _by_scratch))
