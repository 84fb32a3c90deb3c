"""Any label can be found, and no date at the ends of the calendar is an error of the server's."""

import html
import io
import json
import re
from contextlib import redirect_stdout

import pytest
from django.contrib import admin
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db.models import DateTimeField
from hypothesis import given, strategies

import bide
from recovery.admin.pages import list_url
from recovery.models import ApiKey
from recovery.runs.labels import parse_labels, write_label
from tests.observe.helpers import RUNS, define_outcomes, listed, words

VALUES = [
    "a",
    "a b=c",
    "a,b=c",
    '"a"',
    "'a'",
    " a ",
    "a,",
    "=",
    "x:y",
    "C:\\new",
    "a\nb",
    "1 k=2",
    "<b>&%+",
    '"',
]
LABELS = [*({"k": value} for value in VALUES), {"k=a": "b"}, {" k": "a"}, {"cost centre": "7"}]
LAST, FIRST = "9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00+23:00"
ENDS = [LAST, FIRST, "9999-12-31T23:59:59-01:00", "0001-01-01T00:00:00+01:00", "2026-03-01T00:00:00+16:00"]


def command(*arguments):
    with redirect_stdout(io.StringIO()) as output:
        call_command(*arguments)
    return output.getvalue()


def found_by_command(*arguments):
    return [run["key"] for run in json.loads(command("runs", "list", "--json", *arguments))["items"]]


def test_any_label_is_found_as_it_is_written_and_by_its_link(root, api):
    outcome, ann = define_outcomes(), api("ann")
    for number, labels in enumerate(LABELS):
        bide.start(outcome, key=str(number), labels=labels)
    links = re.findall(r'class="bide-chip" href="([^"]*)"', root.get(RUNS).text)[::-1]
    for number, (labels, link) in enumerate(zip(LABELS, links, strict=True)):
        ((name, value),), key = labels.items(), str(number)
        assert [run.key for run in listed(root, html.unescape(link))] == [key]
        assert key in [run["key"] for run in ann.get("/runs", label=f"{name}={value}").json()["items"]]
        assert key in found_by_command("--label", f"{name}={value}")


def test_a_text_with_two_readings_finds_both_and_quotes_choose(root):
    define_outcomes()
    command("runs", "start", "outcome", "--key", "one", "--label", 'k="a b=c"')
    command("runs", "start", "outcome", "--key", "two", "--label", "k=a b=c")
    for typed, keys in {
        "k=a b=c": ["two", "one"],
        'k="a b=c"': ["one"],
        "k = 'a b=c'": ["one"],
        "k=“a b=c”": ["one"],
        'k="a", b=c': ["two"],
        "k=": [],
        'k="\\u0000"': [],
    }.items():
        assert [run.key for run in listed(root, RUNS, {"label": typed})] == keys, typed


_PARTS = strategies.text("ab \n,=:\"'“”\\", min_size=1, max_size=6).filter(str.strip)


@given(strategies.dictionaries(_PARTS, _PARTS, min_size=1, max_size=3))
def test_written_labels_are_read_back(labels):
    assert parse_labels([", ".join(write_label(*pair) for pair in labels.items())]) == labels


def test_runs_are_searched_to_the_ends_of_the_calendar(root, api):
    bide.start(define_outcomes(), key="one")
    ann = api("ann")
    for moment in ENDS:
        since, before = ([], ["one"]) if moment.startswith("9") else (["one"], [])
        for name, in_api, keys in [("since", "since", since), ("before", "until", before)]:
            assert [run["key"] for run in ann.get("/runs", **{in_api: moment}).json()["items"]] == keys
            assert [run.key for run in listed(root, RUNS, {name: moment})] == keys
            assert found_by_command(f"--{name}", moment) == keys


@pytest.mark.parametrize("moment", [LAST, FIRST, "9999-12-31", "0001-01-01"])
def test_an_export_refuses_the_ends_of_the_calendar(db, moment):
    with pytest.raises(CommandError, match="Write a date"):
        command("tasks", "export", "--since", moment)


def test_any_offset_will_do_for_an_export_or_a_due_date(flows):
    assert command(
        "tasks", "export", "--since", "2026-03-01T00:00+23:00", "--until", "2026-04-01T00:00-23:00"
    )
    due = f"{flows.now.year + 2}-01-01T00:00:00-23:00"
    run = flows.start(bide.flow(name="asks")(lambda: bide.ask("Go?", to="group:a", due=due).outcome))
    assert run.status == "waiting"


def test_a_list_says_when_it_cannot_use_a_filter(root):
    for model in admin.site._registry:
        dates = [field.name for field in model._meta.fields if isinstance(field, DateTimeField)]
        for query in [{f"{name}__gte": LAST} for name in dates[:1]]:
            assert root.get(list_url(model), query).status_code in (200, 302, 400), model
    for query in [
        {"created_at__lt": FIRST},
        {"created_at__year": 10_000},
        {"alarm": "x"},
        {"p": "x", "id": "x"},
    ]:
        assert "cannot be used" in words(root.get(RUNS, query, follow=True)), query


def test_a_form_refuses_a_time_that_could_not_be_read_back(root):
    root.cookies["bide_zone"], keys = "Pacific/Pago_Pago", list_url(ApiKey)
    given = {"workspace": "default", "user": User.objects.get().pk}
    response = root.post(f"{keys}add/", given | {"expires_at_0": "9999-12-31", "expires_at_1": "23:59:59"})
    assert "at most 100 years away" in words(response)
    assert not any(key.expires_at for key in listed(root, keys))
