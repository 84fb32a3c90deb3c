"""The benchmarks' mail server: aiosmtpd in a process of its own, which writes each Message-ID to a file."""

import multiprocessing
import os
import threading
import time
from contextlib import contextmanager

from bide._local.processes import free_port


def serve(port, path):
    from aiosmtpd.controller import Controller

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            os.write(file, envelope.content.partition(b"Message-ID:")[2].split()[0] + b"\n")
            return "250 OK"

    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    Controller(Handler(), hostname="127.0.0.1", port=port, ready_timeout=60).start()
    path.with_suffix(".ready").touch()
    threading.Event().wait()


@contextmanager
def mail_server(cluster):
    """Its port and its file, with two workers that send to it."""
    port, path = free_port(), cluster.folder / "arrived"
    server = multiprocessing.get_context("spawn").Process(target=serve, args=(port, path), daemon=True)
    server.start()
    try:
        workers = [cluster.worker(EMAIL_URL=f"smtp://127.0.0.1:{port}") for _ in range(2)]
        workers[0].wait_until(path.with_suffix(".ready").exists)
        yield port, path
    finally:
        server.kill()


def arrived(path, count, pause=0.1):
    give_up = time.monotonic() + 900
    while (ids := path.read_bytes()).count(b"\n") < count and time.monotonic() < give_up:
        time.sleep(pause)
    return ids.decode().split()
