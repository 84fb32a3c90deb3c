"""Who shares a commit, who is waited for, and that nobody is left waiting."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from recovery.base import group_commit
from recovery.base.group_commit import MOST_PASSED_OVER, GroupCommit
from tests.support.ledger import eventually

PATIENCE = 200  # longer than `eventually` waits


class Writers:
    """Named threads that write their names. A commit ends only when the test lets it."""

    def __init__(self):
        self.group, self.made, self.error = GroupCommit(self._commit), [], None
        self._threads, self._may_end = {}, threading.Semaphore(0)

    def _commit(self, writes):
        self.made.append("".join(sorted(writes)))
        assert self._may_end.acquire(timeout=60)
        if self.error:
            raise self.error

    def write(self, names):
        """A capital is a costly write. Returns when each waits, or is being committed."""
        written = []
        for name in names:
            thread = self._threads.setdefault(name.lower(), ThreadPoolExecutor(1))
            written.append(thread.submit(self.group.submit, name, is_costly=name.isupper()))
            eventually(lambda name=name: name in [member.write for member in self.group._waiting])
        return written

    def end(self, commit):
        """See that the commit under way has these writes, and let it end."""
        eventually(lambda: self.made)
        assert self.made.pop() == commit
        self._may_end.release()
        if not self.error:
            for name in commit.lower():
                self._threads[name].submit(int).result(60)

    def make_prompt(self, names):
        """Afterwards their next writes are prompt, and a leader waits for them all."""
        for _ in range(2):
            self.write("z")
            eventually(lambda: self.made)
            self.write(names)
            self._threads["z"].submit(self.group.leave)
            self.end("z")
            self.end(names)


@pytest.fixture
def clock(monkeypatch):
    """It stands still unless a test moves it, and so a leader's patience never runs out."""
    clock = SimpleNamespace(now=time.monotonic(), monotonic=lambda: clock.now)
    monkeypatch.setattr(group_commit, "time", clock)
    monkeypatch.setattr(group_commit, "PATIENCE_SECONDS", PATIENCE)
    return clock


@pytest.fixture
def writers(clock):
    return Writers()


def test_each_thread_returns_only_once_its_own_write_is_made():
    made, under_way = [], threading.Lock()

    def commit(writes):
        assert under_way.acquire(blocking=False)
        threading.Event().wait(0.001)
        made.append(list(writes))
        under_way.release()

    group, early = GroupCommit(commit), []

    def write_many(thread):
        for turn in range(100):
            group.submit((thread, turn), is_costly=(turn + thread) % 5 == 0)
            early.extend([] if any((thread, turn) in one for one in reversed(made)) else [turn])

    threads = [threading.Thread(target=write_many, args=[n]) for n in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not early
    assert sorted(write for one in made for write in one) == [
        (n, turn) for n in range(8) for turn in range(100)
    ]
    assert len(made) < 800


def test_a_leader_waits_for_the_prompt_threads_of_the_last_commit(writers):
    writers.make_prompt("abc")
    writers.write("abc")
    writers.end("abc")


def test_nobody_waits_for_a_thread_whose_last_step_was_slow(writers, clock):
    writers.make_prompt("ab")
    writers.write("a")
    eventually(lambda: writers.group._all_back)
    clock.now += PATIENCE
    writers.write("b")
    writers.end("ab")
    writers.write("a")
    writers.end("a")


def test_nobody_waits_once_the_last_commit_is_long_past(writers, clock):
    writers.make_prompt("ab")
    clock.now += PATIENCE
    writers.write("a")
    writers.end("a")


def test_a_costly_write_waits_to_meet_others(writers):
    writers.make_prompt("abc")
    writers.write("Abc")
    writers.end("bc")
    writers.write("BC")
    writers.end("ABC")


def test_a_costly_write_sits_out_only_so_many_commits(writers):
    writers.make_prompt("ab")
    writers.write("A")
    for _ in range(MOST_PASSED_OVER):
        writers.write("b")
        writers.end("b")
    writers.write("b")
    writers.end("Ab")


def test_a_costly_write_goes_on_when_the_others_have_left(writers):
    writers.make_prompt("ab")
    writers.write("Ab")
    writers.end("b")
    writers._threads["b"].submit(writers.group.leave)
    writers.end("A")


def test_most_threads_are_not_kept_waiting_for_a_few(writers):
    writers.make_prompt("abc")
    writers.write("ABc")
    writers.end("ABc")


def test_a_leader_that_is_interrupted_leaves_the_others_a_leader(writers, clock):
    writers.make_prompt("ab")
    leader, other = writers.write("Ab")
    writers.error = SystemExit()
    writers.end("b")
    assert leader.exception(60) is writers.error and other.exception(60) is None
    writers.error, clock.now = None, clock.now + PATIENCE
    writers.write("b")
    writers.end("b")
