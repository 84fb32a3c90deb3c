from humantasks.models import Task
from recovery.models import Receipt
from tests.humantasks.helpers import route
from tests.support.api import signed_in


def pages(user, task):
    client, receipt = signed_in(user), Receipt.objects.get(wait_id=task.wait_id)
    paths = [f"/admin/recovery/run/{task.run_id}/change/", f"/admin/recovery/receipt/{receipt.pk}/change/"]
    responses = [client.get(path) for path in paths]
    assert [response.status_code for response in responses] == [200, 200]
    return [response.text for response in responses]


def staff(api, name, **options):
    client = api(name, **options)
    client.user.is_staff = True
    client.user.save()
    return client


def test_a_task_asked_over_http_is_read_on_its_run_only_by_those_it_concerns(flows, api):
    erp, ann = staff(api, "erp"), staff(api, "ann", groups=["finance"])
    erp.post("/human-tasks", {"title": "Pay?", "to": "group:finance", "details": "private-details"})
    task = Task.objects.get()
    ann.post(route(task, "complete"), {"outcome": "approved", "values": {"iban": "private-iban"}})
    flows.settle()

    for reader in (erp, ann, staff(api, "boss", role="admin")):
        run = reader.get(f"/runs/{task.run_id}").json()
        assert (run["input"]["details"], run["result"]["values"]) == (
            "private-details",
            {"iban": "private-iban"},
        )
        assert all("private-iban" in page for page in pages(reader.user, task))
    for other in (staff(api, "vic", role="viewer"), staff(api, "bob")):
        run = other.get(f"/runs/{task.run_id}").json()
        assert (run["status"], run["input"], run["result"]) == ("succeeded", None, None)
        assert not any("private-" in page for page in pages(other.user, task))


def test_the_receipt_of_a_flows_task_is_kept_from_viewers(flows, api, asking):
    task = asking().task
    flows.approve(task, comment="private-comment")
    assert not any("private-" in page for page in pages(staff(api, "vic", role="viewer").user, task))
