"""`visible_to`. The walks find their routes, pages and tools by themselves, so a new one is covered."""

import inspect
import itertools
import re
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.contrib import admin
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from pydantic_core import to_json

import bide
from bide.mcp import tools
from bide.urls import api as ninja_api
from humantasks import urls
from humantasks.access.absences import set_absence, today
from humantasks.access.permissions import may_read
from humantasks.agents.models import Proposal
from humantasks.models import Task
from recovery.admin.pages import list_url
from recovery.auth.access import caller_in
from recovery.auth.feature_gates import Gate
from recovery.auth.hidden_runs import hidden_from
from recovery.auth.visibility import may_read_values
from recovery.errors import BideError, Invalid
from recovery.models import Call, HiddenFlow, Receipt, RecoveryAction, Run, Schedule
from recovery.runners.models import Launch
from recovery.runs.definitions import FLOWS
from recovery.runs.start import start_run
from recovery.transfers.models import Publication, Transfer
from tests.humantasks.helpers import YES, route
from tests.support.api import Api, person, signed_in

MARK = "s3cret"


def staff(name, **options):
    user = person(name, **options)
    user.is_staff = True
    user.save()
    return user


@pytest.fixture
def world(flows):
    """A hidden run with one of everything that can belong to a run, each bearing the mark."""

    @bide.tool(risk="high", target=MARK, approvers="user:boss")
    def pay(note: str) -> str:
        return note

    @bide.flow
    def helper(note: str, again: bool = True):
        if again:
            bide.start_over({"note": note, "again": False})
        return bide.ask(f"Child {note}", "user:boss").outcome

    @bide.flow(visible_to=["Group: hr"])
    def salary(note: str):
        bide.publish("note", note)
        bide.receive(f"go-{note}")
        bide.gather(
            lambda: bide.ask(f"Raise {note}", "user:boss"),
            lambda: bide.child(helper, {"note": note}),
            lambda: pay(note),
        )

    boss, starter = staff("boss"), person("starter")
    handle = start_run(
        salary, {"note": MARK}, key=MARK, labels={"who": MARK}, workspace="default", started_by=starter.pk
    )
    flows.settle()
    flows.signal(f"go-{MARK}", MARK)
    run = Run.objects.get(id=handle.id)
    assert Task.objects.count() == 3
    wait = run.calls.first()
    RecoveryAction.objects.create(kind="unknown_effect", subject=MARK, run=run, reason=MARK, resolutions={})
    Launch.objects.create(run=run, wait=wait, sandbox="local", argv=[MARK])
    sent = Publication.objects.create(name=MARK, size=1, recipient=boss, run=run, wait_id=wait.id)
    Transfer.objects.create(publication=sent, recipient=boss)
    Schedule.objects.create(name=MARK, flow="salary", cron="0 0 1 * *", last_run_id=run.id)
    models = (Run, Call, Task, Receipt, RecoveryAction, Launch, Publication, Proposal, Schedule)
    ids = [str(id) for model in models for id in model.objects.values_list("pk", flat=True)]
    return SimpleNamespace(run=run, ids=ids, boss=boss, starter=starter, flow=salary)


def operations():
    for path, methods in ninja_api.get_openapi_schema()["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), path, operation


def send(client, method, path, body):
    response = client.client.generic(method, path, to_json(body), "application/json")
    return response.status_code, response.getvalue().decode()


def everything():
    models = [model for model in apps.get_models() if model._meta.db_table.startswith(("bide_", "engage"))]
    ignored = ("bide_count", "bide_hidden_flow")
    return {m: sorted(map(str, m._base_manager.values())) for m in models if m._meta.db_table not in ignored}


def bodies(operation, id):
    """The body that a route takes, made from its schema, so that it gets past validation."""
    content = operation.get("requestBody", {}).get("content", {}).get("application/json")
    if not content:
        return {}
    schema = SCHEMAS[content["schema"]["$ref"].rpartition("/")[2]]
    known = {"ids": [id], "call": id, "version": 1, "outcome": "approved", "to": "user:boss"}
    fields = schema.get("properties", {})
    return {name: fields[name].get("enum", [known.get(name, "x")])[0] for name in schema.get("required", ())}


SCHEMAS = ninja_api.get_openapi_schema()["components"]["schemas"]


def leaks(text, world, asked=""):
    return [word for word in (MARK, *world.ids) if word in text and word != asked]


@pytest.mark.slow
def test_no_route_shows_or_changes_a_hidden_run(world):
    outsider, nothing, before = Api.of("outsider"), "00000000-0000-7000-8000-000000000000", everything()
    for method, path, operation in operations():
        by_id = "{id}" in path or "ids" in bodies(operation, nothing)
        if method != "GET" and not by_id:
            continue
        answers = {}
        for id in [nothing, *world.ids * by_id]:
            url = re.sub(r"{.*?}", "note", path.replace("{id}", id))
            status, text = send(outsider, method, url, bodies(operation, id))
            assert not leaks(text, world, id), (method, path)
            answers[status, text.replace(id, "")] = id
        assert len(answers) == 1, (method, path, answers)  # just as for an id that does not exist
    assert everything() == before
    for query in ({"key": MARK}, {"flow": "salary"}, {"label": f"who={MARK}"}, {"status": "waiting"}):
        assert outsider.get("/runs", **query).json()["items"] == []


@pytest.mark.slow
def test_no_admin_page_shows_a_hidden_run(world):
    def pages(client):
        yield client.get("/admin/?exact=yes"), ""
        for model in admin.site._registry:
            yield (listed := client.get(list_url(model))), ""
            own = [str(pk) for pk in model._base_manager.values_list("pk", flat=True)]
            for id in own * (listed.status_code == 200):
                for page in ("change", "history", "do/cancel"):
                    yield client.get(f"{list_url(model)}{id}/{page}/", follow=True), id

    outsider = signed_in(staff("outsider"))
    assert outsider.get("/admin/").context["chart"].totals == []
    for page, id in pages(outsider):
        assert not leaks(page.text, world, id), page.request["PATH_INFO"]
    insider = signed_in(staff("hr", groups=["hr"]))
    assert insider.get("/admin/").context["chart"].total("waiting") == 2
    assert MARK in insider.get(list_url(Run)).text
    outsider.post(
        list_url(Run), {"action": "cancel_selected", "_selected_action": world.run.id, "confirmed": 1}
    )
    assert Run.objects.get(id=world.run.id).status == "waiting"


def test_no_page_of_the_inbox_shows_a_hidden_run(world):
    outsider = signed_in(person("outsider"))
    for pattern, id in itertools.product(urls.urlpatterns, ["", *world.ids]):
        if bool(id) == ("<uuid:" in str(pattern.pattern)):
            path = re.sub("<.*?>", "1", re.sub("<uuid:.*?>", id, str(pattern.pattern)))
            assert not leaks(outsider.get(f"/inbox/{path}").text, world, id), path


def test_no_tool_shows_or_changes_a_hidden_run(world):
    who = caller_in("default", person("outsider"))
    given = {"idempotency_key": MARK, "flow": "salary", "input": {"note": "x"}, "to": "user:boss"}
    given |= {"arguments": {}, "title": "x", "tool": "x", "query": "x", "correlation": "x"}
    for tool, id in itertools.product(tools.READ + tools.WRITE, world.ids):
        names = [
            name
            for name, parameter in list(inspect.signature(tool).parameters.items())[1:]
            if parameter.default is parameter.empty or name == "input"
        ]
        try:
            text = to_json(tool(who, **{name: (given | {"id": id})[name] for name in names})).decode()
        except BideError as error:
            text = f"{error} {error.extra}"
        assert not leaks(text, world, id), tool.__name__
    assert Run.objects.get(id=world.run.id).status == "waiting"


def test_who_sees_it(world):
    seeing = [Api.of("hr", role="viewer", groups=["hr"]), Api(world.starter)]
    seeing += [Api.of(role, role=role) for role in ("admin", "auditor")]
    for client in seeing:
        assert client.get(f"/runs/{world.run.id}").json()["input"] == {"note": MARK}
        assert (
            len(client.get("/runs").json()["items"]) == len(client.get("/human-tasks").json()["items"]) == 3
        )
    assert not may_read_values(world.boss, world.run)  # which files follow
    person("elsewhere", role="admin", workspace="eu")
    assert Api.of("elsewhere", role="member").get("/runs").json()["items"] == []


def test_an_assignee_and_their_substitute_see_the_task_but_not_the_run(world):
    boss, deputy, outsider = Api(world.boss), person("deputy"), person("outsider")
    set_absence(world.boss, world.boss, deputy, today(), today())
    for user in (world.boss, deputy, outsider):
        readable = {task for task in Task.objects.all() if may_read(user, task)}
        assert set(Task.objects.filter(hidden_from(user).visible(Task))) == readable
    task, other = Task.objects.filter(kind="approval")
    assert boss.get(f"/runs/{task.run_id}").status_code == 404
    assert boss.get(f"/proposals/{Proposal.objects.get().id}").status_code == 200
    assert str(task.run_id) not in signed_in(world.boss).get(f"{list_url(Task)}{task.id}/change/").text
    assert Api(deputy).post(route(task, "complete"), YES).status_code == 200
    assert boss.post(f"/waits/{other.wait_id}/resolve", YES).json()["resolved"]


def test_an_assignee_answers_a_hidden_wait_that_has_no_task(flows):
    Gate.HUMAN_TASK_PROJECTION.switch(False)
    flows.start(bide.flow(name="bare", visible_to=[])(lambda: bide.ask("Pay?", "user:boss").outcome))
    path = f"/waits/{Call.objects.get().id}/resolve"
    assert Api.of("outsider").post(path, YES).status_code == 404
    assert Api.of("boss").post(path, YES).status_code == 200


def test_an_outsider_may_start_one_but_a_used_key_tells_nothing(world):
    outsider, body = Api.of("outsider"), {"flow": "salary", "input": {"note": "x"}}
    for flow in ("salary", "helper"):
        refused = outsider.post("/runs", body | {"key": MARK, "flow": flow})
        assert refused.status_code == 409 and not leaks(refused.text, world) and "salary" not in refused.text
    own = [outsider.post("/runs", body | {"key": "own"}) for _ in range(2)]
    assert [answer.status_code for answer in own] == [201, 200]


@bide.step
def unbook():
    pass


def test_a_deploy_hides_the_family_of_a_run_and_removing_the_code_reveals_nothing(flows):
    @bide.flow
    def inner(again: bool = True):
        if again:
            bide.start_over({"again": False})
        bide.compensate(unbook)
        bide.sleep("1s")
        raise ValueError

    def outer():
        bide.child(inner)

    flows.start(bide.flow(outer))
    flows.advance("1h")
    failed = Run.objects.get(origin="continuation")
    fork = {"call": failed.calls.order_by("id").first().id, "effects": "repeat"}
    assert Api.of("admin", role="admin").post(f"/runs/{failed.id}/fork", fork).status_code == 201
    outsider = Api.of("outsider", groups=["hr"])

    def seen():
        return len(outsider.get("/runs").json()["items"])

    assert seen() == 5 and set(Run.objects.values_list("origin", flat=True)) == {
        *("", "fork", "continuation", "compensation")
    }
    Run.objects.update(ancestry=[])  # as an earlier release left them
    fill = import_module("recovery.migrations.0024_fill_ancestry").fill
    fill(None, SimpleNamespace(connection=connection))
    bide.flow(outer, visible_to="user:somebody")
    call_command("migrate", verbosity=0)
    del FLOWS["outer"]
    assert seen() == 0
    bide.flow(outer)
    assert seen() == 5


def test_starting_a_run_remembers_that_its_flow_is_hidden(world):
    del FLOWS["salary"]
    assert Api.of("outsider").get(f"/runs/{world.run.id}").status_code == 404


def test_the_transfer_of_a_pruned_run_stays_hidden(world):
    Publication.objects.update(run=None, finished_at=timezone.now())
    assert Api.of("outsider").get("/transfers").json()["items"] == []


def test_a_plain_run_pays_no_statement(world, flows):
    member, plain = Api.of("member"), bide.flow(name="plain")(lambda: 1)
    with CaptureQueriesContext(connection) as queries:
        id = member.post("/runs", {"flow": plain.name}).json()["id"]
        flows.settle()
        assert member.get(f"/runs/{id}").json()["result"] == 1
    assert not [query for query in queries if HiddenFlow._meta.db_table in query["sql"]]


@pytest.mark.parametrize("name", ["hr", "group:", "team:hr", "ann@", "", 7])
def test_a_malformed_name_fails_at_import(name):
    with pytest.raises(Invalid, match="visible_to"):
        bide.flow(name="salary", visible_to=[name])(lambda: None)


@pytest.mark.slow
def test_an_auditor_changes_nothing(world):
    auditor = Api.of("auditor", role="auditor")
    Task.objects.update(to=["user:auditor"])
    browser, before = signed_in(auditor.user), everything()
    for method, path, operation in operations():
        for id in world.ids[: None if "{id}" in path else 1] * (method != "GET"):
            url = re.sub(r"{.*?}", "salary", path.replace("{id}", id))
            assert send(auditor, method, url, bodies(operation, id))[0] in (401, 403, 404, 422), (
                method,
                path,
            )
    for task in Task.objects.all():
        assert auditor.get(route(task)).json()["history"]
        for action in ("", "claim", "start", "release", "reassign", "delegate", "comment", "note"):
            form = {"do": action, "action": action, "to": "user:boss", "comment": "x", **YES}
            browser.post(f"/inbox/{task.id}/", form)
        browser.post(f"/inbox/{task.id}/draft/", {"comment": "x"})
    changed = {model for model, rows in everything().items() if rows != before[model]}
    assert {model.__name__ for model in changed} <= {"Preference"}  # their own language
