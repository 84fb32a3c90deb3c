"""TCP proxies in front of the run's own PostgreSQL servers, which cut connections or let them hang."""

import random
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tests.support.relay import Link, Relay
from tests.support.replica import with_ports

MOMENTS = BEFORE_COMMIT, AFTER_COMMIT, AFTER_WRITE, DURING_READ = (
    "just before COMMIT",
    "just after COMMIT",
    "just after a lone write",
    "during a read",
)
_TRAPS = 4  # laid by one fault
_READY = b"Z\0\0\0\x05"  # ends each reply, followed by I if no transaction is open
_PING = b"S\0\0\0\x04"  # a sleeping watcher's, which holds no SQL
_WRITE = re.compile(
    rb'FROM bide_(?!lanes|history)(\w+)_[0-9a-f]{8}\(|(?:INSERT INTO|UPDATE|DELETE FROM) "(\w+)"'
)
_READ = re.compile(rb'SELECT (.*?)FROM "?(\w+)', re.S)


class Cut(NamedTuple):
    moment: str
    shape: tuple  # what was written, or else the table that was read and a mark of the columns
    at: float


class Proxy(ExitStack):
    def __init__(self, database_url, ports, seed):
        super().__init__()
        self.cuts, self.last_heard = [], time.monotonic()
        self._known, self._traps = {moment: set() for moment in MOMENTS}, set()
        self._chance, self._lock = random.Random(f"cuts {seed}"), threading.Lock()
        self._sparing = self._commit_hangs = False
        self._relays = [self.enter_context(Relay(port, _Link)) for port in ports]
        for relay in self._relays:
            relay.proxy = self
        self.url = with_ports(database_url, [relay.port for relay in self._relays])

    def cut_all(self):
        links = [link for relay in self._relays for link in relay.links.copy()]
        for link in links:
            link.cut()
        return len(links)

    def hang_all(self):
        return sum(relay.hang_all() for relay in self._relays)

    def hang_a_commit(self):
        """The next COMMIT of a write is never forwarded, so its locks stay held. Says whether one came."""
        self._commit_hangs = True
        time.sleep(0.5)
        return not self.takes_commit()

    def takes_commit(self):
        with self._lock:
            wanted, self._commit_hangs = self._commit_hangs, False
            return wanted

    @contextmanager
    def sparing(self):
        """No trap springs meanwhile."""
        self._sparing = True
        try:
            yield
        finally:
            self._sparing = False

    def cut_at(self, moment):
        """Lay traps for the shapes that were cut least, so that rare transitions are cut as often as any.

        Says whether a cut at that moment came within a second. The other traps stay until they spring.
        """
        with self._lock:
            before, times = len(self.cuts), Counter((cut.moment, cut.shape) for cut in self.cuts)
            free = sorted({(moment, shape) for shape in self._known[moment]} - self._traps, key=str)
            self._chance.shuffle(free)
            self._traps.update(sorted(free, key=times.__getitem__)[:_TRAPS])
        time.sleep(1)
        return any(cut.moment == moment for cut in self.cuts[before:])

    def lift_traps(self):
        with self._lock:
            self._traps.clear()

    def dooms(self, moment, shape):
        with self._lock:
            self._known[moment].add(shape)
            if doomed := (moment, shape) in self._traps and not self._sparing:
                self._traps.remove((moment, shape))
                self.cuts.append(Cut(moment, shape, time.time()))
            return doomed


class _Link(Link):
    def setup(self):
        self.idle, self.doomed, self.writes = True, False, {}

    def reply(self, data):
        if data[-6:-1] == _READY:
            if self.doomed:  # it has committed, and the client will never hear so
                return False
            self.idle = data.endswith(b"I")
            self.writes = {} if self.idle else self.writes
        return self.doomed or super().reply(data)

    def ask(self, data):
        proxy = self.server.proxy
        if data != _PING:
            proxy.last_heard, proxy.last_words = time.monotonic(), data[:200]
        if write := _WRITE.search(data):
            self.writes[(write[1] or write[2]).decode()] = None
            self.doomed = self.doomed or (self.idle and proxy.dooms(AFTER_WRITE, tuple(self.writes)))
        elif self.writes and b"COMMIT\0" in data:
            if proxy.takes_commit():
                self.hung = True
                return True
            if proxy.dooms(BEFORE_COMMIT, tuple(self.writes)):
                return False
            self.doomed = proxy.dooms(AFTER_COMMIT, tuple(self.writes))
        elif (read := _READ.search(data)) and proxy.dooms(DURING_READ, (read[2].decode(), len(read[1]))):
            return False
        return super().ask(data)
