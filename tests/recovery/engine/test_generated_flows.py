"""Random flows end alike, whether they are replayed at every wait, at every checkpoint, or never."""

import os
import random
from contextlib import contextmanager
from datetime import timedelta

import pytest

from recovery.base.retry import Retry
from recovery.control.replay_check import check_replay
from recovery.models import ENDED, Call, RecoveryAction, Run, Workspace
from recovery.runs import halts, warm
from recovery.runs.call_index import CallIndex
from recovery.runs.replay import Replay
from recovery.worker import run_loop
from tests.recovery.engine import programs

SEEDS = range(int(os.environ.get("GENERATED_FLOWS", 8)))
LONG_ENOUGH = timedelta(days=400)

pytestmark = pytest.mark.filterwarnings("error::bide.testing.FlowWarning")


@pytest.fixture(autouse=True)
def _fixed_order_of_events(settings, monkeypatch):
    """The end of an attempt is an event too, so attempts take turns, and backoff has no jitter."""
    settings.BIDE_PARALLEL_STEPS = 1
    monkeypatch.setattr(Retry, "delay", lambda retry, *_: retry.first)
    monkeypatch.setattr(programs, "world", programs.World())
    yield
    warm.drop_all()


@contextmanager
def cold(patch, seed):
    yield


@contextmanager
def crashing(patch, seed):
    """Lose the pass after each commit, except an effect's claim, which would send that to review."""
    write = Replay.write

    def write_and_crash(replay, work):
        value = write(replay, work)
        leased = Run.objects.filter(attempt_id=replay.lease.id).exclude(calls__state="running")
        if replay.scheduler.fibers and leased.exists():
            replay.abort(halts.HistoryChanged())
        return value

    patch.setattr(Replay, "write", write_and_crash)
    yield


@contextmanager
def always_warm(patch, seed):
    patch.setattr(warm, "is_enabled", lambda: True)
    patch.setattr(warm, "LEAST_CALLS", 1)
    yield


@contextmanager
def on_three_workers(patch, seed):
    """Each has a cache of its own, which it now and then drops."""
    chance, caches, resume = random.Random(seed), [{}, {}, {}], warm.resume

    def resume_on_any(*arguments):
        patch.setattr(warm, "_parked", chance.choice(caches))
        if chance.random() < 0.15:
            warm.drop_all()
        return resume(*arguments)

    patch.setattr(warm, "resume", resume_on_any)
    with always_warm(patch, seed):
        yield
    for warm._parked in caches:
        warm.drop_all()


@contextmanager
def beside_release_0_1(patch, seed):
    """Half of the activations do as that release does: they ignore the order, and save none of it."""
    chance, activate = random.Random(seed), run_loop.activate

    def activate_on_either(lease):
        if chance.random() < 0.5:
            return activate(lease)
        calls = Call.objects.filter(run_id=lease.run_id)
        before = list(calls.values_list("id", flat=True))
        with pytest.MonkeyPatch.context() as old:
            old.setattr(CallIndex, "is_unordered", lambda _, record: record.state in ENDED)
            old.setattr(warm, "_parked", {})
            old.setattr(warm, "is_enabled", lambda: False)
            activate(lease)
        calls.exclude(id__in=before).update(races=None, checksums=None, inline=False, code="")

    patch.setattr(run_loop, "activate", activate_on_either)
    with always_warm(patch, seed):
        yield


def go_on_past_dropped_effects(flows, run):
    """A random flow may time out on a gather in which it has paid, and is rightly blocked for that."""
    while run.status == "blocked":
        assert RecoveryAction.objects.get(run_id=run.id, state="open").kind == "dropped_effect"
        flows.resolve(run, "go_on")


def play(flows, seed, is_async, mode, shares_state=True):
    """The run's result, and what its effects and transactions did."""
    generator = programs.Generator(seed, is_async=is_async, shares_state=shares_state)
    input = {"program": generator.node(3), "shares_state": shares_state}
    with pytest.MonkeyPatch.context() as patch, mode(patch, seed):
        run = flows.start(programs.define()[is_async], input)
        for kind, number in generator.events():
            go_on_past_dropped_effects(flows, run)
            if kind == "advance":
                flows.advance(number)
            elif kind == "receive":
                flows.signal(f"{run.id} {number}", number)
            for task in run.tasks if kind == "ask" else ():
                if task.title.startswith(f"{number} "):
                    flows.approve(task)
        go_on_past_dropped_effects(flows, run)
        assert run.status == "succeeded" or check_replay(run.row) is None
        while run.status == "waiting":
            flows.approve(run.tasks[0]) if run.tasks else flows.advance(LONG_ENOUGH)
            go_on_past_dropped_effects(flows, run)
    effects = [effect[1:] for effect in programs.world.effects if effect[0] == run.id]
    assert len(effects) == len({number for number, _ in effects})
    written = Workspace.objects.filter(name__startswith=run.id.hex).values_list("name", flat=True)
    return run.result, effects, sorted(name[32:] for name in written)


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_same_events_give_the_same_result(flows, seed, is_async):
    straight_through = play(flows, seed, is_async, always_warm)
    for mode in (cold, crashing, on_three_workers):
        assert play(flows, seed, is_async, mode) == straight_through, mode.__name__


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_history_that_an_old_worker_has_written_into_gives_the_same_result(flows, seed):
    """For flows whose branches share nothing, which are those that release 0.1 replays rightly."""
    result, effects, written = play(flows, seed, False, beside_release_0_1, shares_state=False)
    expected = play(flows, seed, False, cold, shares_state=False)
    assert (result, sorted(effects), written) == (expected[0], sorted(expected[1]), expected[2])


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])
@pytest.mark.parametrize("seed", SEEDS)
def test_attempts_that_end_in_any_order_replay_in_that_order(flows, settings, seed, is_async):
    settings.BIDE_PARALLEL_STEPS = 64
    assert play(flows, 1000 + seed, is_async, crashing if seed % 2 else on_three_workers)[0]
