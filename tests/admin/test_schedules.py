import io

import pytest
from django.core.management import call_command

import bide
from recovery.admin.pages import page_url
from recovery.control.concurrency import control_flow
from recovery.control.schedules.lifecycle import save_schedule
from recovery.deadlines import queues
from recovery.models import FlowControl, Run, Schedule
from recovery.runs.definitions import FLOWS
from tests.observe.helpers import words
from tests.support.forms import Page

LIST = "/admin/recovery/schedule/"


@pytest.fixture
def schedule(root, flows):
    bide.flow(name="another")(lambda: None)
    bide.flow(name="report")(lambda day: bide.receive("figures"))
    Page(root, f"{LIST}add/").submit(name="hourly", flow="report", every="1h", input='{"day": 1}')
    return Schedule.objects.get()


@pytest.fixture
def everywhere(root, api, schedule):
    """What the list, the page, the API and the command say."""
    ann = api("ann")

    def said():
        out = io.StringIO()
        call_command("schedules", "list", stdout=out)
        (item,) = ann.get("/schedules").json()["items"]
        return [words(root.get(LIST)), words(root.get(page_url(schedule))), str(item), out.getvalue()]

    return lambda *parts: all(part in text for text in said() for part in parts)


def test_an_overlap_gives_the_last_runs_own_reason(root, flows, everywhere):
    assert not everywhere("It skips")
    flows.advance("121m")
    assert everywhere("skipped, because", "the signal “figures”", "cancel it")
    assert page_url(Run.objects.get()) in root.get(LIST).text
    flows.signal("figures")
    assert "It skips" not in root.get(LIST).text


def test_a_paused_flow_is_named_and_its_row_links_to_the_runs_that_it_holds(root, flows, everywhere):
    control = control_flow("default", "report", paused=True)
    flows.advance("121m")
    assert everywhere("Its flow report is paused")
    assert page_url(control) in root.get(LIST).text
    held = "/admin/recovery/run/?flow=report&status=queued&workspace=default"
    assert held.replace("&", "&amp;") in root.get("/admin/recovery/flowcontrol/").text
    assert page_url(Run.objects.get()) in root.get(held).text


def test_times_that_were_missed_say_why(flows, everywhere):
    queues.pause(["timers"])
    flows.jump("190m")
    assert everywhere("It was due", "The timers queue was paused")
    queues.resume(["timers"])
    flows.settle()
    assert everywhere("started a run. The earlier times from")


@pytest.mark.parametrize(
    ("fault", "said"), [("gone", "is not in the loaded code"), ("changed", "input.month")]
)
def test_a_schedule_that_cannot_start_says_so_and_is_paused_as_it_is(root, schedule, everywhere, fault, said):
    del FLOWS["report"]
    if fault == "changed":
        bide.flow(name="report")(lambda month: None)
    assert everywhere(said)
    Page(root, page_url(schedule)).submit(paused=True)
    assert Schedule.objects.values_list("paused", "flow", "input").get() == (True, "report", schedule.input)
    assert said in words(Page(root, page_url(schedule)).submit(paused=False))


def test_deleting_says_what_becomes_of_its_runs(root, flows, schedule):
    flows.advance("61m")
    save_schedule("default", "hourly", module="reports")
    page = Page(root, page_url(schedule).replace("change", "delete"))
    assert "any that are unfinished go on" in page.response.text
    assert "creates it again" in page.response.text
    page.submit()
    assert (Schedule.objects.count(), Run.objects.get().status) == (0, "waiting")


def test_a_stale_flow_control_page_undoes_no_pause(root, colleague, schedule):
    adding = Page(root, "/admin/recovery/flowcontrol/add/")
    url = page_url(control_flow("default", "report"))
    editing = Page(root, url)
    Page(colleague, url).submit(paused=True)
    assert editing.submit(concurrency="3").status_code == 409
    assert "report is here already, paused" in adding.submit(flow="report", concurrency="3").text
    assert FlowControl.objects.values_list("paused", "concurrency").get() == (True, None)


def test_a_causes_link_is_drawn(root, flows, schedule):
    control = control_flow("default", "report", paused=True)
    flows.advance("61m")
    for url in (LIST, page_url(schedule)):
        page = root.get(url)
        assert "See http" not in page.text
        skipping = page.text.partition("It skips each time")[2].partition("Let that run end")[0]
        assert f'href="{page_url(control)}"' in skipping


def test_a_paused_schedule_is_not_advised_to_pause(root, schedule, everywhere):
    del FLOWS["report"]
    assert everywhere("or pause or delete the schedule")
    Page(root, page_url(schedule)).submit(paused=True)
    assert everywhere("would block if it were resumed", "BIDE_FLOWS, or delete the schedule")
