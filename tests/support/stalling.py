"""Real servers on loopback that misbehave. A script gets each connection as a `Peer`."""

import socket
import threading
from contextlib import suppress


class Peer:
    def __init__(self, sock, server):
        self.sock, self._server = sock, server

    def read_until(self, end):
        data = b""
        while end not in data:
            if not (more := self.sock.recv(65536)):
                raise ConnectionResetError
            data += more
        return data

    def send(self, data):
        self.sock.sendall(data)

    def drip(self, first=b"", each=b"a", pause=0.05):
        """Send a little, often enough that no read times out, until the client or the server ends."""
        self._server.stalled.append(self)
        self.send(first)
        while not self._server.closed.wait(pause):
            self.send(each)

    def flood(self, first, each):
        self.send(first)
        while not self._server.closed.is_set():
            self.send(each)

    def sip(self):
        """Read a little now and then."""
        while not self._server.closed.wait(0.05) and self.sock.recv(65536):
            pass


class Stalling:
    """`stalled` has each peer that began to drip, and `ended` each whose script is over."""

    def __init__(self, script, tls=None):
        self._script, self._tls = script, tls
        self.stalled, self.ended, self.closed = [], [], threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, sock):
        peer = Peer(sock, self)
        with suppress(OSError):
            if self._tls:
                peer.sock = self._tls.wrap_socket(sock, server_side=True)
            self._script(peer)
        peer.sock.close()
        self.ended.append(peer)


def drip_headers(peer, pause=0.05):
    peer.read_until(b"\r\n\r\n")
    peer.drip(b"HTTP/1.1 200 OK\r\nX-Slow: ", pause=pause)


def drip_body(peer):
    peer.read_until(b"\r\n\r\n")
    peer.drip(b"HTTP/1.1 200 OK\r\n\r\n", b" ")


def drip_handshake(peer):
    peer.drip(b"\x16\x03\x03\x3f\xff", b"\0")  # the start of a long TLS record


def endless_body(peer):
    peer.read_until(b"\r\n\r\n")
    peer.flood(b"HTTP/1.1 200 OK\r\n\r\n", b" " * 65536)
