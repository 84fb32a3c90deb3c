"""A wake-up names one run, and the worker may take another. A failure goes to the run that caused it."""

import bide
from recovery.control import concurrency
from recovery.deadlines.dispatcher import fire
from recovery.models import Deadline
from recovery.worker import run_loop


def deliver(run):
    wake = Deadline.objects.get(key=str(run.id))
    fire(wake.kind, wake.key, str(wake.token))


def test_a_run_that_cannot_be_admitted_backs_off_alone(flows, monkeypatch):
    limited = bide.flow(name="limited", limit=bide.Limit(concurrency=1))(lambda: None)
    broken, named = bide.start(limited), bide.start(bide.flow(name="plain")(lambda: None))
    monkeypatch.setattr(concurrency, "_keys_of", lambda *_: 1 / 0)
    deliver(named), deliver(named)
    assert (named.status, broken.status) == ("succeeded", "queued")
    wake = Deadline.objects.get()
    assert (wake.key, wake.failures, "ZeroDivisionError" in wake.last_error) == (str(broken.id), 1, True)


def test_a_failure_of_the_loop_itself_is_charged_to_no_run(flows, monkeypatch):
    run = bide.start(bide.flow(name="plain")(lambda: None))
    with monkeypatch.context() as patch:
        patch.setattr(run_loop, "claim_next_run", lambda barred: 1 / 0)
        deliver(run)
    assert Deadline.objects.values_list("failures", "last_error").get() == (0, "")
    flows.settle()
    assert run.status == "succeeded"
