"""A file stays for as long as something refers to it, and no longer."""

from datetime import timedelta

import pytest
from django.core.files.storage import FileSystemStorage
from django.db import OperationalError

import bide
from bide import File
from engagement.models import Retention
from engagement.retention.pruner import prune_once
from engagement.retention.tables import RUNS
from recovery.base.transactions import impatiently, transition
from recovery.control.forks import fork_run
from recovery.control.schedules.lifecycle import delete_schedule, save_schedule
from recovery.files.store import REMOVE
from recovery.models import Deadline, FileUse, Run, SavedFile, Schedule
from recovery.values import JSON
from tests.support.races import open_transaction


@pytest.fixture
def after(flows, stored):
    """Lets time pass, prunes runs that ended 30 days ago, and counts the stored files."""
    Retention.current()
    Retention.objects.update(finished_runs_retain_days=30)

    def count(duration):
        flows.advance(duration)
        for _ in range(2):  # a child goes after its parent
            assert not prune_once(RUNS).error
        flows.settle()
        assert SavedFile.objects.count() == len(stored())
        return len(stored())

    return count


@bide.step
def make() -> File:
    return File.save("made", b"x")


@pytest.fixture
def holds():
    @bide.flow
    def holder(file: File):
        bide.receive("end")

    return holder


def test_a_file_that_no_run_takes_goes_after_a_day(after):
    File.save("a", b"x")
    assert (after("23h"), after("2h"), Deadline.objects.count()) == (1, 0, 0)


def test_a_save_that_breaks_off_leaves_nothing(after, monkeypatch):
    def half(storage, name, content, write=FileSystemStorage._save):
        write(storage, name, content)
        raise OSError("disk full")

    monkeypatch.setattr(FileSystemStorage, "_save", half)
    with pytest.raises(OSError):
        File.save("a", b"x")
    assert (after("1h"), after("1d")) == (1, 0)


def test_a_removal_that_fails_is_tried_again(flows, stored, monkeypatch):
    File.save("a", b"x")
    with monkeypatch.context() as patch:
        patch.setattr(FileSystemStorage, "delete", lambda *_: 1 / 0)
        flows.advance("25h")
    assert stored()
    flows.advance("6m")
    assert not stored()


def test_a_file_goes_with_its_last_run(flows, after, holds):
    file = File.save("a", b"x")
    first, second = (flows.start(holds, {"file": file}, key=key) for key in "ab")
    flows.cancel(first)
    assert (after("40d"), Run.objects.count()) == (1, 1)
    flows.cancel(second)
    assert (after("29d"), after("2d"), FileUse.objects.count()) == (1, 0, 0)
    with pytest.raises(bide.Invalid, match="It was removed"):
        bide.start(holds, {"file": file})


def test_a_run_keeps_what_its_step_saved_and_did_not_return(flows, after):
    step = bide.step(name="scratch")(lambda: File.save("a", b"x").size)
    flows.start(bide.flow(name="scratches")(lambda: step()))
    assert (after("29d"), after("2d")) == (1, 0)


def test_a_result_keeps_a_file_from_elsewhere(flows, after):
    file = File.save("a", b"x")
    flows.start(bide.flow(name="returns")(lambda: {"nested": [file]}))
    assert (after("29d"), after("2d")) == (1, 0)


def test_a_signal_keeps_its_file_before_and_after_a_run_takes_it(flows, after):
    flows.signal("file", {"file": File.save("a", b"x")})
    assert after("90d") == 1
    flows.start(bide.flow(name="takes")(lambda: bool(bide.receive("file"))))
    assert (after("29d"), after("2d")) == (1, 0)


def test_a_fork_keeps_the_files_of_its_history(flows, after):
    @bide.flow
    def forked():
        make()
        bide.receive("end")

    source = flows.start(forked)
    flows.cancel(source)
    fork = fork_run(source.id, source.row.calls.get(kind="signal").id)
    assert (after("40d"), Run.objects.get().id) == (1, fork)
    flows.signal("end")
    assert after("31d") == 0


def test_a_continuation_keeps_what_it_was_handed(flows, after):
    @bide.flow
    def chain(turn: int = 0, file: File | None = None):
        if turn < 2:
            bide.start_over({"turn": turn + 1, "file": make()})
        bide.receive("end")

    flows.start(chain)
    assert (after("40d"), Run.objects.count()) == (2, 2)  # the run that made the second file is gone
    flows.signal("end")
    assert after("31d") == 0


def test_a_schedule_keeps_its_file(after, holds):
    input = JSON.encode({"file": File.save("a", b"x")}, "input")
    save_schedule("default", "yearly", flow="holder", input=input, every=timedelta(days=365), paused=True)
    assert after("40d") == 1
    delete_schedule(Schedule.objects.get())
    assert after("1s") == 0


@pytest.mark.django_db(transaction=True)
def test_a_removal_waits_for_a_start_that_has_not_committed(stored, holds):
    file = File.save("a", b"x")
    with (
        open_transaction(lambda: bide.start(holds, {"file": file})),
        pytest.raises(OperationalError, match="lock timeout"),
        impatiently(),
    ):
        transition(REMOVE.handle)(file.id)
    assert transition(REMOVE.handle)(file.id) is None
    assert SavedFile.objects.exists() and stored()
