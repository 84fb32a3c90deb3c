"""Real git repositories, and a real smart HTTPS server for them on loopback."""

import base64
import os
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")},
}


class Origin:
    def __init__(self, path, *options):
        self.path = path
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "main", "--template=", *options)

    def git(self, *arguments):
        done = subprocess.run(
            ["git", "-c", "gc.auto=0", *arguments],
            cwd=self.path,
            env=_ENVIRONMENT,
            capture_output=True,
            check=True,
        )
        return done.stdout.decode().strip()

    def commit(self, files, *options):
        """Each path gets its text or bytes, or is removed for None. Returns the revision."""
        for name, content in files.items():
            file = self.path / name
            file.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                file.unlink()
            else:
                file.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "A change", *options)
        return self.git("rev-parse", "HEAD")


class Loopback:
    """Serves `self.answer(request)` on one port, across `stop` and `start`."""

    port, tls, _server = 0, None, None

    def start(self):
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                answer(self)

            do_POST = do_GET

            def reply(self, status, body=b"", headers=None, length=None):
                self.send_response(status)
                for name, value in {"Content-Length": length or len(body), **(headers or {})}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self._server.handle_error = lambda *_: None  # clients hang up on purpose
        self.port, self.stopped = self._server.server_port, threading.Event()
        if self.tls:
            self._server.socket = self.tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def stop(self):
        if self._server:
            self.stopped.set()
            self._server.shutdown()
            self._server.server_close()
            self._server = None


class GitServer(Loopback):
    """`git http-backend` behind TLS. It asks for a `login` if set, and if it `stalls` sends half a pack."""

    def __init__(self, root, authority):
        self.root, self.requests = root, []
        self.login = self.redirect = None
        self.stalls = False
        self.on_request = lambda: None
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(self.tls)

    def url(self, origin):
        return f"https://127.0.0.1:{self.port}/{origin.path.name}"

    def answer(self, request):
        self.requests.append(request.path)
        self.on_request()
        if self.redirect:
            return request.reply(301, headers={"Location": self.redirect})
        expected = self.login and f"Basic {base64.b64encode(self.login.encode()).decode()}"
        if expected and request.headers["Authorization"] != expected:
            echo = f"refused {request.headers['Authorization']}".encode()
            return request.reply(401, echo, {"WWW-Authenticate": "Basic", "Content-Type": "text/plain"})
        path, _, query = request.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": request.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        backend = subprocess.run(
            ["git", "http-backend"], input=request.body, env=_ENVIRONMENT | variables, capture_output=True
        )
        head, _, body = backend.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        status = int(headers.pop("Status", "200")[:3])
        if self.stalls and b"packfile" in body:
            request.reply(status, body[: len(body) // 2], headers, length=len(body))
            return self.stopped.wait(120)
        request.reply(status, body, headers)
