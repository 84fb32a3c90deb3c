import math
from datetime import UTC, datetime, timedelta
from itertools import product

import pytest
import time_machine

import bide
from recovery.admin import counts
from recovery.admin.runs import RunAdmin
from recovery.errors import Invalid
from recovery.ids import first_id, new_id
from recovery.models import Run, Workspace
from recovery.runs.labels import parse_labels
from recovery.runs.search import RunSearch, parse_past
from tests.observe.helpers import RUNS, define_outcomes, listed, words

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


@pytest.fixture
def runs(flows):
    outcome, other = define_outcomes(), bide.flow(name="other")(lambda: None)
    Workspace.objects.create(name="emea")
    old = flows.start(outcome, {"status": "failed"}, key="old", labels={"customer": "acme", "tier": "gold"})
    flows.advance("3h")
    flows.start(outcome, key="new", labels={"customer": "Acme, Inc"})
    flows.start(other, key="far", workspace="emea", labels={"customer": "acme"})
    return old


def test_runs_are_found_by_flow_key_status_time_and_label(root, runs):
    for query, keys in [
        ({}, ["far", "new", "old"]),
        ({"flow": "outcome"}, ["new", "old"]),
        ({"q": " new "}, ["new"]),
        ({"q": "other"}, ["far"]),
        ({"q": str(runs.id).upper()}, ["old"]),
        ({"status": "Failed"}, ["old"]),
        ({"since": "1h ago"}, ["far", "new"]),
        ({"before": "1 hour"}, ["old"]),
        ({"label": "customer=acme"}, ["far", "old"]),
        ({"label": "customer = acme, tier=gold"}, ["old"]),
        ({"label": "customer=Acme, Inc"}, ["new"]),
        ({"label": "customer=acme", "workspace": "emea", "status": "", "since": ""}, ["far"]),
    ]:
        assert [run.key for run in listed(root, RUNS, query)] == keys, query


def test_a_criterion_that_cannot_be_read_finds_nothing_and_says_why(root, runs):
    for query, message in [
        ({"since": "03/04/2026"}, "since: write a time such as"),
        ({"before": "2026-02-30"}, "before: write a time such as"),
        ({"label": "acme"}, "name=value"),
        ({"status": "stuck"}, "status: choose one of queued"),
        ({"flow": "a\x00"}, "Null characters"),
    ]:
        assert listed(root, RUNS, query) == []
        assert message in words(root.get(RUNS, query))


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2026-03-01", "2026-02-28T23:00Z"),
        ("2026-03-01 14:30", "2026-03-01T13:30Z"),
        (" 2026-03-01t14:30:05z ", "2026-03-01T14:30:05Z"),
        ("2026-03-01 14:30:05 UTC", "2026-03-01T14:30:05Z"),
        ("2026-03-01 14:30:05 CET", "2026-03-01T13:30:05Z"),
        ("2026-03-01T14:30-05:00", "2026-03-01T19:30Z"),
        ("Yesterday", "2026-02-28T23:00Z"),
        ("90m", "2026-03-02T10:30Z"),
        ("2 Days Ago", "2026-02-28T12:00Z"),
    ],
)
def test_times_are_read_as_people_type_them(typed, meant, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    with time_machine.travel(NOON, tick=False):
        assert parse_past(typed, "since") == datetime.fromisoformat(meant)


@pytest.mark.parametrize(
    "typed", ["2026", "14.30", "5 ago", "soon", "-5m", "1/2/2026", "2026-03-01 14:30 PST", "9" * 300]
)
def test_a_time_that_could_mean_several_things_is_refused(typed):
    with pytest.raises(Invalid, match="since"):
        parse_past(typed, "since")


def test_an_id_sorts_with_the_time_at_which_it_was_made():
    with time_machine.travel(NOON + timedelta(microseconds=500), tick=False):
        made = new_id()
    assert first_id(NOON + timedelta(microseconds=499)) < made < first_id(NOON + timedelta(microseconds=502))
    assert first_id(datetime.min.replace(tzinfo=UTC)) < made < first_id(datetime.max.replace(tzinfo=UTC))


def test_a_label_cannot_have_two_values():
    with pytest.raises(Invalid, match="given twice"):
        parse_labels(["a=1", "a=2"])


def test_a_labels_name_may_hold_a_space():
    assert parse_labels(["cost centre=7, tier=gold"]) == {"cost centre": "7", "tier": "gold"}


def test_the_api_finds_the_same_runs(runs, api):
    ann, made = api("ann"), Run.objects.get(key="new").created_at
    for query, keys in [
        ({"flow": "outcome", "status": "failed"}, ["old"]),
        ({"key": ""}, []),
        ({"label": ["customer = acme", "tier=gold"]}, ["old"]),
        ({"label": "customer=Acme, Inc"}, ["new"]),
        ({"label": ["tier=gold", "tier=lead"]}, []),
        ({"since": made.isoformat()}, ["new"]),
        ({"until": made.isoformat()}, ["old"]),
        ({"since": "0001-01-01T00:00:00Z", "until": "9999-12-31T23:59:59Z"}, ["new", "old"]),
    ]:
        assert [run["key"] for run in ann.get("/runs", **query).json()["items"]] == keys, query


def test_sorting_by_compute_time_reads_only_the_newest_and_says_so(root, runs, monkeypatch):
    for key, compute in {"old": 30, "new": 20, "far": 10}.items():
        Run.objects.filter(key=key).update(compute_ms=compute)
    costliest = {"o": f"-{root.get(RUNS).context['cl'].list_display.index('compute')}"}
    assert [run.key for run in listed(root, RUNS, costliest)] == ["old", "new", "far"]
    assert "Only the newest" not in words(root.get(RUNS, costliest))
    monkeypatch.setattr(counts, "MOST_COUNTED", 2)
    assert [run.key for run in listed(root, RUNS, costliest)] == ["new", "far"]
    assert "Only the newest 2 runs that match are sorted" in words(root.get(RUNS, costliest))


@pytest.mark.parametrize("workspaces", [["default"], ["default", "emea"]])
def test_pages_hold_every_match_once_and_in_order_whichever_index_serves(root, monkeypatch, workspaces):
    Workspace.objects.bulk_create([Workspace(name="emea"), Workspace(name="third")])
    kinds = list(product(["default", "emea", "third"], "ab", ["succeeded", "failed", "waiting"])) * 3
    Run.objects.bulk_create(Run(workspace_id=w, flow=f, status=s, input="{}") for w, f, s in kinds)
    for flow, status in product([None, "a"], [None, "succeeded", "failed"]):
        search = RunSearch(flow=flow, status=status)
        matches = search.narrow(Run.objects.filter(workspace__in=workspaces)).order_by("-id")
        ids = [run.id for run in matches]
        assert search.newest(workspaces, 2) + search.newest(workspaces, 99, below=ids[1]) == ids

    monkeypatch.setattr(RunAdmin, "list_per_page", 4)
    query = {"status": "failed", "flow": "a", "workspace": workspaces[0] if len(workspaces) == 1 else ""}
    wanted = Run.objects.filter(status="failed", flow="a", workspace__name__startswith=query["workspace"])
    pages = range(1, math.ceil(len(wanted) / 4) + 1)
    assert [run for p in pages for run in listed(root, RUNS, query | {"p": p})] == list(
        wanted.order_by("-id")
    )
