"""The runner's reports. Each says everything that Bide has not acknowledged, so an outage loses nothing."""

from __future__ import annotations

import json
import threading
import time
import urllib.request
from contextlib import suppress
from http.client import HTTPException
from typing import Any

from .root import Root

_EVENTS_AT_ONCE = 100
_PAUSE_SECONDS = 1.0
_REPORT_SECONDS = 60
_MOST_BYTES = 1024 * 1024


def _post(request: urllib.request.Request) -> bytes:
    """The answer, or nothing. urllib's timeout is for each read, so a thread limits the whole call."""
    answers = [b""]

    def post() -> None:
        with (
            suppress(OSError, HTTPException, ValueError),
            urllib.request.urlopen(request, timeout=10) as response,
        ):
            answers.append(response.read(_MOST_BYTES))

    thread = threading.Thread(target=post, daemon=True)
    thread.start()
    thread.join(_REPORT_SECONDS)
    return answers[-1]


class Reporter(threading.Thread):
    """Posts reports to Bide, until it answers that the launch is over."""

    def __init__(self, root: Root, order: dict[str, Any]) -> None:
        super().__init__(daemon=True)
        self.root, self.order = root, order
        self.seen: dict[str, int] = order["seen"]
        self.period: float = order["period"]
        self.send_now, self.launch_over = threading.Event(), threading.Event()

    def run(self) -> None:
        due, failing = 0.0, False
        while not self.launch_over.is_set():
            # A refusal is treated like an outage: it may be a proxy's, and is no reason to end the command.
            with suppress(OSError, RuntimeError, ValueError, KeyError):
                report = self.root.news(self.seen, _EVENTS_AT_ONCE)
                fresh = any(value for name, value in report.items() if name != "identity")
                if time.monotonic() >= due or (fresh and not failing):
                    due, failing = time.monotonic() + self.period, True
                    self._send(report)
                    failing = False
            self.send_now.wait(min(_PAUSE_SECONDS, self.period))
            self.send_now.clear()

    def _send(self, report: dict[str, Any]) -> None:
        request = urllib.request.Request(self.order["url"], json.dumps(report).encode())
        request.add_header("Content-Type", "application/json")
        request.add_header("User-Agent", "bide-runner")
        request.add_unredirected_header("Authorization", f"Bearer {self.order['token']}")
        answer = json.loads(_post(request))
        self.seen, self.period = answer["seen"], answer["period"]
        if answer["over"]:
            self.launch_over.set()
        elif len(report["tool_events"]) == _EVENTS_AT_ONCE:
            self.send_now.set()
