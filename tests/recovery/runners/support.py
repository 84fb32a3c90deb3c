import os
import signal
import socket
from contextlib import contextmanager

import bide
from recovery.models import Evidence
from recovery.runners.models import Launch
from recovery.runners.remote import processes
from recovery.runners.remote.root import Root
from tests.support.flows import as_flow
from tests.support.ledger import eventually, ledger

# Notes its start, then stays until the test releases the gate `end`.
STARTED = 'echo "start $BIDE_ATTEMPT" >> "$LEDGER/entries"'
HOLD = 'while [ ! -e "$LEDGER/end.open" ]; do sleep 0.2; done'
# A child, a grandchild that leaves the session, and an orphan with an empty environment.
FAMILY = """
sh -c 'setsid sleep 600 & echo "pid $!" >> "$LEDGER/entries"; wait' &
echo "pid $!" >> "$LEDGER/entries"
(env -i sleep 600 & echo "pid $!" >> "$LEDGER/entries")
echo "pid $$" >> "$LEDGER/entries"
"""


@contextmanager
def closed_port():
    """An address of our own that refuses every connection, as Bide's does during an outage."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def end_all(folder):
    for path in folder.glob("*"):
        Root(path).end_tree()


def is_alive(pid):
    return processes.read(pid) is not None


def family():
    def pids():
        return [int(entry.split()[1]) for entry in ledger.entries if entry.startswith("pid ")]

    eventually(lambda: len(pids()) >= 4)
    return pids()


def starts():
    return [entry for entry in ledger.entries if entry.startswith("start")]


def verdicts(launch):
    return list(Evidence.objects.filter(subject=launch.wait_id).order_by("id").values_list("kind", flat=True))


def kill_runner(launch, how=signal.SIGKILL):
    pid = launch.identity["pid"]
    assert processes.is_running(pid, launch.identity["started"])
    os.kill(pid, how)
    if how != signal.SIGSTOP:
        eventually(lambda: not is_alive(pid))


class Job:
    """A run of one launch under the harness. No web process answers, so Bide learns only by looking."""

    def __init__(self, flows, folder, script, env=None, **options):
        argv = ["sh", "-c", script] if isinstance(script, str) else script
        env = {"LEDGER": ledger.folder} if env is None else env
        self.flows, self.folder, self.returned = flows, folder, None

        def body():
            self.returned = bide.launch(argv, env=env, **options)

        self.run = flows.start(as_flow(body))

    @property
    def launch(self):
        return Launch.objects.filter(run_id=self.run.id).latest("id")

    @property
    def root(self):
        return Root(self.folder / str(self.launch.id))

    @property
    def verdicts(self):
        return verdicts(self.launch)

    def look(self):
        self.flows.advance("15.1s")

    def finish(self):
        assert self.launch.attempt, self.launch.stop_reason
        ledger.release("end")
        eventually(lambda: self.root.read("exit"))
        self.look()
        return self.returned
