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


class Receiver:
    def __init__(self):
        self.requests = []
        self.replies = []  # used up in order, before `answer` is asked
        self.stalled = set()  # paths that are not answered until `release` is set
        self.release = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
                receiver.requests.append(request)
                if self.path in receiver.stalled:
                    receiver.release.wait()
                reply = receiver.replies.pop(0) if receiver.replies else receiver.answer(request)
                if reply is HANG_UP:
                    return
                content = json.dumps(reply.json).encode()
                with suppress(OSError):
                    self.send_response(reply.status)
                    for name, value in {"Content-Length": len(content), **reply.headers}.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(content)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"

    def answer(self, request):
        return Reply()

    def at(self, path):
        return [request for request in self.requests if request.path == path]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        self._server.shutdown()
        self._server.server_close()
