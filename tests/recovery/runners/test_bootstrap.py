"""Everything before the runner's first report."""

from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone

from recovery.base.shutdown import set_draining
from recovery.runners import bootstrap, reconciler, sandbox_client, sources, spawner
from recovery.runners.models import Launch
from recovery.runners.public import SandboxUnreachable
from recovery.runners.verdicts import Verdict
from tests.recovery.runners.support import HOLD, STARTED, starts
from tests.support.ledger import eventually


class Killed(BaseException):
    """Leaves the claim as a killed worker would."""


def die(*_, **__):
    raise Killed


@pytest.fixture
def job(job, tmp_path):
    """Each has a source, so that it goes through every stage."""
    (tmp_path / "source").mkdir()
    return lambda script: job(script, source=tmp_path / "source")


@pytest.fixture
def drain_while_packing(monkeypatch):
    pack = sources.pack

    def draining_pack(*arguments):
        set_draining()
        return pack(*arguments)

    monkeypatch.setattr(sources, "pack", draining_pack)
    yield lambda: monkeypatch.setattr(sources, "pack", pack)


@pytest.fixture
def drained(job, drain_while_packing):
    one = job(STARTED)
    drain_while_packing()
    set_draining(False)
    launch = one.launch
    assert launch.lease_expires_at <= timezone.now() and launch.lease_owner is None
    return one


@pytest.mark.slow
def test_deploy_after_deploy_is_as_safe_as_the_first(job, flows, drain_while_packing):
    one = job(STARTED)
    for deploys in range(1, 13):
        set_draining(False)
        flows.advance("1s")
        launch = one.launch
        assert (launch.attempt, launch.generation, launch.controller, launch.lease_owner) == (
            0,
            deploys,
            "",
            None,
        )
    drain_while_packing()
    set_draining(False)
    flows.advance("1s")
    assert one.verdicts == ["bootstrap_incomplete"] * 13
    assert one.finish().attempts == 1 and starts() == ["start 1"] and not one.run.row.actions.exists()


def _set(**columns):
    return lambda one: Launch.objects.update(**columns)


def _event(kind):
    return lambda one: one.launch.events.create(workspace_id="default", kind=kind, attempt=0, name="x")


BREAKS = {
    "record is missing or invalid": _set(preparation={"stage": "elsewhere", "token": 1}),
    "missing or invalid": _set(preparation=None),
    "not fenced": _set(preparation={"stage": "pack"}),
    "has a controller": _set(controller="host:1"),
    "lease has an owner": _set(lease_owner=uuid4()),
    "an attempt is counted": _set(attempt=1),
    "generation is counted": _set(generation=1),
    "process identity": _set(identity={"pid": 1}),
    "session": _set(session=uuid4()),
    "checkpoint": _set(checkpoint="half", checkpoints=1),
    "launch event": _event("launch"),
    "provider event": _event("provider"),
    "tool event": _event("tool"),
    "lease has not expired": lambda one: Launch.objects.update(
        lease_expires_at=timezone.now() + timedelta(hours=1)
    ),
    "cannot tell whether its runner is alive": lambda one: one.root.save_output(b"x", 1),
}


@pytest.mark.parametrize("broken", BREAKS)
def test_each_condition_alone_blocks_a_drained_bootstrap(drained, flows, broken):
    BREAKS[broken](drained)
    flows.advance("2s")
    action = drained.run.row.actions.get()
    assert (drained.run.status, drained.verdicts) == ("blocked", [Verdict.AMBIGUOUS])
    assert action.kind == Verdict.AMBIGUOUS and broken in action.reason and ";" not in action.reason
    flows.advance("1d")
    assert starts() == [] and drained.root.read("identity") is None and drained.run.row.actions.count() == 1


def test_the_new_controller_reads_the_root_again_before_it_starts_afresh(drained, flows, monkeypatch):
    def after_the_verdict(launch, claim):
        drained.root.save_checkpoint(b"a runner was here")
        bootstrap.prepare(launch, claim)

    monkeypatch.setattr(reconciler, "prepare", after_the_verdict)
    flows.advance("2s")
    assert drained.verdicts == ["bootstrap_incomplete", Verdict.AMBIGUOUS]
    assert drained.run.status == "blocked" and starts() == []


def test_a_preparation_that_keeps_killing_its_worker_blocks(job, flows, monkeypatch):
    monkeypatch.setattr(bootstrap, "observe", die)
    with pytest.raises(Killed):
        job(STARTED)
    for _ in range(8):
        with pytest.raises(Killed):
            flows.advance("16s")
    flows.advance("16s")
    assert "cut short too many times" in Launch.objects.get(state="blocked").run.stop_reason


def test_a_superseded_worker_neither_writes_nor_spawns(job, flows, monkeypatch):
    pack = sources.pack

    def frozen_for_a_lease(*arguments):
        digest = pack(*arguments)
        monkeypatch.setattr(sources, "pack", pack)
        flows.advance("16s")  # another worker recovers it, and starts the command
        return digest

    monkeypatch.setattr(sources, "pack", frozen_for_a_lease)
    one = job(f"{STARTED}; {HOLD}")
    assert (one.launch.preparation["stage"], one.launch.preparation["token"]) == ("ready", 2)
    assert one.launch.stop_reason == ""
    assert one.finish().exit_code == 0 and starts() == ["start 1"]


def test_the_sandbox_refuses_a_spawn_that_comes_after_recovery_has_looked(job, flows, monkeypatch):
    def frozen_for_a_lease(launch, claim, order):
        flows.advance("16s")
        with pytest.raises(SandboxUnreachable, match="A later worker"):
            sandbox_client.call(launch, "start", order=order)

    monkeypatch.setattr(bootstrap, "spawn", frozen_for_a_lease)
    one = job(STARTED)
    assert one.run.status == "blocked" and "a launch event is recorded" in one.run.reason
    assert one.root.read("identity") is None


def test_a_worker_that_dies_between_spawning_and_recording_it_leaves_one_command(job, flows, monkeypatch):
    monkeypatch.setattr(spawner, "_record_spawn", die)
    with pytest.raises(Killed):
        job(f"{STARTED}; {HOLD}")
    assert Launch.objects.values_list("attempt", "identity").get() == (1, None)
    eventually(starts)
    flows.advance("46s")
    launch = Launch.objects.get()
    assert (launch.verdict, launch.attempt, launch.generation, starts()) == ("reattach", 1, 4, ["start 1"])


def test_a_cancel_during_preparation_starts_nothing_and_leaves_nothing(job, flows, folder, monkeypatch):
    monkeypatch.setattr(sources, "pack", lambda *_: flows.cancel(Launch.objects.get().run))
    one = job(STARTED)
    assert one.launch.cleaned_at and one.launch.attempt == 0 and list(folder.iterdir()) == []
