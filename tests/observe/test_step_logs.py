import asyncio
import contextvars
import json
import logging
import sys
import threading

import psycopg
import pytest
import structlog
from celery.utils.log import LoggingProxy
from django.core.management import CommandError, call_command
from django.db import connection
from hypothesis import given, strategies as st
from pydantic import SecretStr

import bide
from engagement.models import Retention
from recovery.admin.pages import page_url
from recovery.control.erasure import erase_run
from recovery.models import AttemptLog, Run, Workspace
from recovery.runs.attempt_logs import recorder
from recovery.runs.attempt_logs.excerpt import HEAD, TAIL, Excerpt
from tests.observe import talking_flows
from tests.observe.helpers import command, words
from tests.support.flows import as_flow
from tests.support.ledger import eventually

log = logging.getLogger("shop")


@pytest.fixture(autouse=True)
def _on(settings, monkeypatch):
    settings.BIDE_STEP_LOGS = True
    for name in ("stdout", "stderr"):  # so that they are put back
        monkeypatch.setattr(sys, name, getattr(sys, name))


def run_step(flows, function, **options):
    return flows.start(as_flow(lambda: bide.step(name="work", **options)(function)()))


def outputs(run):
    return [(str(one), one.attempt, one.output) for one in run.row.attempt_logs.order_by("id")]


def test_what_a_step_prints_and_logs_is_shown_under_it_and_still_written(flows, root, api, capsys, caplog):
    @bide.step
    def quote() -> None:
        print("to <b>stdout</b>")
        print("to stderr", file=sys.stderr)
        sys.stdout.buffer.write(b"bytes \xc3\xa9\n")
        log.info("order %s", 17, extra={"shop": "north"})
        log.debug("below the level")
        structlog.get_logger("till").warning("low", left=3)

    run = flows.start(as_flow(lambda: [print("the body"), quote(), bide.step(name="quiet")(lambda: 1)()]))
    lines = [
        "to <b>stdout</b>",
        "to stderr",
        "bytes é",
        "INFO shop: order 17 shop='north'",
        "WARNING till: low left=3",
    ]
    assert run.logs().splitlines() == lines
    assert ("to <b>stdout</b>\n" in capsys.readouterr().out, "order 17" in caplog.text) == (True, True)
    steps = words(root.get(page_url(run.row))).partition(" Steps ")[2]
    assert steps.index("quote") < steps.index(" ".join(lines)) < steps.index("quiet")
    assert all(line in command("show", run.id) and line in command("logs", run.id) for line in lines)
    reader = api("ann")
    (attempt,) = reader.get(f"/runs/{run.id}/attempts").json()["items"]
    assert (attempt["name"], attempt["outcome"], attempt["output"]) == ("quote", "returned", run.logs())
    assert reader.get(f"/runs/{run.id}").json()["attempts"] == [attempt]
    assert json.loads(command("show", run.id, "--json"))["attempts"] == [attempt]
    assert command("logs", run.id, "--name", "quiet") == "None found.\n"


def test_off_it_replaces_no_stream_and_saves_nothing(flows, settings, capsys):
    settings.BIDE_STEP_LOGS, streams = False, (sys.stdout, sys.stderr)
    run = run_step(flows, lambda: print("hello") or (sys.stdout, sys.stderr) == streams)
    assert (run.result, AttemptLog.objects.count()) == (True, 0)


def test_steps_at_once_keep_their_output_apart(flows):
    together = threading.Barrier(4, timeout=60)

    @bide.step
    def on_a_thread(word: str) -> None:
        for _ in range(20):
            together.wait()
            print(word)

    @bide.step
    async def on_a_loop(word: str) -> None:
        for _ in range(20):
            await asyncio.to_thread(together.wait)
            log.warning(word)

    work = [
        lambda: on_a_thread("a"),
        lambda: on_a_thread("b"),
        lambda: on_a_loop("c"),
        lambda: on_a_loop("d"),
    ]
    run = flows.start(as_flow(lambda: bide.gather(*work, concurrency=4)))
    by_branch = [one.output for one in run.row.attempt_logs.order_by("branch")]
    assert by_branch == [f"{line}\n" * 20 for line in ("a", "b", "WARNING shop: c", "WARNING shop: d")]


def test_what_a_step_leaves_behind_is_no_longer_captured(flows, monkeypatch):
    left, recorders, begin = [], [], recorder.Recorder.begin
    monkeypatch.setattr(
        recorder.Recorder, "begin", lambda *given: recorders.append(given[0]) or begin(*given)
    )

    @bide.step
    def first() -> None:
        print("first")
        left.append(contextvars.copy_context())

    second = bide.step(name="second")(lambda: left[0].run(print, "for the second"))
    run = flows.start(as_flow(lambda: [first(), second()]))
    recorders[0].finish(None)  # saves again, as a worker's timer would
    assert outputs(run) == [("first", 1, "first\n")]


def test_each_line_is_kept_once_where_streams_and_loggers_feed_each_other(flows, monkeypatch, caplog):
    """Celery's stand-in for stdout logs, and a logger without handlers prints."""
    alone = logging.getLogger("shop.alone")
    monkeypatch.setattr(alone, "propagate", False)
    monkeypatch.setattr(sys, "stdout", LoggingProxy(logging.getLogger("redirected"), logging.WARNING))
    run = run_step(flows, lambda: [print("printed"), alone.warning("logged")])
    assert run.logs() == "printed\nWARNING shop.alone: logged\n"
    assert "printed" in caplog.text


@pytest.mark.parametrize("mark", [bide.step, bide.transaction, bide.effect])
def test_replay_and_fork_double_nothing_and_a_retry_adds_its_attempts(flows, mark):
    faults = ["second", "first"]

    @mark(retries=1)
    def work() -> None:
        print(faults[-1:])
        if faults:
            raise bide.NotApplied(faults.pop())

    last = bide.step(name="last")(lambda: print("last"))
    run = flows.start(as_flow(lambda: [work(), bide.sleep(1), bide.sleep(1), last()]))
    flows.advance("1h")
    flows.retry(run)
    flows.advance("1h")
    expected = [
        ("work", 1, "['first']\n"),
        ("work", 2, "['second']\n"),
        ("work", 1, "[]\n"),
        ("last", 1, "last\n"),
    ]
    assert outputs(run) == expected
    assert outputs(flows.fork(run, "last")) == expected[-1:]
    assert outputs(run) == expected


def test_an_effects_check_has_a_log_of_its_own(flows):
    @bide.effect(check=lambda: print("asking"))
    def pay() -> None:
        print("paying")
        raise OSError

    run = flows.start(as_flow(lambda: pay()))
    found = run.row.attempt_logs.order_by("id").values_list("kind", "attempt", "outcome", "output")
    assert list(found) == [("effect", 1, "raised", "paying\n"), ("check", 1, "returned", "asking\n")]


def test_a_step_that_times_out_keeps_what_it_had_written(flows):
    release = threading.Event()
    run = run_step(flows, lambda: print("calling") or release.wait(60), timeout=0.5, retries=0)
    release.set()
    assert (run.logs(), run.row.attempt_logs.get().outcome) == ("calling\n", "abandoned")


def test_a_flood_keeps_its_head_and_tail_and_says_what_was_cut(flows):
    run = run_step(
        flows, lambda: [print("first"), *(print("x" * 999) for _ in range(1000)), print("last")][0]
    )
    text, cut = run.logs(), 1_000_011 - HEAD - TAIL
    assert (text[:6], text[-5:], run.row.attempt_logs.get().output_cut) == ("first\n", "last\n", cut)
    assert len(text.replace(f"\n[{cut:,} characters were cut here]\n", "")) == HEAD + TAIL


@given(st.lists(st.sampled_from([0, 1, 7, HEAD - 1, HEAD, TAIL + 1, 3 * TAIL]), max_size=8))
def test_an_excerpt_is_the_same_however_its_text_was_split(sizes):
    pieces = [chr(97 + number) * size for number, size in enumerate(sizes)]
    whole, split = Excerpt(), Excerpt()
    whole.add(text := "".join(pieces))
    for piece in pieces:
        split.add(piece)
    assert split.text == whole.text
    assert split.text.endswith(text[-TAIL:]) if split.cut else split.text == text


def test_of_many_attempts_the_first_and_the_latest_stay(flows):
    run = run_step(flows, lambda: 1 / 0, retries=24)
    flows.advance("2d")
    assert [attempt for _, attempt, _ in outputs(run)] == [1, *range(7, 26)]


def test_a_long_runs_answer_is_bounded_and_the_rest_is_paged(flows, api):
    say = bide.step(name="say")(lambda number: print(number, "x" * 60_000))
    run, reader = flows.start(as_flow(lambda: [say(number) for number in range(5)])), api("ann")
    shown = reader.get(f"/runs/{run.id}").json()
    assert ([one["count"] for one in shown["attempts"]], shown["earlier_attempts"]) == ([3, 4, 5], 2)
    assert "2 earlier attempts" in command("show", run.id)
    cursor = reader.get(f"/runs/{run.id}/attempts", limit=3).json()["next"]
    assert [
        one["count"] for one in reader.get(f"/runs/{run.id}/attempts", cursor=cursor).json()["items"]
    ] == [2, 1]


def test_odd_characters_are_spelt_out_and_secrets_masked(flows, settings, capsys):
    settings.BIDE_PRINT_TRACEBACKS = True

    @bide.step
    def work(key: SecretStr) -> None:
        print("\x00\ud800\x1b]0;title\x07 \x1b[31mred\x1b[0m", key.get_secret_value())
        print(*key.get_secret_value(), sep="")

    run = flows.start(as_flow(lambda: work(SecretStr("hunter2"))))
    assert run.logs() == "\\x00\\ud800\\x1b]0;title\\x07 red **********\n**********\n"
    assert capsys.readouterr().out.replace("\n", "").isprintable()


def test_a_log_that_cannot_be_saved_changes_no_outcome(flows, caplog):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE bide_attempt_log ADD CHECK (false)")
    calls = []
    pay = bide.effect(name="pay")(lambda: print("paying") or calls.append(1) or "paid")
    book = bide.transaction(name="book")(lambda: print("booking") or "booked")
    run = flows.start(as_flow(lambda: [pay(), book()]))
    assert (run.result, calls, run.logs()) == (["paid", "booked"], [1], "")
    assert "an attempt's log was not saved" in caplog.text


@pytest.mark.django_db(transaction=True)
def test_a_locked_table_of_logs_holds_up_no_run(flows):
    with psycopg.connect(**connection.get_connection_params()) as other:
        other.execute("LOCK bide_attempt_log")
        assert run_step(flows, lambda: print("hello") or "done").result == "done"


def test_logs_go_with_erasure_and_a_late_save_brings_nothing_back(flows):
    run = run_step(flows, lambda: print("Ann"))
    late = AttemptLog.objects.values().get()
    erase_run(run.id, by="root")
    recorder._save_row(late)
    assert not AttemptLog.objects.exists()


def test_logs_go_with_retention(flows):
    Retention.current()
    Retention.objects.update(finished_runs_retain_days=30)
    assert run_step(flows, lambda: print("Ann")).logs()
    flows.jump("40d")
    call_command("prune")
    assert (Run.objects.count(), AttemptLog.objects.count()) == (0, 0)


def test_a_worker_keeps_runs_and_workspaces_apart(cluster):
    Workspace.objects.create(name="north")
    worker = cluster.worker(talking_flows.__name__, BIDE_STEP_LOGS=1)
    flow = bide.flow(name="talkers")(talking_flows.talkers.function)
    for number, workspace in enumerate(["default", "north"] * 3):
        bide.start(flow, {"word": f"w{number}"}, key=f"w{number}", workspace=workspace)
    eventually(lambda: Run.objects.filter(status="succeeded").count() == 6)
    assert AttemptLog.objects.count() == 18
    for one in AttemptLog.objects.all():
        word = f"{one.run.key}-{int(one.branch[-1]) - 1}"
        assert one.output == "".join(f"{word} {n}\nWARNING shop: {word} logged\n" for n in range(20))
    assert worker.log.read_text().count("w0-0 logged") == 20


def test_output_shows_while_a_step_runs_and_a_stale_attempt_keeps_to_its_own(cluster, tmp_path):
    options = {"BIDE_STEP_LOGS": 1, "BIDE_LEASE": "2s"}
    stale = cluster.worker(talking_flows.__name__, **options)
    bide.start(bide.flow(name="lingering")(talking_flows.lingering.function), {"until": str(tmp_path / "go")})
    eventually(AttemptLog.objects.filter(outcome="unfinished", output__startswith="in process").exists)
    cluster.freeze(stale)
    cluster.worker(talking_flows.__name__, **options)
    eventually(lambda: AttemptLog.objects.count() == 2)
    (tmp_path / "go").touch()
    eventually(Run.objects.filter(status="succeeded").exists)
    cluster.thaw(stale)
    eventually(lambda: AttemptLog.objects.filter(outcome="returned").count() == 2)
    pids = [
        [line.split()[-1] for line in one.output.splitlines()] for one in AttemptLog.objects.order_by("id")
    ]
    assert pids[0] == [str(stale.pid)] * 2
    assert pids[1][0] == pids[1][1] != str(stale.pid)


def test_a_name_that_the_run_has_no_call_of_is_refused(flows):
    run = run_step(flows, lambda: print("hello"))
    for name, hint in (("wrok", "Did you mean work"), ("zzz", "lists its calls")):
        with pytest.raises(CommandError, match=f"no call named '{name}'.*{hint}"):
            command("logs", run.id, "--name", name)
