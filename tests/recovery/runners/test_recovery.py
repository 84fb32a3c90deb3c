import signal
import subprocess
import sys

import pytest

import bide
from recovery.deadlines import queues
from recovery.runners import leases
from recovery.runners.models import Launch
from recovery.runners.remote import processes
from recovery.runners.remote.root import Root
from recovery.runners.verdicts import Verdict
from tests.recovery.runners.support import FAMILY, HOLD, STARTED, family, is_alive, kill_runner, starts
from tests.support.flows import as_flow
from tests.support.ledger import eventually

RESUMABLE = f"""
echo "from ${{BIDE_CHECKPOINT:-scratch}}"; echo "$BIDE_ATTEMPT" >> attempts
"$BIDE_RUNNER" checkpoint "part $BIDE_ATTEMPT é"
{STARTED}; {HOLD}
"""


@pytest.fixture
def blocked(job):
    """Its runner was killed with no checkpoint, and its descendants live on."""
    one = job(f"{STARTED}; {FAMILY} {HOLD}")
    one.pids = family()
    kill_runner(one.launch)
    one.look()
    assert one.run.status == "blocked" and all(map(is_alive, one.pids))
    return one


def test_reattaching_and_clean_shutdowns_use_up_no_attempts(job, flows):
    one = job(f"{STARTED}; {HOLD}")
    for _ in range(12):
        leases.suspend_all()
        assert not leases.holds_lease(one.launch)
        flows.settle()
    assert (one.verdicts, one.launch.generation, one.launch.attempts) == (["reattach"] * 12, 13, 0)
    assert one.finish().attempts == 1 and starts() == ["start 1"]
    assert one.verdicts[-1] == "already_finalized"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_dead_runner_is_resumed_from_its_checkpoint_once_its_tree_is_gone(job, ledger, how):
    first = f'"$BIDE_RUNNER" tool push "branch x"; {FAMILY}'
    one = job(
        f'if [ "$BIDE_ATTEMPT" = 1 ]; then {first} fi; "$BIDE_RUNNER" tools > tools; {RESUMABLE}', files="*"
    )
    pids = family()
    ledger.wait_for("start 1")
    kill_runner(one.launch, how)
    one.look()
    assert one.verdicts == ["resume_dead_runner"] and not any(map(is_alive, pids))
    result = one.finish()
    assert (result.attempts, result.files["attempts"]) == (2, b"1\n2\n")
    assert result.output.endswith("from part 1 é\n") and b'"branch x"' in result.files["tools"]
    events = one.launch.events.order_by("id").values_list("kind", "name", "attempt")
    assert list(events) == [("launch", "started", 1), ("tool", "push", 1), ("launch", "resumed", 2)]


def test_the_third_death_blocks(job, ledger):
    one = job(RESUMABLE)
    for attempt in (1, 2, 3):
        ledger.wait_for(f"start {attempt}")
        kill_runner(one.launch)
        one.look()
    assert one.verdicts == ["resume_dead_runner", "resume_dead_runner", Verdict.AMBIGUOUS]
    assert "each of 3 attempts" in one.run.reason and len(starts()) == 3


def test_a_dead_runner_is_not_resumed_past_the_timeout(job, flows, ledger):
    one = job(RESUMABLE, timeout="1h")
    ledger.wait_for("start 1")
    kill_runner(one.launch)
    flows.jump("2h")
    flows.settle()
    assert (one.launch.state, starts()) == ("timed_out", ["start 1"])


@pytest.mark.slow
def test_a_frozen_runner_is_never_replaced_and_its_timeout_still_holds(job, flows, ledger):
    one = job(RESUMABLE, timeout="1h")
    ledger.wait_for("start 1")
    runner, command = one.launch.identity["pid"], one.root.read("command")["pid"]
    kill_runner(one.launch, signal.SIGSTOP)
    one.look()
    assert one.verdicts == ["reattach"]
    flows.jump("2h")
    flows.settle()
    assert (one.launch.state, starts()) == ("timed_out", ["start 1"])
    assert not is_alive(runner) and not is_alive(command)


def test_a_pause_holds_recovery_as_it_holds_new_work(job, flows, ledger):
    old = job(RESUMABLE)
    ledger.wait_for("start 1")
    kill_runner(old.launch)
    queues.pause(["io"])
    new = job("true")
    flows.advance("1h")
    assert (old.verdicts, old.launch.attempt, new.launch.preparation) == ([], 1, None)
    queues.resume()
    flows.settle()
    assert (old.launch.attempt, new.launch.attempt) == (2, 1)


def test_a_reused_pid_is_neither_taken_for_the_runner_nor_signalled(job, flows, ledger):
    one = job(RESUMABLE)
    ledger.wait_for("start 1")
    kill_runner(one.launch)
    argv = [sys.executable, "-S", "-c", "input()"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True) as stranger:
        reused = {**one.launch.identity, "pid": stranger.pid}
        one.root.write("identity", reused)
        Launch.objects.update(identity=reused)
        one.look()
        flows.cancel(one.run)
        assert one.verdicts == ["resume_dead_runner"] and stranger.poll() is None
        stranger.kill()


@pytest.mark.parametrize(
    ("elsewhere", "locks", "liveness"),
    [
        ({"boot_id": "earlier"}, [], "dead"),
        ({"boot_id": "other", "host": "other"}, [], "unknown"),
        ({"namespace": "other"}, ["runner"], "alive"),
        ({"namespace": "other"}, ["command-1"], "unknown"),
        ({"namespace": "other", "host": "replaced-container"}, [], "dead"),
    ],
)
def test_a_pid_from_another_boot_or_container_proves_nothing(tmp_path, elsewhere, locks, liveness):
    root = Root(tmp_path)
    root.write("identity", {**processes.identify(1), "attempt": 1, **elsewhere})
    held = [root.lock(name) for name in locks]
    assert root.liveness() == liveness
    for lock in held:
        lock.close()


def test_a_runner_other_than_the_recorded_one_blocks(job):
    one = job(HOLD)
    Launch.objects.update(identity={**one.launch.identity, "started": 1})
    one.look()
    assert one.run.status == "blocked" and "other than the one that is recorded" in one.run.reason


def test_a_worker_on_another_machine_does_not_take_a_missing_root_for_an_answer(job, settings, tmp_path):
    one = job(HOLD)
    Launch.objects.update(identity={**one.launch.identity, "host": "elsewhere"})
    settings.BIDE_SANDBOXES = {"local": {"kind": "local", "folder": str(tmp_path / "another disk")}}
    one.look()
    assert one.verdicts == ["awaiting_evidence"] and "is on elsewhere" in one.launch.stop_reason


def test_looking_again_at_the_same_evidence_blocks_again(blocked, flows):
    assert blocked.run.row.actions.get().resolutions == ["look_again", "restart", "record_result", "cancel"]
    flows.resolve(blocked.run, "look_again")
    assert blocked.verdicts == [Verdict.AMBIGUOUS] * 2 and blocked.run.status == "blocked"
    assert blocked.run.row.actions.filter(state="open").count() == 1


def test_a_restart_stops_what_is_there_first(blocked, flows):
    old = blocked.launch
    flows.resolve(blocked.run, "restart")
    assert not any(map(is_alive, blocked.pids)) and blocked.run.status == "waiting"
    assert Launch.objects.get(id=old.id).state == "restarted"
    assert blocked.finish().exit_code == 0 and starts() == ["start 1", "start 1"]


def test_a_recorded_result_goes_to_the_flow(blocked, flows):
    for wrong in (None, "fine", True, 2**40, {"code": 0}, {"exit_code": 0, "output": 5}):
        with pytest.raises(bide.Invalid):
            flows.resolve(blocked.run, "record_result", wrong)
    flows.resolve(blocked.run, "record_result", {"exit_code": 2, "output": "seen", "files": {"a": "aGk="}})
    assert blocked.returned == bide.LaunchResult(2, "seen", {"a": b"hi"})
    assert not any(map(is_alive, blocked.pids))


@pytest.mark.parametrize("by_action", [True, False])
def test_cancel_ends_the_descendants_of_a_killed_runner(blocked, flows, by_action):
    flows.resolve(blocked.run, "cancel") if by_action else flows.cancel(blocked.run)
    eventually(lambda: not any(map(is_alive, blocked.pids)))
    assert (blocked.run.status, blocked.launch.state) == ("cancelled", "cancelled")
    assert not blocked.run.row.actions.filter(state="open").exists() and not blocked.root.path.exists()


def test_a_blocked_launch_that_lost_a_race_is_ended_with_its_action(flows, folder, ledger):
    def held():
        return bide.launch(["sh", "-c", f"{STARTED}; {HOLD}"], env={"LEDGER": ledger.folder})

    run = flows.start(as_flow(lambda: bide.race(held, held) and bide.receive("next")))
    eventually(lambda: len(starts()) == 2)
    for launch in Launch.objects.all():
        kill_runner(launch)
    flows.advance("16s")
    flows.resolve(run, "record_result", 0)
    assert sorted(Launch.objects.values_list("state", flat=True)) == ["cancelled", "exited"]
    assert (run.status, list(folder.iterdir())) == ("waiting", [])
    assert not run.row.actions.filter(state="open").exists()
