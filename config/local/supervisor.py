"""`bide up` without --reload: says when the code has changed, and starts again a process that has died."""

import os
import subprocess
import time
from collections.abc import Iterable

from bide._local.processes import Process
from config.local.sources import RECORD, Sources, shown
from config.local.stack import Stack, say
from recovery.base.text import listed


class Supervisor:
    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._seen: dict[str, str] = {}
        self._told: dict[str, str] = {}
        self._draining: set[Process] = set()
        self._broken: Sources | None = None  # what the code was when it last failed to load

    def start(self) -> None:
        self._stack.start_processes()

    def supervise(self) -> None:
        while True:
            for _ in range(4):
                time.sleep(0.5)
                self._mention_changes()
            self._revive()

    def _mention_changes(self) -> None:
        """Once for each change, when the files have stayed as they are between two looks."""
        before, self._seen = self._seen, self._stack.changed(but=self._draining)
        if self._seen != before:
            return
        if news := [path for path, now in self._seen.items() if self._told.get(path) != now]:
            say(
                f"{listed_paths(news)} changed, but the old code is still running. Restart `bide up` to load "
                "the new, or use `bide up --reload`, which does that at each save."
            )
        self._told = self._seen

    def _revive(self) -> None:
        stack = self._stack
        stack.revive(stack.services)
        if all(process.running for process in stack.processes):
            return
        if stack.changed():
            if not self._code_loads():
                return
            if stack.changed(but=self._draining):
                say("A process stopped, and your code has changed. All restart, to run the same code.")
                for process in stack.processes:
                    process.ask_to_stop()
                self._draining.update(stack.processes)
        for process in [one for one in self._draining if not one.running]:
            self._draining.remove(process)
            stack.restart(process)
        stack.revive([one for one in stack.processes if one not in self._draining])

    def _code_loads(self) -> bool:
        if self._broken and not self._broken.changed():
            return False
        stack, sources = self._stack, Sources(self._stack.records / "trial")
        command = stack.python("config.local.load_errors")
        environment = stack.environment | {RECORD: str(sources.record)}
        trial = subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, start_new_session=True)
        self._broken = sources if trial.returncode else None
        if self._broken:
            say("A process stopped, and your changed code does not load. It starts again at your fix.")
        return not self._broken


def listed_paths(paths: Iterable[str]) -> str:
    """The paths for a sentence, without the folder of any that is named itself."""
    everything = set(paths)
    return listed(sorted(map(shown, everything - {os.path.dirname(path) for path in everything})))
