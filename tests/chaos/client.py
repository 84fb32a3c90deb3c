"""Bide's users. They repeat a request on either web process until it is answered, and keep the answer."""

import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import httpx


@dataclass(frozen=True)
class Answered:
    job: str
    what: str  # start, signal, answer, cancel, click or sync
    by: str
    body: dict
    status: int
    reply: dict
    asked_at: float
    at: float
    tries: int


class Client:
    def __init__(self, urls, keys, clock):
        self.urls, self.keys, self.clock, self.answered = urls, keys, clock, []
        self._http, self._turn = httpx.Client(timeout=60, trust_env=False), count()

    def _request(self, method, path, authorization, body=None):
        for tries in count(1):
            url = self.urls[next(self._turn) % len(self.urls)] + path
            with suppress(httpx.TransportError):
                reply = self._http.request(method, url, json=body, headers={"Authorization": authorization})
                if reply.status_code < 500:
                    return reply, tries
            self.clock.sleep(min(0.1 * tries, 1))

    def ask(self, method, path, by, body=None):
        return self._request(method, f"/api/v1{path}", f"Bearer {self.keys[by]}", body)[0]

    def get(self, path, by="ann"):
        return self.ask("GET", path, by).raise_for_status().json()

    def statuses(self, method, path, body=None):
        """What each web process that is up says, when it is asked once."""
        for url in self.urls:
            with suppress(httpx.TransportError):
                headers = {"Authorization": f"Bearer {self.keys['sam']}"}
                yield self._http.request(method, url + path, json=body, headers=headers).status_code

    def post(self, job, what, path, body=None, by="sam", authorization=None):
        path, asked_at = path if authorization else f"/api/v1{path}", time.time()
        reply, tries = self._request("POST", path, authorization or f"Bearer {self.keys[by]}", body)
        status, said = reply.status_code, reply.json()
        self.answered.append(Answered(job.key, what, by, body, status, said, asked_at, time.time(), tries))
        return said
