from datetime import timedelta

import pytest

import bide
from recovery.admin import timeline
from recovery.admin.pages import page_url
from recovery.base.durations import span
from recovery.models import Deadline, Run
from recovery.runs.status import progress_note, reason
from tests.observe.helpers import links, words
from tests.support.api import person
from tests.support.flows import as_flow


def tracks_of(response):
    (drawn,) = [one for one in response.context["sections"] if isinstance(one, timeline.Timeline)]
    return {track.name: track for track in drawn.tracks}


def test_the_timeline_draws_steps_retries_waits_children_and_segments(root, flows):
    person("fin", groups=["finance"])
    failures = [OSError(), OSError()]

    @bide.step(retries=3)
    def fetch() -> None:
        if failures:
            raise failures.pop()

    ship = bide.flow(name="send_off")(lambda: bide.sleep("1h"))
    run = flows.start(
        as_flow(lambda: [fetch(), bide.child(ship), bide.ask("Go?", to="group:finance", timeout="2d")])
    )
    flows.advance("2h")
    response = root.get(page_url(run.row))
    tracks = tracks_of(response)
    assert list(tracks) == ["On a worker", "fetch", "send_off", "ask"]
    assert len(tracks["On a worker"].bars) == run.row.segments.count() == 4
    assert [bar.tone for bar in tracks["fetch"].bars] == ["idle", "bad", "bad", "good"]
    assert "3 attempts" in tracks["fetch"].outcome
    assert tracks["send_off"].url == page_url(Run.objects.get(flow="send_off"))
    assert tracks["ask"].url == page_url(run.task)
    assert {tracks["send_off"].url, tracks["ask"].url} <= set(links(response))
    assert [bar.tone for bar in tracks["ask"].bars] == ["warm", "ahead"]
    starts = [float(track.bars[0].x) for track in tracks.values()]
    assert starts == sorted(starts)
    assert all(
        0 <= float(b.x) < float(b.x) + float(b.width) <= 100.01 for n in tracks.values() for b in n.bars
    )
    assert "It is waiting for group:finance to answer “Go?”, until 20" in words(response)
    assert "its time is up in 1 d 23 h." in words(response)


def test_a_long_history_shows_its_end_and_says_what_is_left_out(root, flows):
    tick = bide.step(name="tick")(lambda: None)
    run = flows.start(as_flow(lambda: [tick() for _ in range(timeline.MOST_TRACKS + 5)]))
    response = root.get(page_url(run.row))
    assert list(tracks_of(response))[-1] == f"tick #{timeline.MOST_TRACKS + 5}"
    assert "The first 5 calls are left out" in words(response)


def test_a_run_that_no_worker_has_taken_says_why(root, flows):
    run = Run.objects.get(id=bide.start(as_flow(lambda: None)).id)
    assert "The runs queue has no consumer. Start a worker with -Q runs" in words(root.get(page_url(run)))
    Deadline.objects.update(failures=3, last_error="KeyError in load, line 4")
    assert "failed to fire, and will be tried again: KeyError in load" in reason(run)


def test_a_wait_says_until_when_or_that_nothing_will_end_it(flows):
    flow = as_flow(lambda timeout: bide.receive("paid", timeout))
    endless, timed = (flows.start(flow, {"timeout": timeout}) for timeout in (None, "5h"))
    flows.advance("2h")
    assert progress_note(endless.row) == "It has waited 2 h, and has no time limit."
    assert progress_note(timed.row) == "It has waited 2 h, and its time is up in 3 h."
    flows.jump("5h")
    assert progress_note(timed.row) == "Its time was up 2 h ago."
    assert "The timers queue has no consumer." in timed.reason


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-1, "0 ms"), (0.9996, "1 s"), (2.54, "2.5 s"), (59.7, "1 min"), (3599.9, "1 h"), (90_000, "1 d 1 h")],
)
def test_lengths_are_written_in_two_units(seconds, text):
    assert span(timedelta(seconds=seconds)) == text
