"""A TCP proxy in front of the run's own PostgreSQL, which cuts connections at chosen moments."""

import random
import re
import select
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import NamedTuple
from urllib.parse import urlsplit

MOMENTS = BEFORE_COMMIT, AFTER_COMMIT, AFTER_WRITE, DURING_READ = (
    "just before COMMIT",
    "just after COMMIT",
    "just after a lone write",
    "during a read",
)
_TRAPS = 4  # laid by one fault
_READY = b"Z\0\0\0\x05"  # ends each reply, followed by I if no transaction is open
_WRITE = re.compile(
    rb'FROM bide_(?!lanes|history)(\w+)_[0-9a-f]{8}\(|(?:INSERT INTO|UPDATE|DELETE FROM) "(\w+)"'
)
_READ = re.compile(rb'SELECT (.*?)FROM "?(\w+)', re.S)


class Cut(NamedTuple):
    moment: str
    shape: tuple  # what was written, or else the table that was read and a mark of the columns
    at: float


class Proxy(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, database_url, seed):
        super().__init__(("127.0.0.1", 0), _Link)
        self.upstream = ("127.0.0.1", urlsplit(database_url).port)
        self.url = database_url.replace(f":{self.upstream[1]}/", f":{self.server_address[1]}/")
        self.links, self.cuts, self.last_heard = set(), [], time.monotonic()
        self._known, self._traps = {moment: set() for moment in MOMENTS}, set()
        self._chance, self._lock = random.Random(f"cuts {seed}"), threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.cut_all()
        self.server_close()

    def cut_all(self):
        links = self.links.copy()
        for link in links:
            with suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)
        return len(links)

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
            if doomed := (moment, shape) in self._traps:
                self._traps.remove((moment, shape))
                self.cuts.append(Cut(moment, shape, time.time()))
            return doomed


class _Link(BaseRequestHandler):
    def handle(self):
        self.server.links.add(self.request)
        with suppress(OSError), socket.create_connection(self.server.upstream) as database:
            for end in (self.request, database):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._relay(self.request, database, self.server)
        self.server.links.discard(self.request)

    def _relay(self, client, database, proxy):
        idle, doomed, writes = True, False, {}
        while True:
            source = select.select([database, client], [], [])[0][0]
            if not (data := source.recv(1 << 18)):
                return
            if source is database:
                if data[-6:-1] == _READY:
                    if doomed:  # it has committed, and the client will never hear so
                        return
                    idle = data.endswith(b"I")
                    writes = {} if idle else writes
                if not doomed:
                    client.sendall(data)
                continue
            proxy.last_heard = time.monotonic()
            if write := _WRITE.search(data):
                writes[(write[1] or write[2]).decode()] = None
                doomed = doomed or (idle and proxy.dooms(AFTER_WRITE, tuple(writes)))
            elif writes and b"COMMIT\0" in data:
                if proxy.dooms(BEFORE_COMMIT, tuple(writes)):
                    return
                doomed = proxy.dooms(AFTER_COMMIT, tuple(writes))
            elif (read := _READ.search(data)) and proxy.dooms(DURING_READ, (read[2].decode(), len(read[1]))):
                return
            database.sendall(data)
