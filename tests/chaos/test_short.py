"""One short chaos run. Then its evidence is falsified, to show that each check can fail."""

import copy
import json
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.chaos import checks
from tests.support.cluster import ROOT

pytestmark = pytest.mark.slow


def first(rows, **wanted):
    return next(row for row in rows if all(getattr(row, name) == value for name, value in wanted.items()))


def change(row, **values):
    vars(row).update(values)


def run(evidence, kind):
    """It began after the last fault."""
    return first(evidence.runs, key=f"{kind}-last")


def task(evidence):
    return first(evidence.tasks, run_id=run(evidence, "two_answers").id)


def tell_both_that_they_won(evidence):
    evidence.answered.append(replace(first(evidence.answered, what="answer", status=409), status=200))


def save_a_step_from_elsewhere(evidence):
    step = first(evidence.calls, run_id=run(evidence, "steps").id)
    change(first(evidence.provider, receipt=json.loads(step.result)), pid=-1)


def forget_why_effects_are_unknown(evidence):
    evidence.struck, evidence.notes = [], []
    for entry in evidence.provider:
        change(entry, hung_up=False)


def meter_a_spell(evidence):
    spell = evidence.spells[0]
    segment = first(evidence.segments, run_id=spell.run)
    shift = spell.ended - segment.ended_at + 1
    segment.ended_at += shift
    first(evidence.runs, id=spell.run).compute_ms += 1000 * shift


def forget_a_resolution(evidence):
    decision = first(evidence.decisions, status=200)
    change(first(evidence.actions, id=decision.action), resolution="fail")


def lose_a_lease(evidence):
    evidence.struck, evidence.cuts = [], []
    change(first(evidence.segments, run_id=run(evidence, "steps").id), closure="worker-crash")


def start_late(evidence):
    run(evidence, "steps").created_at -= 10 * evidence.seconds


FALSEHOODS = {
    "acknowledged_took_effect": [
        lambda e: e.runs.remove(run(e, "steps")),
        lambda e: e.receipts.remove(first(e.receipts, correlation="signals-last")),
        lambda e: change(run(e, "signals"), result="{}"),
        lambda e: change(task(e), answered_by="somebody else"),
        lambda e: e.mails.clear(),
        forget_a_resolution,
    ],
    "nothing_happened_twice": [
        lambda e: e.provider.append(first(e.provider, job="timer-last")),
        lambda e: e.provider.remove(first(e.provider, job="timer-last")),
        lambda e: e.cards.append(("consent", "transfer-last")),
        lambda e: e.files.append(("transfer-last", b"transfer-last")),
        lambda e: e.mails.append(e.mails[0]),
        lambda e: e.launched.append("launch-last"),
    ],
    "one_winner": [
        tell_both_that_they_won,
        save_a_step_from_elsewhere,
        lambda e: change(task(e), status="expired"),
        lambda e: change(run(e, "two_answers"), result='{"told": ["expired", null]}'),
    ],
    "ended_or_blocked_for_a_reason": [
        forget_why_effects_are_unknown,
        *(
            lambda e, status=status: change(run(e, "steps"), status=status)
            for status in ("queued", "running", "waiting", "blocked", "failed", "cancelled")
        ),
    ],
    "innocents_unharmed": [lose_a_lease, start_late],
    "faults_stayed_where_they_began": [
        lambda e: change(e.culprits[0], status="running"),
        lambda e: e.culprits.clear(),
    ],
    "parked_time_not_metered": [meter_a_spell, lambda e: change(run(e, "timer"), compute_ms=1e9)],
    "doctor_clean_and_database_quiet": [
        lambda e: e.doctor.append("BROKEN"),
        lambda e: change(e, quiet=False),
        lambda e: change(e.deadlines[0], kind="run.wake"),
    ],
    "enough_happened": [
        lambda e: e.struck.pop(),
        lambda e: e.decisions.clear(),
        lambda e: change(e, runs=[one for one in e.runs if one.flow != "launch"]),
    ],
}


def test_the_promises_hold_under_faults_and_the_checker_would_notice_if_not(tmp_path):
    argv = [sys.executable, "-m", "tests.chaos", "--short", "--limit=600", f"--keep={tmp_path}"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    evidence = pickle.loads((tmp_path / "evidence.pickle").read_bytes())
    for check in checks.CHECKS:
        for number, falsify in enumerate(FALSEHOODS[check.__name__]):
            falsified = copy.deepcopy(evidence)
            falsify(falsified)
            assert any(check(checks.Facts(falsified))), f"{check.__name__} missed falsehood {number}"
