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

    def get(self, path, by="ann"):
        reply, _ = self._request("GET", f"/api/v1{path}", f"Bearer {self.keys[by]}")
        return reply.raise_for_status().json()

    def post(self, job, what, path, body=None, by="sam", authorization=None):
        path = path if authorization else f"/api/v1{path}"
        reply, tries = self._request("POST", path, authorization or f"Bearer {self.keys[by]}", body)
        answered = Answered(job.key, what, by, body, reply.status_code, reply.json(), time.time(), tries)
        self.answered.append(answered)
        return answered.reply
