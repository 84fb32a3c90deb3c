"""A flow's body that does what belongs in a step gets a warning, or in strict mode an error."""

import datetime as dt
import io
import logging
import os
import random
import secrets
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from time import time as renamed
from zoneinfo import ZoneInfo

import psycopg
import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone

import bide
from recovery.control.forks import fork_run
from recovery.runs.lifecycle import retry_run
from tests.support.api import person, signed_in
from tests.support.flows import as_flow

pytestmark = pytest.mark.filterwarnings("ignore::recovery.runs.outside_reads.FlowWarning")

NEAR, FAR = socket.socketpair()
POOL = ThreadPoolExecutor(1)


@dataclass
class Stamped:
    at: dt.datetime = field(default_factory=dt.datetime.now)


MISTAKES = [
    ("sql", lambda: Group.objects.count()),
    ("sql", lambda: psycopg.Cursor(connection.connection).execute("SELECT 1")),
    ("file", lambda: open(__file__).close()),
    ("file", lambda: Path(__file__).read_text()),
    ("file", lambda: os.path.exists("missing")),
    ("socket", lambda: NEAR.sendall(b"on a connection that was open already")),
    ("process", lambda: subprocess.run(["true"]).returncode),
    ("sleep", lambda: time.sleep(0)),
    ("clock", lambda: time.time()),
    ("clock", lambda: renamed()),
    ("clock", lambda: time.monotonic()),
    ("clock", lambda: time.strftime("%Y")),
    ("clock", lambda: dt.datetime.now(dt.UTC)),
    ("clock", lambda: dt.date.today()),  # noqa: DTZ011
    ("clock", lambda: timezone.now()),
    ("clock", lambda: Stamped()),
    ("random", lambda: random.random()),
    ("random", lambda: random.choice("ab")),
    ("random", lambda: random.Random()),
    ("random", lambda: secrets.token_hex()),
    ("uuid", lambda: uuid.uuid4()),
    ("thread", lambda: threading.Thread(target=int).start()),
    ("thread", lambda: POOL.submit(int).result()),
]


@pytest.mark.parametrize(("kind", "mistake"), MISTAKES)
def test_each_mistake_is_placed_in_the_body_and_is_none_in_a_step(flows, kind, mistake):
    in_a_step = bide.step(name="work")(lambda: bool(mistake()))
    assert flows.start(as_flow(lambda: in_a_step())).warnings == []

    with pytest.warns(bide.FlowWarning, match="outside a step") as caught:
        run = flows.start(as_flow(lambda: bide.gather(lambda: bool(mistake()))))
    place = (__file__, mistake.__code__.co_firstlineno)
    assert [(found.kind, found.file, found.line) for found in run.warnings] == [(kind, *place)]
    assert [(one.filename, one.lineno) for one in caught] == [place]
    assert run.status == "succeeded"


def test_what_is_safe_gets_no_warning(flows, tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("import time\nLOADED = time.time()")
    monkeypatch.syspath_prepend(tmp_path)

    @bide.flow(strict=True)
    def careful() -> None:
        import imported_late  # noqa: F401

        logging.getLogger("shop").error("a line", stack_info=True)
        print(bide.now().astimezone(ZoneInfo("Pacific/Chatham")).strftime("%Y"), time.gmtime(0))
        print(random.Random(4).random(), uuid.uuid5(bide.uuid(), "x"), bide.random().choice("ab"))
        bide.notify("ann@example.com", "Hello")
        bide.callback()
        bide.race(lambda: bide.sleep(1), lambda: bide.ask("Go on?", "group:finance"))

    run = flows.start(careful)
    flows.advance(1)
    assert (run.result, run.warnings, sys.getprofile()) == (None, [], None)


def test_a_step_on_another_thread_is_warned_of(flows):
    square = bide.step(name="square")(lambda n: n * n)
    with pytest.warns(bide.FlowWarning, match="another thread.*not recorded"):
        assert flows.start(as_flow(lambda: sum(POOL.map(square, range(4))))).result == 14


@pytest.mark.parametrize(
    ("setting", "option", "status"),
    [(False, True, "failed"), (True, None, "failed"), (True, False, "succeeded")],
)
def test_strict_mode_stops_the_read_whatever_the_flow_catches(flows, settings, setting, option, status):
    settings.BIDE_STRICT = setting

    @bide.flow(strict=option)
    def careless() -> None:
        try:  # noqa: SIM105
            Group.objects.create(name="made")
        except BaseException:
            pass

    run = flows.start(careless)
    assert (run.status, Group.objects.exists()) == (status, status == "succeeded")
    if status == "failed":
        assert f"{__file__}:" in run.reason and "Move it into a @bide.step" in run.reason
        bide.flow(name="careless")(lambda: "mended")
        retry_run(run.id)
        flows.settle()
        assert run.result == "mended"


def test_a_warning_is_kept_once_and_shown_everywhere(flows, api, caplog):
    run = flows.start(as_flow(lambda: [time.time(), bide.sleep(1), bide.receive("go")]))
    flows.advance(1)
    (warning,) = run.warnings
    assert "Use bide.now()" in warning.message
    assert api("ann").get(f"/runs/{run.id}").json()["warnings"] == [vars(warning)]
    page = signed_in(person("root", superuser=True)).get(f"/admin/recovery/run/{run.id}/change/")
    printed = [io.StringIO(), io.StringIO()]
    call_command("check-flows", stdout=printed[0])
    call_command("runs", "show", str(run.id), stdout=printed[1])
    for text in (page.text, caplog.text, *(one.getvalue() for one in printed)):
        assert f"{__file__}:{warning.line}" in text and "reads the clock" in text


def test_check_flows_says_what_strict_mode_would_fail(flows, settings):
    flows.start(as_flow(lambda: [time.time(), bide.receive("go")]))
    settings.BIDE_STRICT = True
    with pytest.raises(CommandError, match="1 would fail"):
        call_command("check-flows", stdout=io.StringIO())


def test_uuid_and_random_are_the_same_on_replay_and_in_a_fork(flows):
    drawn = []

    @as_flow
    def draw():
        drawn.append((bide.uuid(), bide.uuid(), bide.random().random(), bide.random().random()))
        bide.sleep(1)

    run, _ = flows.start(draw), flows.advance(1)
    fork_run(run.id, run.row.calls.get(kind="timer").id)
    flows.start(draw)
    first, replayed, forked, another = drawn
    assert first == replayed == forked and len({*first, *another}) == 8
    assert first[0].version == bide.uuid().version == 4 and bide.uuid() != bide.uuid()


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda n: bide.step(name="s")(lambda order, amount: None)("A", n), ": amount differs."),
        (lambda n: bide.effect(name="e")(lambda order, amount: None)("A", n), ": amount differs."),
        (lambda n: bide.step(name="s")(lambda **more: None)(x=n), ": more differs."),
        (lambda n: bide.step(name="s")(lambda a=0, b=0: None)(**{"ab"[n]: 1}), ": a is gone, b is new."),
        (lambda n: bide.notify("ann@example.com", f"Hello {n}"), ": subject differs."),
        (lambda n: bide.ask(f"Pay {n}?", "user:ann", timeout=1), ": title differs."),
        (lambda n: bide.race(lambda: bide.sleep(1), *[int] * n), ": the number of branches differs."),
        (lambda n: bide.gather(lambda: bide.receive(f"c{n}"), lambda: bide.sleep(1)), "correlation differs."),
    ],
)
def test_a_mismatch_names_the_argument(flows, call, said):
    values = [0]
    run = flows.start(as_flow(lambda: [call(values[0]), bide.sleep(1), bide.sleep(10)]))
    if "branches" in said:
        flows.advance(1)
    values[0] = 1
    flows.advance("2m")
    assert run.status == "blocked" and said in run.reason
