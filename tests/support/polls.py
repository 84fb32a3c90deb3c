"""Many open `?wait=` requests, each only a socket."""

import json
import socket
from http.client import HTTPResponse
from urllib.parse import urlsplit

from recovery.base import open_files


class Polls:
    def __init__(self, web, key):
        self.address, self.key, self.sockets = urlsplit(web.url), key, []
        open_files.raise_limit(10_000)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()

    def open(self, path, wait=60, key=None):
        opened = socket.create_connection((self.address.hostname, self.address.port), timeout=120)
        self.sockets.append(opened)
        head = f"Host: {self.address.netloc}\r\nAuthorization: Bearer {key or self.key}"
        opened.sendall(f"GET /api/v1{path}?wait={wait} HTTP/1.1\r\n{head}\r\n\r\n".encode())
        return opened

    def hang_up(self):
        while self.sockets:
            self.sockets.pop().close()


def answer_on(opened):
    with HTTPResponse(opened) as response:
        response.begin()
        return response.status, json.loads(response.read())
