"""Secret arguments in a run's history, and across a change of keys."""

import pytest

import bide
from humantasks.agents import calls
from humantasks.agents.models import DigestKey, Proposal
from recovery.auth.key_rotation import reencrypt
from recovery.control.replay_check import check_replay
from recovery.models import Call
from recovery.values import canonical, digest
from tests.humantasks.agents.test_outside import bot, propose  # noqa: F401
from tests.support.flows import as_flow


@pytest.fixture
def world():
    """A flow that unlocks two doors with `pin`, each after an approval."""

    class World:
        pin, opened = "1234", []

    @bide.tool(approvers="group:finance", secret=["pin"])
    def unlock(door: str, pin: str) -> None:
        World.opened.append(door)

    World.flow = as_flow(lambda: [unlock(door, World.pin) for door in "ab"])
    return World


def guessable():
    return Call.objects.filter(digest=digest(canonical({"door": "a", "pin": "1234"}, "guess"))).count()


def test_a_guess_cannot_be_tried_against_the_history_and_a_changed_secret_still_blocks(flows, world):
    run = flows.start(world.flow)
    flows.approve(run.task)
    assert (world.opened, guessable(), check_replay(run.row)) == (["a"], 0, None)
    world.pin = "4321"
    assert "other arguments" in check_replay(run.row).reason


def test_a_run_that_parked_with_unkeyed_digests_goes_on(flows, world, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(calls, "keyed_if_secret", lambda flow, arguments, *_: arguments)
        run = flows.start(world.flow)
        flows.approve(run.task)
    assert (guessable(), DigestKey.objects.count(), check_replay(run.row)) == (2, 0, None)
    flows.approve(run.task)
    assert (run.status, world.opened, Proposal.objects.count()) == ("succeeded", ["a", "b"], 2)


@pytest.mark.parametrize("kept", [True, False])
def test_a_new_secret_key_asks_again_only_once_the_old_one_is_dropped(flows, world, settings, kept):
    run = flows.start(world.flow)
    flows.approve(run.task)
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "the next key"
    if not kept:
        reencrypt()
        settings.SECRET_KEY_FALLBACKS = []
        flows.approve(run.task)
        assert world.opened == ["a"]
    flows.approve(run.task)
    assert (run.status, world.opened) == ("succeeded", ["a", "b"])


def test_a_repeated_proposal_is_known_under_an_old_secret_key(flows, bot, settings):  # noqa: F811
    first = propose(bot, idempotency_key="k")
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "the next key"
    assert propose(bot, idempotency_key="k")["id"] == first["id"]
