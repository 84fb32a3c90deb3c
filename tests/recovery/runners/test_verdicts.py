import dataclasses
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings, strategies as st

from recovery.runners.messages import Liveness
from recovery.runners.verdicts import LaunchFacts, Verdict, judge

NOW = datetime(2030, 1, 1, tzinfo=UTC)
TICK = timedelta(microseconds=1)
UNCLAIMED = LaunchFacts(
    **dict.fromkeys(["result_recorded", "identity_matches", "reporting", "out_of_tries"], False),
    **dict.fromkeys(["has_identity", "has_session", "has_checkpoint"], False),
    **dict.fromkeys(["attempt", "generation", "bootstrap_recoveries"], 0),
    **dict.fromkeys(["launch_events", "provider_events", "tool_events"], 0),
    now=NOW,
    runner=Liveness.ABSENT,
    root_traces=(),
    preparation_valid=True,
    preparation_fenced=True,
    controller="",
    lease_owner="",
    lease_expires_at=None,
)
STARTED = {"attempt": 1, "generation": 1, "launch_events": 1, "has_identity": True, "identity_matches": True}
DEAD = {**STARTED, "runner": Liveness.DEAD, "has_checkpoint": True}
AWAY = {**STARTED, "runner": Liveness.UNREACHABLE, "identity_matches": False}


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({**DEAD, "result_recorded": True}, "already_finalized"),
        ({**STARTED, "runner": Liveness.ALIVE}, "reattach"),
        ({**STARTED, "runner": Liveness.ALIVE, "identity_matches": False}, Verdict.AMBIGUOUS),
        ({**DEAD, "attempt": 2}, "resume_dead_runner"),
        ({**DEAD, "attempt": 3}, Verdict.AMBIGUOUS),
        ({**DEAD, "has_checkpoint": False}, Verdict.AMBIGUOUS),
        ({**DEAD, "identity_matches": False}, Verdict.AMBIGUOUS),
        ({**DEAD, "runner": Liveness.UNKNOWN}, Verdict.AMBIGUOUS),
        (AWAY, "awaiting_evidence"),
        ({**AWAY, "out_of_tries": True}, Verdict.AMBIGUOUS),
        ({**AWAY, "out_of_tries": True, "reporting": True}, "reattach"),
        ({}, "bootstrap_incomplete"),
        ({"lease_expires_at": NOW}, "bootstrap_incomplete"),
        (
            {"lease_expires_at": NOW - TICK, "generation": 2, "bootstrap_recoveries": 2},
            "bootstrap_incomplete",
        ),
        ({"lease_expires_at": NOW + TICK}, Verdict.AMBIGUOUS),
        ({"generation": 3, "bootstrap_recoveries": 2}, Verdict.AMBIGUOUS),
        ({"out_of_tries": True}, Verdict.AMBIGUOUS),
    ],
)
def test_the_table(changes, verdict):
    assert judge(dataclasses.replace(UNCLAIMED, **changes))[0] == verdict


def _values(name):
    usual = getattr(UNCLAIMED, name)
    special = {
        "runner": st.sampled_from(Liveness),
        "root_traces": st.just(("output.json",)),
        "lease_expires_at": st.sampled_from([NOW - TICK, NOW + TICK]),
    }
    by_type = {bool: st.booleans(), int: st.integers(0, 4), str: st.just("somebody")}
    return special[name] if name in special else by_type[type(usual)]


NAMES = [field.name for field in dataclasses.fields(LaunchFacts) if field.name != "now"]
# A few changes to a state that does start: wholly random facts would nearly always block.
CHANGES = st.lists(st.one_of([st.tuples(st.just(name), _values(name)) for name in NAMES]), max_size=4)


@settings(max_examples=1000)
@given(st.sampled_from([{}, DEAD]), CHANGES)
def test_no_evidence_of_a_possibly_live_runner_leads_to_a_second_start(base, changes):
    facts = dataclasses.replace(UNCLAIMED, **base | dict(changes))
    ever_existed = any(
        [
            *(facts.controller, facts.lease_owner, facts.attempt, facts.root_traces),
            *(facts.has_identity, facts.has_session, facts.has_checkpoint),
            *(facts.launch_events, facts.provider_events, facts.tool_events),
            facts.generation > facts.bootstrap_recoveries,
            facts.lease_expires_at == NOW + TICK,
        ]
    )
    proven_dead = facts.runner == Liveness.DEAD and facts.identity_matches
    never_born = facts.runner == Liveness.ABSENT and not ever_existed
    if facts.result_recorded or not (proven_dead or never_born):
        assert judge(facts)[0] not in (Verdict.RESUME, Verdict.BOOTSTRAP_INCOMPLETE)
