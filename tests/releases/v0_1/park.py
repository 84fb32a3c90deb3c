"""Brings runs of every kind to rest. Only the first release runs this, so it may use that code's insides."""

import os
from contextlib import suppress
from dataclasses import asdict
from unittest import mock

from pydantic import SecretStr

import bide
from humantasks.transitions import answer
from recovery.control.schedules import save_declared
from recovery.deadlines.firing import fire
from recovery.gates import Gate
from recovery.models import Deadline
from recovery.runners.models import Launch
from recovery.runs import effects
from recovery.transfers.models import Conversation
from tests.releases.v0_1 import flows as program, values
from tests.support.api import person
from tests.support.ledger import eventually

BOOKING = {"centre": "Marketing", "amount": "399.90", "on": "2026-04-01"}


def park(world):
    def start(name, flow, /, settle=True, **input):
        world.notes["runs"][name] = str(bide.start(flow, input, key=name).id)
        if settle:
            world.flows.settle()
        return world.run(name)

    people = {"root": person("root", role="admin"), "cfo": person("cfo", email="cfo@example.com")}
    people |= {name: person(name, groups=["finance"], email=f"{name}@example.com") for name in ("ann", "bob")}
    world.notes["keys"] = {name: user.key for name, user in people.items()}
    for part in (_waits, _tasks, _trouble, _control, _values, _mail, _repository):
        part(world, start)
    _transfer(world, start, people["ann"])
    _left_in_flight(world, start)


def _waits(world, start):
    start("timer", program.timer)
    start("signal", program.listener, correlation="waiting")
    start("signal timeout", program.listener, correlation="nobody", timeout="1d")
    start("buffered", program.listener, correlation="early", delay="1d")
    world.flows.signal("early", {"n": 1}, idempotency_key="bank-1")
    world.flows.signal("no run yet", "kept")
    start("timed out before", program.timed_out_before)
    world.flows.advance("2s")
    start("callback", program.called_back, label="waiting")
    start("early callback", program.called_back, label="early", delay="1d")
    urls = dict(entry.split()[1:] for entry in world.ledger.entries if entry.startswith("url "))
    world.notes["callback"] = "/" + urls["waiting"].split("/", 3)[3]
    assert world.visitor.post("/" + urls["early"].split("/", 3)[3], {"n": 2}, "application/json").json()


def _tasks(world, start):
    for case in program.ASKS:
        Gate.HUMAN_TASK_PROJECTION.switch(case != "no task")
        start(f"ask {case}", program.asking, case=case)
    world.api(
        "POST", f"/human-tasks/{world.run('ask quorum').task.id}/complete", {"outcome": "approved"}, "ann"
    )
    world.api("PUT", f"/human-tasks/{world.run('ask model').task.id}/draft", {"values": BOOKING}, "ann")
    world.flows.approve(world.run("ask played").task, by="ann", values=BOOKING, comment="Fine")
    world.notes["links"] = {case: world.link(f"Approve {case}?") for case in ("outsider", "international")}
    request = {"title": "Standalone?", "to": "user:ann", "form": program.SCHEMA, "details": "Hi", "key": "s"}
    world.notes["standalone"] = {"request": request, "id": world.api("POST", "/human-tasks", request)["id"]}
    start("tool", program.refunding)
    world.flows.approve(start("secret tool", program.unlocking).task, by="ann")
    start("agent", program.agent)


def _trouble(world, start):
    for what in ("step", "effect"):
        start(f"{what} in backoff", program.retrying, what=what)
    for label in ("happened", "not_happened"):
        assert start(label, program.blocked, label=label).status == "blocked"
    start("checked", program.checked, label="checked")
    for kind in ("builtin", "os", "custom", "pydantic", "group", "effect"):
        assert start(f"caught {kind}", program.catching, kind=kind).status == "waiting"
    start("refused", program.refused)
    assert start("failed", program.failing).status == "failed"
    start("finished", program.finished)


def _control(world, start):
    flows = world.flows
    start("gather", program.gathering)
    flows.signal("middle", "M")
    for label in ("open", "timer", "decided", "not played"):
        start(f"race {label}", program.racing, label=label)
    flows.signal("race decided", "signalled")
    start("family", program.descendant, depth=0)
    start("parent", program.parent)
    start("chain", program.tally)
    for number in (1, 2):
        flows.signal("add", number)
    with mock.patch.dict(os.environ, BEFORE_THE_PATCH="yes"):
        start("unpatched", program.evolving, label="unpatched")
    start("patched", program.evolving, label="patched")
    for label in ("booked", "extended", "half undone"):
        start(label, program.trip, label=label)
    flows.cancel(world.run("half undone"))
    start("holder", program.limited, customer="acme", label="holder")
    assert start("held", program.limited, customer="acme", label="held").status == "queued"
    save_declared()


def _values(world, start):
    for name in values.SAMPLES:
        run = start(f"value {name}", program.keeping, name=name)
        assert run.status == "waiting", (name, run.reason)
    start("set order", program.iterating)
    given = {"at": values.PARIS, "raw": b"\xff\x00", "tier": "gold", "token": SecretStr("hunter2")}
    start("typed", program.typed, order=values.WHOLE["model"][1], **given)


def _mail(world, start):
    start("notify", program.notifying)
    world.notes["suppressed"] = ["Gone@Example.com", "gone@straße.example", "gone@bücher.example"]
    for address in world.notes["suppressed"]:
        world.api("POST", "/engagement/suppressions", {"address": address, "reason": "manual"})


def _repository(world, start):
    world.commit("Nothing yet.")
    added = world.api("POST", "/repos", {"name": "handbook", "url": str(world.folder / "origins/handbook")})
    world.flows.settle()
    world.notes["repository"] = added["id"]
    assert start("index", program.indexing, revision=world.commit("Thirty holidays.")).status == "waiting"


def _transfer(world, start, user):
    member = world.teams.member("ann")
    Conversation.objects.create(
        user=user,
        object_id=member.object_id,
        member_id=f"29:{member.object_id}",
        chat_id=member.chat,
        service_url=world.teams.service_url,
    )
    start("transfer", program.sending, name="q3.pdf")
    world.notes["teams"] = {"member": asdict(member), "card": asdict(world.teams.of("consent")[0])}


class Killed(BaseException):
    pass


def _play(run):
    """One pass of this run, and nothing else that is due."""
    row = Deadline.objects.get(kind="run.wake", key=str(run.id))
    others = Deadline.objects.filter(kind="run.wake").exclude(id=row.id)
    assert not others, "a wake-up may take any due run"
    fire(row.kind, row.key, str(row.token))


def _left_in_flight(world, start):
    """What the workers had not got to when they stopped. Nothing is settled after this."""
    launch = Launch.objects.get(run_id=start("launch exited", program.launching, label="exited").id)
    root = world.folder / "launches" / str(launch.id)
    (root / "work/go").touch()
    eventually((root / "exit.json").exists)

    _play(start("launch not begun", program.launching, settle=False, label="not begun"))
    world.flows.jump("1s")
    with mock.patch.object(effects, "invoke", side_effect=Killed), suppress(Killed):
        _play(start("killed", program.checked, settle=False, label="killed"))
    assert world.run("killed").status == "running"

    bide.signal("parent")
    _play(world.run("parent"))
    answer(world.run("ask not played").task, "ann", "approved", BOOKING, "", {})
    answer(world.run("race not played").task, "ann", "rejected", None, "", {})
    start("queued", program.small, settle=False, label="queued")
    bide.notify("bob@example.com", "Still in the outbox", "Hello")
