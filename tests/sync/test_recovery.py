from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from django.core.management.sql import emit_post_migrate_signal

from recovery.models import Deadline
from sync import repositories
from sync.models import Episode
from sync.schedule import backoff, canary, lifecycle
from tests.sync.origins import Origin
from tests.sync.provider import is_probe

MINUTE = timedelta(minutes=1)


@pytest.fixture
def failing(origin, provider, track):
    origin.commit({"a": "text"})
    provider.fail()
    return track(origin)


def until_the_next_probe(flows):
    flows.advance(canary.open_episode().next_probe_at - flows.now + timedelta(milliseconds=5))


@pytest.mark.parametrize(
    ("failures", "multiplier", "minutes"),
    [(0, 1, 30), (1, 2, 60), (2, 4, 120), (13, 8192, 120), (99, 2**99, 120)],
)
def test_the_cadence_doubles_to_its_cap(failures, multiplier, minutes):
    assert backoff.backoff_multiplier(failures) == multiplier
    assert backoff.effective_cadence(failures) == minutes * MINUTE
    now = datetime.now(UTC)
    waits = [(backoff.next_due(now, failures) - now) / MINUTE for _ in range(300)]
    assert 0.8 * minutes <= min(waits) < 0.9 * minutes < max(waits) <= min(1.2 * minutes, 120)
    assert len(set(waits)) > 290


@pytest.mark.slow
def test_four_repositories_at_the_cap_sync_within_one_probe_interval_of_the_repair(
    root, provider, track, flows
):
    origins = [Origin(root / name) for name in "abcd"]
    repos = []
    for origin in origins:
        origin.commit({"readme": f"about {origin.path.name}"})
        repos.append(track(origin, origin.path.name))
    provider.fail()
    revisions = [origin.commit({"news": f"news of {origin.path.name}"}) for origin in origins]
    for streak in range(1, 14):
        flows.jump("2h")
        flows.advance("1s")
        assert [repo.consecutive_failures for repo in repos] == [streak] * 4
    assert Episode.objects.count() == 1
    until_the_next_probe(flows)
    for repo in repos:
        assert (repo.status, repo.recovery_state) == ("backoff-suppressed", "recovery-probe-backoff")
        assert (repo.backoff_multiplier, repo.effective_cadence_ms) == (8192, 7_200_000)
        assert repo.access_readiness == "ready"
    unrecovered = min(repo.next_due_at for repo in repos)

    provider.repair()
    repaired_at, probe_at = flows.now, repos[0].next_probe_at
    assert probe_at - repaired_at <= 10 * MINUTE
    until_the_next_probe(flows)
    assert [repo.last_ingested_rev for repo in repos] == revisions
    assert max(repo.last_synced_at for repo in repos) < unrecovered
    assert {(repo.status, repo.backoff_multiplier, repo.recovery_state) for repo in repos} == {
        ("ok", 1, None)
    }
    assert canary.open_episode() is None
    assert not Deadline.objects.filter(kind__startswith="sync.probe").exists()


def test_each_recovery_state_in_turn(failing, provider, flows):
    assert (failing.recovery_state, failing.failure_class) == ("still-failing", "embedding")
    flows.advance("31s")
    assert failing.recovery_state == "recovery-probe-backoff"
    assert "The last probe failed too" in failing.summary
    failing.sync()
    assert (failing.recovery_state, failing.consecutive_failures) == ("still-failing", 2)

    provider.fail(when=lambda inputs: not is_probe(inputs))
    until_the_next_probe(flows)
    assert (failing.recovery_state, failing.consecutive_failures) == ("still-failing", 3)
    until_the_next_probe(flows)
    assert (failing.recovery_state, failing.consecutive_failures) == ("recovery-observed", 3)
    assert failing.next_due_at == failing.row.bypassed_at + MINUTE
    assert "passed a probe" in failing.summary


@pytest.mark.slow
def test_probes_are_realistic_and_go_on_through_a_day_long_outage(failing, provider, flows):
    began, probed = flows.now, []
    provider.fail(when=lambda inputs: not (is_probe(inputs) and probed.append(flows.now)))
    flows.advance("24h")
    gaps = [(later - earlier).total_seconds() for earlier, later in pairwise([began, *probed, flows.now])]
    assert len(probed) > 140
    longest = [30, 60, 120, 240, 480] + [600] * len(gaps)
    assert all(0.7 * most <= gap for gap, most in zip(gaps[1:-1], longest[1:], strict=False))
    assert all(gap <= most + 30 for gap, most in zip(gaps, longest, strict=False))
    assert {(len(set(batch)), min(map(len, batch)) > 1000) for batch in provider.probes} == {(32, True)}

    provider.repair()
    flows.advance("601s")
    assert (failing.status, canary.open_episode()) == ("ok", None)
    assert not Deadline.objects.filter(kind__startswith="sync.probe").exists()


@pytest.mark.parametrize("woken_by", ["migrate", "another repository's success"])
def test_an_episode_that_release_0_1_left_resting_resumes(failing, origin, provider, track, flows, woken_by):
    other = track(origin, "other")
    Episode.objects.update(attempts=20, next_probe_at=None, stop_reason="Stopped after 20 attempts.")
    Deadline.objects.filter(kind="sync.probe").delete()
    provider.repair()
    if woken_by == "migrate":
        emit_post_migrate_signal(0, False, "default")
    else:
        other.sync()
    flows.advance("31s")
    assert failing.status == "ok"


def test_a_generation_grants_one_bypass_and_only_to_the_episode(failing, origin, provider, track, flows):
    unrelated = track(origin, "unrelated", branch="missing")
    due = unrelated.next_due_at
    provider.fail(when=lambda inputs: not is_probe(inputs) or len(provider.probes) > 1)
    flows.advance("30m")
    assert (failing.consecutive_failures, failing.row.granted_generation) == (2, 1)
    assert (unrelated.consecutive_failures, unrelated.next_due_at) == (1, due)
    assert unrelated.recovery_state == "ordinary-backoff"


def test_the_bypass_is_consumed_before_the_work_starts(failing, provider, flows, monkeypatch):
    seen = []
    monkeypatch.setattr(
        lifecycle, "_work", lambda work: seen.append(failing.row.bypass_at)
    )  # the worker dies
    provider.repair()
    flows.advance("80s")
    assert seen == [None] * 3
    assert (failing.consecutive_failures, failing.failure_class) == (2, "storage")
    flows.advance("30m")
    assert len(seen) == 3


def test_a_canary_that_passes_while_syncs_fail_causes_no_storm(failing, provider, flows):
    tried = []

    def only_syncs(inputs):
        return not is_probe(inputs) and not tried.append(flows.now)

    provider.fail(when=only_syncs)
    flows.advance("8h")
    gaps = [(later - earlier) / MINUTE for earlier, later in pairwise(tried)]
    assert all(gap > least - 0.3 for gap, least in zip(gaps, [1, 2, 4, 8, 16, 32, 64, 96, 96], strict=False))
    assert 9 <= len(tried) <= 12
    assert (failing.consecutive_failures, failing.grant_gap_ms) == (len(tried) + 1, 7_200_000)
    provider.repair()
    failing.sync()
    assert (failing.consecutive_failures, failing.grant_gap_ms) == (0, 0)


def test_a_push_waits_out_a_backoff(failing, origin, flows):
    due = failing.next_due_at
    assert repositories.pushed(failing.id, "refs/heads/main", origin.commit({"b": "more"})) == "deferred"
    flows.settle()
    assert (failing.consecutive_failures, failing.next_due_at) == (1, due)


@pytest.mark.parametrize("how", ["deleted", "disabled", "unreachable"])
def test_the_canary_ends_when_no_repository_needs_it(failing, origin, provider, flows, how):
    if how == "deleted":
        repositories.delete_repository(failing.id)
    else:
        failing.change(**{"enabled": False} if how == "disabled" else {"url": f"{origin.path}-gone"})
    flows.advance("20m")
    assert (provider.probes, canary.open_episode()) == ([], None)


def test_a_probe_whose_worker_dies_is_a_failed_probe(failing, provider, flows, monkeypatch):
    provider.repair()
    with monkeypatch.context() as patch:
        patch.setattr(canary, "_probe", lambda claim: None)
        flows.advance("80s")
    assert (failing.recovery_state, canary.open_episode().generation) == ("recovery-probe-backoff", 0)
    until_the_next_probe(flows)
    assert failing.status == "ok"


def test_removing_the_provider_is_a_repair_too(failing, flows, settings):
    settings.BIDE_EMBEDDINGS_URL, settings.BIDE_EMBEDDINGS_MODEL = None, ""
    flows.advance("31s")
    assert failing.find("text") == ["a"]
