"""A TCP proxy on loopback whose connections can hang: they stay open, and nothing is forwarded."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Link(BaseRequestHandler):
    hung = False

    def handle(self):
        relay = self.server
        self.hung = relay.swallows_new
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.upstream)) as self.database:
            relay.links.add(self)
            for end in (self.request, self.database):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError):
                self._forward()
            relay.links.discard(self)
            if self.hung:  # neither end hears that the other has gone
                relay.closed.wait()

    def _forward(self):
        while True:
            source = select.select([self.database, self.request], [], [])[0][0]
            if not (data := source.recv(1 << 18)):
                return
            if not self.hung and not (self.reply if source is self.database else self.ask)(data):
                return

    def ask(self, data):
        """Forward what the client sent. A false result cuts the connection."""
        self.database.sendall(data)
        return True

    def reply(self, data):
        self.request.sendall(data)
        return True

    def cut(self):
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)


class Relay(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, upstream, link=Link):
        super().__init__(("127.0.0.1", 0), link)
        self.upstream, self.port = upstream, self.server_address[1]
        self.links, self.swallows_new, self.closed = set(), False, threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.closed.set()
        for link in self.links.copy():
            link.cut()
        self.server_close()

    def hang_all(self):
        """Every connection that is open now. New ones work, unless `swallows_new` is set."""
        links = self.links.copy()
        for link in links:
            link.hung = True
        return len(links)
