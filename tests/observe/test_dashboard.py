import re
from datetime import datetime
from itertools import pairwise

import pytest
import time_machine
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django.utils.html import strip_tags

import bide
from bide.admin import queries as dashboard_queries
from bide.admin.activity import PERIODS
from engagement.models import Message
from recovery.admin import counts
from recovery.deadlines import queues
from recovery.models import Deadline, Run, Workspace
from sync.models import Repository
from tests.observe.helpers import RUNS, define_outcomes, links, listed, words
from tests.support.api import person


@pytest.fixture
def outcome():
    return define_outcomes()


def make_trouble(flows, outcome, workspace):
    """One of everything that needs attention, and two runs that succeeded."""
    Workspace.objects.get_or_create(name=workspace)
    for status in ("succeeded", "succeeded", "failed", "blocked", "waiting"):
        flows.start(outcome, {"status": status}, workspace=workspace)
    here = {"workspace_id": workspace}
    Message.objects.create(**here, stored="{}", state="failed", ended_at=flows.now)
    Message.objects.create(**here, stored="{}", state="scheduled")
    Repository.objects.create(**here, name="docs", consecutive_failures=2)
    flows.advance("2h")
    Deadline.objects.create(**here, kind="old", key=workspace, due_at=flows.now, failures=1, queue="io")


def attention(response):
    return [f"{alarm.count} {alarm.label}" for alarm in response.context["attention"] if alarm.count]


def figures(response):
    grouped = [one for section in response.context["sections"] for one in getattr(section, "figures", [])]
    found = [*response.context["attention"], *response.context["chart"].totals, *grouped]
    return [figure for figure in found if "/pause/" not in figure.url]


def test_it_says_what_needs_attention(root, flows, outcome):
    make_trouble(flows, outcome, "default")
    queues.pause(["io"])
    response = root.get("/admin/")
    assert attention(response) == [
        "1 recovery action to resolve",
        "1 blocked run",
        "1 deadline failing to fire",
        "1 task that too few people can answer",
        "1 failed run in the last 24 hours",
        "1 failed message in the last 24 hours",
        "1 overdue task",
        "1 late message",
        "1 repository failing to sync",
    ]
    assert "The io queue is paused" in words(response)
    assert "The runs queue has no consumer" in words(response)
    assert "0 under 1 h 1 1 h to 1 day 0 1 to 7 days" in words(response)


def test_an_empty_installation_with_workers_is_all_clear(root, monkeypatch):
    monkeypatch.setattr(queues, "workers", lambda: [queues.Worker(None, ["io", "runs", "timers"], None)])
    text = words(root.get("/admin/", {"period": "nonsense"}))
    assert "all clear" in text
    assert "No run has started in this time" in text


def test_each_figure_links_to_the_rows_that_it_counts(root, flows, outcome):
    make_trouble(flows, outcome, "default")
    response = root.get("/admin/")
    assert len(figures(response)) > 20
    for figure in figures(response):
        assert len(listed(root, figure.url)) == int(figure.count), figure.label
    for block in response.context["chart"].blocks:
        assert block.title.endswith(f": {len(listed(root, block.url))} {block.status}")
    due = next(url for url in links(response) if "show=due" in url and "=io" in url)
    assert [deadline.kind for deadline in listed(root, due)] == ["old"]
    assert len(listed(root, next(url for url in links(response) if "workspace=default" in url))) == 5


def test_it_counts_only_the_viewers_workspaces(client, flows, outcome):
    make_trouble(flows, outcome, "hidden")
    client.force_login(person("ada", "admin"))
    response = client.get("/admin/")
    assert {int(figure.count) for figure in figures(response)} == {0}
    assert "hidden" not in words(response)
    assert 'show=due&amp;queue__exact=io">0<' in response.text


def test_a_viewer_is_offered_only_links_that_open(client, flows, outcome):
    make_trouble(flows, outcome, "default")
    person("vi", "viewer")
    User.objects.update(is_staff=True)
    client.force_login(User.objects.get(username="vi"))
    offered = {url.partition("?")[0] for url in links(client.get("/admin/"))} - {"/admin/logout/"}
    assert RUNS in offered
    assert {url: client.get(url).status_code for url in offered} == dict.fromkeys(offered, 200)


def test_it_is_closed_to_people_who_are_not_staff(client, db):
    assert client.get("/admin/").status_code == 302
    client.force_login(person("ann"))
    assert client.get("/admin/").status_code == 302


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu"])
def test_a_period_holds_the_runs_that_started_in_it(client, flows, outcome, settings, zone):
    settings.TIME_ZONE = zone
    for gap in ("40d", "20d", "3d", "5h", "1m"):
        flows.start(outcome)
        flows.advance(gap)
    client.force_login(person("ada", "admin"))
    charts = {key: client.get("/admin/", {"period": key}).context["chart"] for key in PERIODS}
    assert {key: chart.total("succeeded") for key, chart in charts.items()} == {
        "1h": 1,
        "24h": 2,
        "7d": 3,
        "30d": 4,
    }


@pytest.mark.parametrize("now", ["2026-03-29T01:11Z", "2026-10-25T01:11Z"])
@pytest.mark.parametrize("key", ["1h", "24h"])
def test_short_steps_stay_even_when_the_clocks_change(settings, now, key):
    settings.TIME_ZONE, period, moment = (
        "Europe/Berlin",
        PERIODS[key],
        datetime.fromisoformat(now).timestamp(),
    )
    with time_machine.travel(moment, tick=False):
        starts, step = [start.timestamp() for start in period.starts()], period.step.total_seconds()
    assert {later - earlier for earlier, later in pairwise(starts)} == {step}
    assert 0 <= moment - starts[-1] < step


def test_compute_time_is_exact_until_there_is_too_much_to_read(root, outcome, monkeypatch):
    Workspace.objects.create(name="small")
    with time_machine.travel(timezone.now(), tick=False):
        for workspace, seconds in [("default", 1)] * 3 + [("default", 11), ("small", 5)]:
            Run.objects.filter(id=bide.start(outcome, workspace=workspace).id).update(
                compute_ms=seconds * 1000
            )
    assert "default 4 14 s small 1 5 s" in cells(root.get("/admin/"))
    monkeypatch.setattr(dashboard_queries, "MOST_READ", 2)
    sampled = root.get("/admin/")
    assert re.search(r"default 4 about (4|44) s", cells(sampled))
    assert "small 1 5 s" in cells(sampled)
    assert 'href="?period=24h&amp;exact=yes"' in sampled.text
    assert "default 4 14 s" in cells(root.get("/admin/?period=24h&exact=yes"))


def test_only_large_cells_of_a_busy_period_are_estimated_and_they_say_so(root, monkeypatch):
    with time_machine.travel(timezone.now(), tick=False):
        statuses = (["succeeded"] * 3 + ["failed"]) * 503 + ["cancelled"]
        Run.objects.bulk_create(Run(flow="f", input="{}", status=status) for status in statuses)
    counted = {"succeeded": "1,509", "cancelled": "1", "failed": "503"}

    def totals(query=""):
        return {one.label: one.count for one in root.get(f"/admin/{query}").context["chart"].totals}

    assert totals() == counted
    monkeypatch.setattr(dashboard_queries, "MOST_COUNTED", 0)
    assert totals() == counted | {"succeeded": "about 1,500"}
    assert "default about 2,000" in cells(root.get("/admin/"))
    assert totals("?exact=yes") == counted
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_relation_size('bide_run') / 8192")
        monkeypatch.setattr(dashboard_queries, "SAMPLED_PAGES", cursor.fetchone()[0] // 2)
    monkeypatch.setattr(dashboard_queries, "LEAST_SAMPLED_PAGES", 2)
    assert 1300 <= int(totals()["succeeded"].removeprefix("about ").replace(",", "")) <= 1700


def cells(response):
    table = next(part for part in response.context["sections"] if part.title.startswith("Compute"))
    return " ".join(strip_tags(cell) for row in table.rows for cell in row)


@pytest.mark.parametrize(
    ("sizes", "most"), [([3, 7], 7), ([1, 100, 1], 8), ([100, 100], 5), ([5] * 20, 1), ([2, 6, 100], 4)]
)
def test_large_cells_share_what_small_ones_leave(sizes, most):
    assert dashboard_queries.sample_size(sizes, budget=10) == most


def test_counting_stops_and_says_so(root, flows, outcome, monkeypatch):
    monkeypatch.setattr(counts, "MOST_COUNTED", 2)
    for _ in range(5):
        bide.start(outcome)
    assert "2+ queued" in words(root.get("/admin/"))
    with CaptureQueriesContext(connection) as queries:
        assert "2+ found. Narrow the search" in words(root.get(RUNS))
    assert all("LIMIT 3" in query["sql"] for query in queries if "COUNT(" in query["sql"])


def test_the_sidebar_offers_every_screen_once(root):
    context = root.get("/admin/").context
    offered = [item["link"] for group in context["sidebar_navigation"] for item in group["items"]]
    screens = [model["admin_url"] for app in context["available_apps"] for model in app["models"]]
    assert sorted(offered) == sorted([*screens, "/admin/", "/inbox/"])
    assert offered[:2] == ["/admin/", RUNS]
