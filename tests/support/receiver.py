"""A real HTTP server on loopback that keeps what is posted to it. List `host` in BIDE_ALLOW_HOSTS."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: dict  # with lower-case names
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    status: int = 200
    headers: dict = field(default_factory=dict)
    json: object = None


HANG_UP = Reply(0)  # take the request, and close without a word


class Server:
    """`answer(method, path, headers, body)` returns a Reply. `requests` counts them."""

    def __init__(self, answer, tls=None):
        self.requests = 0
        server = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                server.requests += 1
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                reply = answer(self.command, self.path, self.headers, body)
                if reply is HANG_UP:
                    return
                content = json.dumps(reply.json).encode()
                with suppress(OSError):
                    self.send_response(reply.status)
                    for name, value in {"Content-Length": len(content), **reply.headers}.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(content)

            do_GET = do_POST = do_PUT = respond

            def log_message(self, *_):
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 64

        self._listener = Listener(("127.0.0.1", 0), Handler)
        if tls:
            self._listener.socket = tls.wrap_socket(self._listener.socket, server_side=True)
        self.address = f"127.0.0.1:{self._listener.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"

    def start(self):
        threading.Thread(target=self._listener.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._listener.shutdown()
        self._listener.server_close()


class Receiver:
    def __init__(self):
        self.requests = []
        self.replies = []  # used up in order, before `answer` is asked
        self.stalled = set()  # paths that are not answered until `release` is set
        self.release = threading.Event()
        self._server = Server(self._take)
        self.host, self.url = self._server.address, self._server.url

    def _take(self, method, path, headers, body):
        if method != "POST":
            return Reply(405)
        request = Request(path, {name.lower(): value for name, value in headers.items()}, body)
        self.requests.append(request)
        if path in self.stalled:
            self.release.wait()
        return self.replies.pop(0) if self.replies else self.answer(request)

    def answer(self, request):
        return Reply()

    def at(self, path):
        return [request for request in self.requests if request.path == path]

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self.release.set()
        self._server.close()
