"""`bide up --reload`: replaces the worker and the web server when the user's code changes.

The new processes import the code first. Only if that works are the old ones told to stop, and the new ones
to serve. An old worker is never killed for a reload, so it finishes the steps that it has in hand.
"""

import itertools
import math
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass

from config.local.forks import Fork, ForkServer
from config.local.roles import Loaded
from config.local.sources import Sources
from config.local.stack import Stack, say
from config.local.supervisor import listed_paths

_POLL = 0.1  # seconds, and also how long files must stay as they are for a burst of saves to be over
_SLOW = 10  # seconds after which a slow import, or an old worker that is still busy, is mentioned
_LONGEST_REQUEST = 70  # a long poll has ended by then, and the reader of an event stream reconnects
_LONGEST_PAUSE = 60


@dataclass
class _Retired:
    fork: Fork
    since: float
    mentioned: bool = False


class Reloader:
    def __init__(self, stack: Stack) -> None:
        self._stack, self._flows = stack, stack.environment["BIDE_FLOWS"]
        self._servers: dict[str, ForkServer] = {}
        self._spares: dict[str, Fork] = {}
        self._loading: dict[str, Fork] = {}
        self._serving: dict[str, Fork] = {}
        self._retired: list[_Retired] = []
        self._libraries: list[str] = []
        self._attempts = itertools.count()
        self._first_error: str | None = None
        self._began, self._pause, self._retry_at = 0.0, 0.0, math.inf
        self._revived = 0.0
        self._settings_changed: dict[str, str] = {}

    def start(self) -> None:
        say("Starting the worker and the web server.")
        self._listener = socket.create_server(("127.0.0.1", self._stack.port), backlog=2048)
        self._servers["worker"] = ForkServer(self._stack, "worker")
        self._servers["web"] = ForkServer(self._stack, "web", self._listener.fileno())
        self._stack.spawn("beat", "celery", "-A", "config", "--quiet", "beat", flows=False)
        self._fork_spares()
        for role, server in self._servers.items():
            server.process.wait_until(lambda: bool(self._spares[role].said("pid")))  # noqa: B023
        self._sources = self._new_sources()
        self._first_error = self._replace()

    def supervise(self) -> None:
        say("Watching your code. Each save reloads it.")
        if self._first_error:
            self._show(self._first_error)
        while True:
            self._rest(_POLL)
            if saved := self._saved():
                self._pause = 0
                self._reload(f"Reloading: {listed_paths(self._after_the_burst(saved))} changed.")
            elif time.monotonic() >= self._retry_at:
                self._reload("Starting the worker and the web server again.")
            else:
                self._notice_deaths()

    def _saved(self) -> dict[str, str]:
        return self._sources.changed() | self._sources.touched()

    def _after_the_burst(self, saved: dict[str, str]) -> dict[str, str]:
        while True:
            self._rest(_POLL)
            now = self._saved()
            if not now or now == saved:
                return saved
            saved = now

    def _reload(self, why: str) -> None:
        say(why)
        began, self._retry_at = time.monotonic(), math.inf
        if error := self._replace():
            self._show(error)
        elif all(fork.running for fork in self._serving.values()):
            say(f"Reloaded in {time.monotonic() - began:.1f} s.")

    def _show(self, error: str) -> None:
        worker = self._serving.get("worker")
        state = (
            "The last code that loaded is still running" if worker else "No flow is running, and runs wait"
        )
        say(f"\n{error}\n\nYour code did not load. {state}. Save a fix, and it will be loaded.")

    def _new_sources(self) -> Sources:
        return Sources(self._stack.records / f"load-{next(self._attempts)}")

    def _replace(self) -> str | None:
        """Load the code as it is now, and have it take over. Returns the error if it does not load."""
        while True:
            self._sources.record.unlink(missing_ok=True)
            self._sources = self._new_sources()
            reports = self._load(self._flows, self._sources, roles=tuple(self._servers))
            if changed := self._sources.changed():  # saved again meanwhile
                self._discard(self._loading)
                self._after_the_burst(changed)
            elif any(report.needs_fresh_start for report in reports):
                self._discard(self._loading)
                self._libraries = []
            else:
                break
        self._sources.touched()
        if error := next((report.error for report in reports if report.error), None):
            self._discard(self._loading)
            if "web" not in self._serving:
                # The pages work without the flows. A worker without them would block each run that it took.
                self._load("", Sources(self._stack.records / "no-flows"), roles=("web",))
                self._take_over()
        else:
            self._libraries = reports[0].libraries
            self._take_over()
        self._fork_spares()
        return error

    def _fork_spares(self) -> None:
        for role, server in self._servers.items():
            if role in self._spares and not self._spares[role].running:
                self._spares.pop(role).kill()
            if role not in self._spares:
                self._spares[role] = server.fork()
                self._spares[role].tell("preload", self._libraries)

    def _load(self, flows: str, sources: Sources, roles: tuple[str, ...]) -> list[Loaded]:
        """Have the spares import the code. A save ends the wait, since an import may never end."""
        self._fork_spares()
        self._loading = {role: self._spares.pop(role) for role in roles}
        forks = list(self._loading.values())
        for fork in forks:
            fork.tell("load", flows, str(sources.record))

        def is_over() -> bool:
            return all(fork.said("loaded") or not fork.running for fork in forks) or bool(sources.changed())

        if not self._wait(is_over, _SLOW):
            say(f"Importing your code has taken {_SLOW} s so far. A save starts it afresh.")
            self._wait(is_over)
        died = Loaded("The process ended while it imported your code.")
        return [fork.said("loaded") or died for fork in forks]

    def _take_over(self) -> None:
        for role in self._loading.keys() & self._serving.keys():
            self._serving[role].ask_to_stop()
            self._retired.append(_Retired(self._serving.pop(role), time.monotonic()))
        while self._loading:
            role, fork = self._loading.popitem()
            self._serving[role] = fork
            fork.tell("serve")
        self._wait(lambda: all(fork.said("ready") or not fork.running for fork in self._serving.values()))
        self._began = time.monotonic()

    def _notice_deaths(self) -> None:
        """Both processes are replaced, since the files may no longer hold what the survivor loaded."""
        for role, fork in list(self._serving.items()):
            if not fork.running:
                self._serving.pop(role).kill()
                was_steady = time.monotonic() - self._began > _LONGEST_PAUSE
                self._pause = 1 if was_steady else min(max(2 * self._pause, 1), _LONGEST_PAUSE)
                self._retry_at = time.monotonic() + self._pause
                say(f"The {role} process stopped. It starts again in {self._pause:g} s, or at the next save.")

    def _wait(self, is_over: Callable[[], bool], seconds: float = math.inf) -> bool:
        give_up = time.monotonic() + seconds
        while not is_over():
            if time.monotonic() > give_up:
                return False
            self._rest(0.02)
        return True

    def _rest(self, seconds: float) -> None:
        """Sleep, and look after what does not depend on the code."""
        time.sleep(seconds)
        self._reap()
        if time.monotonic() > self._revived + 2:
            self._revived = time.monotonic()
            self._stack.revive()
            if (changed := self._stack.changed()) and changed != self._settings_changed:
                names = listed_paths(changed)
                say(f"{names} changed. The settings import that, so restart `bide up` to load it.")
            self._settings_changed = changed

    def _reap(self) -> None:
        for old in list(self._retired):
            waited = time.monotonic() - old.since
            if not old.fork.running or (old.fork.role == "web" and waited > _LONGEST_REQUEST):
                old.fork.kill()
                self._retired.remove(old)
            elif old.fork.role == "worker" and waited > _SLOW and not old.mentioned:
                old.mentioned = True
                say(f"The worker of an earlier save, process {old.fork.pid}, is still finishing its steps.")

    def _discard(self, forks: dict[str, Fork]) -> None:
        while forks:
            forks.popitem()[1].kill()

    def stop(self, patience: float) -> None:
        """Workers get `patience` seconds to finish the steps in hand, and requests get five."""
        self._discard(self._spares)
        self._discard(self._loading)
        forks = [*self._serving.values(), *(old.fork for old in self._retired)]
        for fork in forks:
            fork.ask_to_stop()
        began = time.monotonic()
        for fork in sorted(forks, key=lambda fork: fork.role != "web"):
            while fork.running and time.monotonic() < began + (5 if fork.role == "web" else patience):
                time.sleep(0.05)
            fork.kill()
