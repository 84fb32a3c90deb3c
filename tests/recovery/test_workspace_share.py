"""One workspace's runs cannot take every thread."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.utils import timezone

import bide
from recovery.control.concurrency import limit_workspace
from recovery.deadlines.dispatcher import fire
from recovery.models import Deadline, Run, Slot, Workspace
from recovery.runs import status
from recovery.runs.executor import activate
from recovery.worker.run_loop import claim_next_run
from recovery.worker.spare_thread import active_workspaces
from tests.recovery import unruly_flows
from tests.support.ledger import eventually

FLOWS = unruly_flows.__name__


def claim_all():
    return [due.lease for due in iter(claim_next_run, None) if due.lease]


def test_a_limited_workspace_runs_so_many_at_once_whatever_their_flows(flows):
    Workspace.objects.create(name="other")
    limit_workspace("default", 2)
    one, two = (bide.flow(name=name)(lambda: None) for name in ("one", "two"))
    runs = [bide.start(flow) for flow in (one, two, one, two, one)]
    others = [bide.start(one, workspace="other") for _ in range(3)]
    leases = claim_all()
    assert {lease.run_id for lease in leases} == {run.id for run in runs[:2] + others}
    assert status.sentence(Run.objects.get(id=runs[2].id)) == (
        "It is held back because an operator has limited the workspace default to 2 at once."
    )
    assert not Deadline.objects.filter(key__in=[str(run.id) for run in runs[2:]]).exists()
    for lease in leases:
        activate(lease)
    flows.settle()
    assert ({run.status for run in runs}, Slot.objects.count()) == ({"succeeded"}, 0)


@pytest.mark.parametrize(("limit", "running"), [(3, 3), (None, 5)])
def test_raising_or_lifting_a_limit_lets_the_queue_go(flows, limit, running):
    limit_workspace("default", 1)
    bide.start_many(bide.flow(name="one")(lambda: None), [{}] * 5)
    claim_all()
    limit_workspace("default", limit)
    for deadline in Deadline.objects.filter(kind="lane.call"):
        fire(deadline.kind, deadline.key, str(deadline.token))
    claim_all()
    assert Run.objects.filter(status="running").count() == running


def test_only_a_superuser_changes_a_workspaces_limit(api, client):
    admin, root = api("ada", role="admin"), api("root", role="admin")
    User.objects.filter(username="root").update(is_superuser=True, is_staff=True)
    assert admin.put("/workspace", {"concurrency": 50}).status_code == 403
    for wrong in ({}, {"concurrency": 0}, {"concurrency": "many"}, {"concurrency": 10**10}):
        assert root.put("/workspace", wrong).status_code == 422
    assert root.put("/workspace", {"concurrency": 4}).json() == {"name": "default", "concurrency": 4}
    assert admin.get("/workspace").json()["concurrency"] == 4

    client.force_login(User.objects.get(username="root"))
    page = "/admin/recovery/workspace/default/change/"
    assert client.post(page, {"concurrency": "0"}).status_code == 200
    assert client.post(page, {"name": "renamed", "concurrency": ""}).status_code == 302
    assert list(Workspace.objects.values_list("name", "concurrency")) == [("default", None)]
    assert Deadline.objects.filter(kind="lane.call").exists()


def test_a_workspace_is_active_for_a_day_and_while_a_run_is_under_way(flows):
    long_ago = timezone.now() - timedelta(days=9)
    for name in ("idle", "finished", "parked"):
        Workspace.objects.create(name=name, created_at=long_ago)
    Workspace.objects.create(name="new")
    flows.start(bide.flow(name="done")(lambda: None), workspace="finished")
    flows.start(bide.flow(name="parks")(lambda: bide.receive("never")), workspace="parked")
    assert active_workspaces(8) == {"new", "finished", "parked"}
    flows.advance("25h")
    assert active_workspaces(8) == {"parked"}


def test_a_worker_keeps_its_last_thread_for_another_workspace(cluster, ledger):
    Workspace.objects.create(name="other")
    slow = bide.start_many(unruly_flows.innocent, [{"gate": "slow"}] * 6)
    cluster.worker(FLOWS, "-Q", "runs", "-c", "4")
    ledger.wait_for("slow", 3)
    for _ in range(3):
        assert bide.start(unruly_flows.quick, workspace="other").result(30) == "done"
    assert ledger.count("slow") == 3
    ledger.release("slow")
    eventually(lambda: all(run.status == "succeeded" for run in slow))


def test_a_workspace_that_is_alone_gets_every_thread(cluster, ledger):
    Workspace.objects.create(name="only")
    bide.start_many(unruly_flows.innocent, [{"gate": "slow"}] * 4, workspace="only")
    cluster.worker(FLOWS, "-Q", "runs", "-c", "4")
    ledger.wait_for("slow", 4)
    assert Run.objects.filter(status="running").count() == 4
    ledger.release("slow")
