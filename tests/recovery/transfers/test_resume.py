"""A chunk whose reply leaves it in doubt. The stand-in refuses any byte that it holds already."""

import pytest

from recovery.transfers import upload
from recovery.transfers.phases import UPLOAD
from tests.recovery.transfers.world import deadlines, phase, row
from tests.support.receiver import HANG_UP, Reply
from tests.support.teams import CHUNK, GONE

FILE = bytes(range(256)) * (CHUNK // 256) + b"the last chunk"
DOUBTS = {
    "503": Reply(503),
    "hang-up": HANG_UP,
    "416": Reply(416),
    "out of step": Reply(202, json={"nextExpectedRanges": ["7-"]}),
}


def before_chunk(world, is_last):
    key = world.ready(UPLOAD, content=FILE)
    if is_last:
        world.claim(key)()
    return key


@pytest.mark.slow
@pytest.mark.parametrize("doubt", DOUBTS)
@pytest.mark.parametrize(("is_last", "fault"), [(False, "instead"), (False, "after"), (True, "instead")])
def test_the_upload_resumes_where_its_session_says(world, flows, teams, doubt, is_last, fault):
    key = before_chunk(world, is_last)
    getattr(teams, fault)["upload"].append(DOUBTS[doubt])
    flows.advance("1m")
    assert (phase(key), teams.counts(), teams.file("q3.pdf")) == ("delivered", (1, 2, 1), FILE)


def test_a_session_that_cannot_be_asked_is_asked_later_before_any_byte_is_sent(world, flows, teams):
    key = before_chunk(world, is_last=False)
    teams.after["upload"].append(Reply(503, {"Retry-After": "120"}))
    teams.instead["session"] += [Reply(503), HANG_UP, Reply(429)]
    flows.advance("100s")
    assert (phase(key), len(teams.instead["session"])) == ("upload_pending", 2)
    flows.advance("10m")
    assert (phase(key), teams.counts(), teams.file("q3.pdf")) == ("delivered", (1, 2, 1), FILE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_last", "session", "ending"),
    [
        (False, [GONE], "failed"),
        (True, [GONE], "upload_unknown"),
        (True, [Reply(503), Reply(401)], "upload_unknown"),
        (True, [Reply(503)] * 12, "upload_unknown"),
        (True, [Reply(json={"nextExpectedRanges": []})], "upload_unknown"),
        (True, [Reply(json={"nextExpectedRanges": ["0-"]})], "upload_unknown"),
        (False, [Reply(json={"nextExpectedRanges": ["0-5", "9-"]})], "upload_unknown"),
    ],
)
def test_nothing_is_sent_again_unless_the_session_asks_for_it(world, flows, teams, is_last, session, ending):
    key = before_chunk(world, is_last)
    teams.instead["upload"].append(HANG_UP)
    teams.instead["session"] += session
    flows.advance("1d")
    assert (phase(key), teams.counts(), deadlines()) == (ending, (1, is_last, 0), [])


def test_a_last_chunk_that_may_have_landed_late_is_not_called_a_failure(world, flows, teams):
    key = before_chunk(world, is_last=True)
    teams.instead["upload"] += [HANG_UP, GONE]
    flows.advance("1h")
    assert phase(key) == "upload_unknown"


def test_a_chunk_that_never_arrives_fails_when_its_budget_is_spent(world, flows, teams):
    key = before_chunk(world, is_last=True)
    teams.instead["upload"] += [Reply(503)] * 12
    flows.advance("1d")
    assert phase(key) == "failed" and "Stopped after 12 attempts" in row(key).stop_reason


@pytest.mark.parametrize("is_last", [False, True])
def test_a_full_drive_is_a_plain_failure(world, flows, teams, is_last):
    key = before_chunk(world, is_last)
    teams.instead["upload"].append(Reply(507))
    flows.advance("1h")
    assert (phase(key), teams.of("session")) == ("failed", [])
    assert "OneDrive is full" in row(key).stop_reason


def test_the_session_is_not_asked_once_the_claim_has_lapsed(world, flows, teams, monkeypatch):
    key, put_chunk = before_chunk(world, is_last=False), upload.client.put_chunk

    def put_then_freeze(*arguments):
        sent = put_chunk(*arguments)
        flows.advance("91s")
        return sent

    teams.after["upload"].append(HANG_UP)
    monkeypatch.setattr(upload.client, "put_chunk", put_then_freeze)
    world.claim(key)()
    flows.advance("1h")
    assert (phase(key), teams.counts(), teams.of("session")) == ("upload_unknown", (1, 1, 0), [])
