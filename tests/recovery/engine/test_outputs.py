"""`bide.publish` and `bide.stream`, in the harness."""

import asyncio
import json
import threading
from contextlib import suppress

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from pydantic import SecretStr

import bide
from bide.testing import Started
from engagement.retention.tables import RUNS
from recovery.auth import visibility
from recovery.control.forks import fork_run
from recovery.control.replay_check import check_replay
from recovery.models import PublishedValue, Run, StreamEvent, Writer
from recovery.runs import attempt_outputs, output_store, replay, warm
from recovery.runs.definitions import FLOWS
from recovery.runs.lifecycle import retry_run
from recovery.runs.output_readers import StreamReader
from tests.support.api import person
from tests.support.flows import as_flow


def deploy(body):
    del FLOWS["f"]
    return as_flow(body)


def events(response):
    blocks = [block for block in response.content.decode().split("\n\n") if block]
    fields = [dict(line.split(": ", 1) for line in block.splitlines()) for block in blocks]
    return [(one.get("id"), one.get("event"), json.loads(one["data"])) for one in fields]


def test_a_replay_repeats_no_item_and_restores_no_older_value(flows):
    @bide.step
    def work():
        bide.publish("stage", "worked")
        bide.stream("log", "step")

    @as_flow
    def flow():
        bide.publish("stage", "begun")
        bide.stream("log", "body")
        work()
        bide.receive("go")
        bide.stream("log", "body")
        bide.receive("go")

    run = flows.start(flow)
    flows.signal("go")
    assert (run.state(), run.stream("log")) == ({"stage": "worked"}, ["body", "step", "body"])


@pytest.mark.slow
def test_writes_are_no_calls_and_replaying_them_takes_one_query(flows):
    @as_flow
    def flow():
        for number in range(250):
            bide.publish("number", number)
            bide.stream("numbers", number)
        bide.receive("go")

    run = flows.start(flow)
    with CaptureQueriesContext(connection) as queries:
        flows.signal("go")
    assert sum("bide_writer" in query["sql"] for query in queries) == 1
    assert (run.row.calls.count(), run.state()) == (1, {"number": 249})
    assert list(bide.get(run.id).stream("numbers")) == list(range(250))


def test_tasks_of_an_async_flow_each_count_their_own_writes(flows):
    async def branch(name, days):
        await bide.stream.aio("log", name)
        await asyncio.sleep(days * 86400)
        bide.stream("log", name.upper())
        await bide.publish.aio("last", name)

    @as_flow
    async def flow():
        await asyncio.gather(branch("a", 2), branch("b", 1))

    run = flows.start(flow)
    flows.advance("3 days")
    assert (run.stream("log"), run.state()) == (["a", "b", "B", "A"], {"last": "a"})


@pytest.mark.parametrize("again", [["new"], []])
def test_a_reader_is_told_which_items_a_retried_step_has_made_void(flows, again):
    attempts = [["old", "older"], again]

    @bide.step(retries=1, backoff="1h")
    def flaky():
        for item in attempts.pop(0):
            bide.stream("text", item)
        if attempts:
            raise OSError

    @as_flow
    def flow():
        bide.stream("text", "first")
        bide.gather(flaky, lambda: bide.stream("text", "other"))

    run = flows.start(flow)
    reader = StreamReader(run.id, "text")
    seen = reader.read()
    flows.advance("2h")
    restart, *rest = reader.read()
    assert (seen, restart, rest) == (
        ["first", "old", "older", "other"],
        bide.StreamRestart("flaky", (1, 2)),
        again,
    )
    restart.discard_from(seen)
    assert seen + rest == run.stream("text") == ["first", "other", *again]


def test_an_attempt_that_has_timed_out_writes_nothing_more(flows):
    go_on, done = threading.Event(), threading.Event()

    @bide.step(timeout=0.05)
    def slow():
        go_on.wait(30)
        bide.stream("text", "late")
        done.set()

    @bide.step(timeout=60)
    def following():
        go_on.set()
        done.wait(30)

    @as_flow
    def flow():
        with suppress(bide.TimedOut):
            slow()
        following()

    run = flows.start(flow)
    assert (done.is_set(), run.status, run.stream("text")) == (True, "succeeded", [])


def test_a_step_whose_run_was_cancelled_writes_nothing_more(flows):
    @bide.step
    def work():
        bide.stream("text", "before")
        bide.cancel(bide.run_id())
        bide.stream("text", "after")
        bide.publish("stage", "after")

    run = flows.start(as_flow(lambda: work()))
    assert (run.stream("text"), run.state()) == (["before"], {})


@pytest.mark.parametrize("in_a_step", [True, False])
def test_a_retry_replaces_what_the_failure_wrote(flows, in_a_step):
    broken = [True]

    def work():
        if broken:
            raise OSError

    call = bide.step(work) if in_a_step else work

    def say(text):
        bide.publish("stage", text)
        bide.stream("log", text)

    @as_flow
    def flow():
        say("begun")
        bide.now()
        try:
            bide.gather(call)
        except OSError:
            say("failed")
            raise
        say("paid")

    run = flows.start(flow)
    assert (run.state(), run.stream("log")) == ({"stage": "failed"}, ["begun", "failed"])
    broken.clear()
    retry_run(run.id)
    flows.settle()
    assert (run.state(), run.stream("log")) == ({"stage": "paid"}, ["begun", "paid"])


def test_a_deploy_that_removes_a_write_loses_no_later_one(flows):
    run = flows.start(as_flow(lambda: [bide.stream("log", "a"), bide.stream("log", "b"), bide.receive("go")]))
    deploy(lambda: [bide.receive("go"), bide.stream("log", "c"), bide.receive("go"), bide.stream("log", "d")])
    flows.signal("go")
    flows.signal("go")
    assert run.stream("log") == ["a", "b", "c", "d"]


def test_the_replay_check_writes_nothing(flows):
    run = flows.start(as_flow(lambda: bide.receive("go")))
    deploy(lambda: [bide.publish("new", 1), bide.stream("log", 1), bide.receive("go")])
    assert (check_replay(run.row), run.state(), run.stream("log")) == (None, {}, [])


def test_a_fork_has_state_and_streams_of_its_own(flows):
    run = flows.start(as_flow(lambda: [bide.publish("a", 1), bide.stream("log", 1), bide.now()]))
    fork = Started(fork_run(run.id, run.row.calls.get().id))
    flows.settle()
    assert [(one.state(), one.stream("log")) for one in (run, fork)] == [({"a": 1}, [1])] * 2


def test_state_and_streams_go_on_after_starting_over_and_are_pruned_with_their_runs(flows):
    @as_flow
    def flow(turn: int = 0):
        bide.publish("turn" if turn else "first", turn)
        bide.stream("turns", turn)
        if turn < 2:
            bide.start_over({"turn": turn + 1})

    run = bide.get(str(flows.start(flow).id))
    assert (run.state(), list(run.stream("turns"))) == ({"first": 0, "turn": 2}, [0, 1, 2])
    RUNS.remove(list(RUNS.rows().values_list("id", flat=True)))
    assert not any(model.objects.exists() for model in (Run, PublishedValue, StreamEvent, Writer))
    with pytest.raises(bide.NotFound):
        bide.get(run.id)


@pytest.mark.filterwarnings("ignore::bide.FlowWarning")
def test_what_is_past_a_limit_is_dropped_visibly(flows, api, monkeypatch):
    monkeypatch.setattr(output_store, "MAX_ITEMS", 2)
    monkeypatch.setattr(output_store, "MAX_KEYS", 2)

    @as_flow
    def flow():
        for number, key in enumerate("abcda"):
            bide.publish(key, number)
            bide.stream("log", number)

    run = flows.start(flow)
    assert (run.state(), [found.kind for found in run.warnings]) == ({"a": 4, "b": 1}, ["truncated"] * 2)
    kinds = [kind for _, kind, _ in events(api("ann").get(f"/runs/{run.id}/streams/log"))]
    assert kinds == [None, None, "truncated", "end"]
    with pytest.raises(bide.BideError, match="can stream 2 items"):
        run.stream("log")


@pytest.mark.parametrize(
    ("name", "value", "field"),
    [("", 1, "name"), ("a", "x" * 70_000, "item"), ("a", object(), "item")],
    ids=range(3),
)
def test_bad_input_is_refused_by_name(db, name, value, field):
    with pytest.raises(bide.Invalid) as refusal:
        bide.stream(name, value)
    assert refusal.value.field == field


def test_a_client_resumes_after_its_last_event_and_text_stays_text(flows, api):
    items = ["a\n\nevent: end\r\ndata: x\u2028", {"b": None}, 3]
    run, ann = flows.start(as_flow(lambda: [bide.stream("a/b", item) for item in items])), api("ann")
    path = f"/runs/{run.id}/streams/a/b"
    whole = events(ann.get(path))
    assert [data for *_, data in whole] == [*items, {"status": "succeeded"}]
    assert events(ann.get(path, after=whole[0][0])) == whole[1:]
    assert (
        events(ann.client.get(f"/api/v1{path}?after=0", headers={"Last-Event-ID": whole[1][0]})) == whole[2:]
    )
    assert ann.get(path, after="x").json()["errors"][0]["field"] == "after"


def test_secrets_are_masked_and_a_restricted_run_is_withheld(flows, api, client, monkeypatch):
    value = {"token": SecretStr("hunter2"), "note": "<b>plain"}
    run, ann = flows.start(as_flow(lambda: [bide.publish("k", value), bide.stream("s", value)])), api("ann")
    client.force_login(person("root", superuser=True))
    masked, page = {"token": "**********", "note": "<b>plain"}, f"/admin/recovery/run/{run.id}/change/"
    assert ann.get(f"/runs/{run.id}/state").json() == {"k": masked}
    assert events(ann.get(f"/runs/{run.id}/streams/s"))[0][2] == masked
    assert client.get(page).text.count("&lt;b&gt;plain") == 2
    monkeypatch.setitem(visibility.OF_RUNS, "f", lambda user, run: False)
    assert [ann.get(f"/runs/{run.id}/{what}").status_code for what in ("state", "streams/s")] == [403, 403]
    assert "b&gt;plain" not in client.get(page).text


def test_a_step_on_a_named_queue_writes_while_its_run_is_parked(flows):
    @bide.step(queue="gpu", retries=1)
    def render():
        bide.stream("frames", len(attempts))
        bide.publish("attempt", len(attempts))
        if not attempts:
            attempts.append(1)
            raise OSError

    attempts = []
    run = flows.start(as_flow(lambda: render()))
    flows.advance("1m")
    assert (run.status, run.stream("frames"), run.state()) == ("succeeded", [1], {"attempt": 1})


def test_a_write_whose_commit_went_unanswered_is_not_repeated(flows, monkeypatch):
    def twice(write):
        write()
        return write()

    @bide.step
    def work():
        monkeypatch.setattr(attempt_outputs, "persistently", twice)
        bide.stream("log", "step")
        bide.stream("log", "step")

    @as_flow
    def flow():
        with monkeypatch.context() as patch:
            patch.setattr(replay, "persistently", twice)
            bide.stream("log", "body")
            bide.stream("log", "body")
        work()

    assert flows.start(flow).stream("log") == ["body", "body", "step", "step"]


def test_a_warm_run_does_not_repeat_what_another_worker_has_streamed(flows, monkeypatch, request):
    monkeypatch.setattr(warm, "is_enabled", lambda: True)
    monkeypatch.setattr(warm, "LEAST_CALLS", 1)
    request.addfinalizer(warm.drop_all)
    run = flows.start(as_flow(lambda: [bide.stream("log", bide.receive("go")) for _ in range(4)]))
    flows.signal("go", 0)
    with monkeypatch.context() as another_worker:
        another_worker.setattr(warm, "_parked", {})
        another_worker.setattr(warm, "is_enabled", lambda: False)
        flows.signal("go", 1)
        flows.signal("go", 2)
    flows.signal("go", 3)
    assert run.stream("log") == [0, 1, 2, 3]


def copying(*, resumes=True, first=None, faults=(2, 4)):
    """A flow whose step fails after it has streamed each of these rows, and before their heartbeat."""
    left = list(faults)

    @bide.step(retries=5)
    def copy() -> None:
        if left[:1] == ["at once"]:
            raise ConnectionError(left.pop(0))
        if first:
            bide.stream("log", first)
        for row in range(resumes and (bide.last_heartbeat() or 0), 6):
            bide.publish("row", row)
            bide.stream("rows", row)
            if left[:1] == [row]:
                raise ConnectionError(left.pop(0))
            bide.heartbeat(row + 1)

    return as_flow(lambda: copy())


@pytest.mark.slow
@pytest.mark.parametrize("faults", [(2, 4), (2, 2), (0,), (3, "at once", 5)])
@pytest.mark.parametrize("resumes", [True, False])
def test_a_step_that_resumes_from_a_heartbeat_keeps_the_items_before_it(flows, resumes, faults):
    run = flows.start(copying(resumes=resumes, faults=faults))
    reader, live = StreamReader(run.id, "rows"), []
    for _ in range(20):
        for item in reader.read():
            item.discard_from(live) if isinstance(item, bide.StreamRestart) else live.append(item)
        flows.advance("1s")
    assert (run.status, run.stream("rows"), live, run.warnings) == ("succeeded", [*range(6)], [*range(6)], [])


def test_a_step_that_streams_before_it_resumes_is_warned(flows):
    with pytest.warns(bide.FlowWarning, match="Read the heartbeat first"):
        flows.start(copying(first="starting"))
        flows.advance("1m")
