"""In Chromium: what a browser restores on Back or reload stays with its own row."""

import pytest
from playwright.sync_api import expect

from humantasks.models import Task
from tests.humantasks.test_browser import PHONE, check, press, web  # noqa: F401
from tests.support.api import person
from tests.support.browser import sign_in

pytestmark = pytest.mark.usefixtures("web")


def ticked(page):
    page.wait_for_load_state("networkidle")  # ticks are restored just after the page has loaded
    return [box.get_attribute("aria-label") for box in page.locator(".tasks :checked").all()]


def approved():
    return sorted(Task.objects.filter(outcome="approved", answered_by="fay").values_list("title", flat=True))


@pytest.mark.smoke
def test_ticks_stay_with_their_tasks_when_the_list_shifts(flows, asking, chromium, settings):
    person("fay", groups=["finance"])
    tasks = [asking(f"Pay {letter}").task for letter in "ABCDEFGH"]
    for scripts, above, (first, second) in ((True, tasks[0], "CD"), (False, tasks[1], "FG")):
        with chromium.new_context(java_script_enabled=scripts, **PHONE) as phone:
            page = phone.new_page()
            page.goto(f"{settings.BIDE_URL}/inbox/")
            sign_in(page, "fay")
            for letter in (first, second):
                page.get_by_label(f"Select Pay {letter}").check()
            with page.expect_navigation():
                page.get_by_role("link", name=f"Pay {first}").click()
            flows.reject(above)
            page.go_back()
            assert ticked(page) == [f"Select Pay {first}", f"Select Pay {second}"]
            press(page, "Approve selected")
            expect(page.get_by_role("heading")).to_have_text("Approve 2 tasks?")
            expect(page.locator(".tasks a")).to_have_text([f"Pay {first}", f"Pay {second}"])
            if scripts:
                check(page, "confirm-phone")
                press(page, "Cancel")
                assert ticked(page) == [f"Select Pay {first}", f"Select Pay {second}"]
                press(page, "Approve selected")
            press(page, "Approve 2 tasks")
    assert approved() == ["Pay C", "Pay D", "Pay F", "Pay G"]


def test_select_all_does_not_reach_a_task_that_came_later(asking, chromium, settings):
    person("fay", groups=["finance"])
    asking("Pay A")
    with chromium.new_context() as desktop:
        page = desktop.new_page()
        page.goto(f"{settings.BIDE_URL}/inbox/")
        sign_in(page, "fay")
        page.get_by_label("Select all").check()
        with page.expect_navigation():
            page.get_by_role("link", name="Pay A").click()
        asking("Pay B")
        page.go_back()
        assert ticked(page) == ["Select Pay A"]
        expect(page.get_by_label("Select all")).not_to_be_checked()
