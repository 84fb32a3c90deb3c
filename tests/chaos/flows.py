"""What the workers run in both releases. Each flow returns what it heard, was told and paid."""

import asyncio
import json
import os
import socket
import time
from http.client import HTTPConnection
from uuid import uuid4

import time_machine
from celery.signals import worker_ready

import bide
from tests.chaos.neighbour_flows import worker_pid
from tests.support.ledger import ledger
from tests.support.teams import CHUNK, loopback_only

socket.getaddrinfo = loopback_only()
FINANCE = "group:finance"

if skew := float(os.environ.get("CHAOS_SKEW", 0)):
    time_machine.travel(time.time() + skew).start()
    time.time()  # the new clock starts ticking when it is first read


@worker_ready.connect
def _say_ready(**_):
    ledger.note(f"ready {os.getpid()}")


def ask_provider(what, job, label):
    connection = HTTPConnection(os.environ["CHAOS_PROVIDER"])
    try:
        connection.request("POST", f"/{what}", json.dumps({"job": job, "label": label, "pid": worker_pid()}))
        reply = connection.getresponse()
        if reply.status != 200:
            raise bide.NotApplied(f"the provider answered {reply.status}")
        return json.load(reply)
    finally:
        connection.close()


def content_of(job, chunks):
    return job.encode() + b"." * CHUNK * (chunks - 1)


@bide.step(retries=3, backoff="0.5s")
def quote(job: str, label: str) -> str:
    return ask_provider("quote", job, label)


@bide.effect(backoff="0.5s")
def pay(job: str, label: str = "pay") -> str:
    return ask_provider("pay", job, label)


@bide.effect(backoff="0.5s", check=lambda job: ask_provider("find", job, "charge"))
def charge(job: str) -> str:
    return ask_provider("charge", job, "charge")


@bide.effect(backoff="0.5s")
def tip(job: str) -> str:
    return ask_provider("pay", job, "tip")


@bide.transaction
def book(job: str, line: int) -> str:
    from django.contrib.auth.models import Group

    return Group.objects.create(name=f"booked {job} {line} {uuid4().hex}").name


@bide.step(retries=3, backoff="0.5s")
def survey(job: str, label: str) -> str:
    bide.heartbeat(label)
    return ask_provider("quote", job, label)


@bide.step(queue="far", retries=3, backoff="0.5s")
def quote_from_afar(job: str) -> str:
    return ask_provider("quote", job, "far")


@bide.tool(risk="high", target="jobs/{job}", approvers=FINANCE, backoff="0.5s")
def refund(job: str) -> str:
    return ask_provider("pay", job, "refund")


@bide.flow
def steps(job: str) -> dict:
    return {"quotes": [quote(job, label) for label in "abc"]}


@bide.flow
def effects(job: str) -> dict:
    return {"quotes": [quote(job, "a")], "paid": [pay(job), charge(job)]}


@bide.flow
def long_step(job: str) -> dict:
    return {"quotes": [quote(job, "long")]}


@bide.flow
def long_effect(job: str, label: str) -> dict:
    return {"paid": [pay(job, label)]}


@bide.flow
def timer(job: str, seconds: float, label: str = "pay") -> dict:
    bide.sleep(seconds)
    return {"paid": [pay(job, label)]}


@bide.flow
def signals(job: str) -> dict:
    return {"heard": [bide.receive(job), bide.receive(job)], "paid": [charge(job)]}


@bide.flow
def signal_or_timeout(job: str, seconds: float) -> dict:
    try:
        return {"heard": [bide.receive(job, timeout=seconds)], "paid": [pay(job)]}
    except bide.TimedOut:
        return {}


@bide.flow
def race(job: str, seconds: float) -> dict:
    heard = bide.race(lambda: bide.receive(job), lambda: bide.sleep(seconds))
    return {"heard": [heard], "paid": [pay(job)]} if heard else {}


@bide.flow
def task(job: str, seconds: float | None = None) -> dict:
    answer = bide.ask(f"Pay {job}?", to=FINANCE, timeout=seconds)
    return {"told": [answer.outcome, answer.by], "paid": [pay(job)] if answer.approved else []}


@bide.flow
def tool(job: str) -> dict:
    try:
        return {"paid": [refund(job)]}
    except bide.ToolRefused as refusal:
        return {"told": [refusal.outcome, refusal.by]}


@bide.flow
def notification(job: str, hook: str) -> dict:
    return {"sent": [str(id) for id in bide.notify([f"{job}@example.test", f"webhook:{hook}"], job)]}


@bide.flow
def transfer(job: str, chunks: int) -> dict:
    return {"file": bide.send_file("user:ann", job, content_of(job, chunks)).outcome}


@bide.flow
def launch(job: str, seconds: float, checkpoint: bool) -> dict:
    note = 'echo "{} $0" >> "$LEDGER/entries"'.format
    script = '"$BIDE_RUNNER" checkpoint begun; ' * checkpoint
    script += f'{note("launched")}; sleep {seconds}; {note("finished")}; echo "$0"'
    ended = bide.launch(["sh", "-c", script, job], env={"LEDGER": ledger.folder})
    return {"exited": [ended.exit_code, ended.output]}


@bide.flow
def sync(job: str, revision: str, word: str) -> dict:
    bide.indexed("handbook", revision)
    return {"found": [hit.path for hit in bide.search(word, repo="handbook", limit=100)]}


@bide.flow
def children(job: str, seconds: float) -> dict:
    def child(label):
        return lambda: bide.child(timer, {"job": job, "seconds": seconds, "label": label})["paid"][0]

    return {"paid": bide.gather(child("left"), child("right"), lambda: charge(job))}


@bide.flow
def cancel(job: str, seconds: float) -> dict:
    quotes = [quote(job, f"slow {label}") for label in "abc"]
    first = bide.child(timer, {"job": job, "seconds": seconds / 2, "label": "child"})
    return {"quotes": quotes, "paid": [*first["paid"], pay(job)]}


@bide.flow
def parallel(job: str) -> dict:
    """What is booked depends on the order in which the steps ended, so a replay in another would block."""
    ended = []

    def item(label):
        ended.append(survey(job, label))
        return book(job, ended.index(ended[-1]))

    booked = bide.map(item, ["a", "slow b", "c", "d"], concurrency=3)
    return {"booked": booked, "paid": bide.map(lambda effect: effect(job), [pay, charge, tip])}


@bide.flow
async def awaiting(job: str) -> dict:
    async def listen():
        return [await asyncio.wait_for(bide.receive.aio(job), 3600) for _ in range(2)]

    async with asyncio.TaskGroup() as group:
        heard, first = group.create_task(listen()), group.create_task(charge.aio(job))
        await asyncio.sleep(0.5)
        paid = await asyncio.wait_for(pay.aio(job), 3600)
    return {"heard": heard.result(), "paid": [first.result(), paid], "booked": [await book.aio(job, 0)]}


@bide.flow
def turns(job: str) -> dict:
    """Long enough to be kept warm."""
    booked = []
    for line in range(20):
        bide.sleep(0.1)
        booked.append(book(job, line))
        bide.stream("booked", booked[-1])
        bide.publish("lines", len(booked))
    quote_from_afar(job)
    return {"booked": booked, "paid": [pay(job)]}
