from datetime import UTC, datetime, timedelta

import pytest

from bide import BusinessHours
from humantasks.tasks.reminder_schedules import Clock
from recovery.errors import Invalid
from recovery.models import Deadline
from tests.humantasks.helpers import route, trail
from tests.support.api import person


@pytest.fixture
def heard(db, mailoutbox):
    """Who got which kind of mail after the first, in order."""
    for name, group in [("ann", "finance"), ("boss", "managers"), ("cfo", "board")]:
        person(name, groups=[group], email=f"{name}@example.com")
    return lambda: [
        f"{mail.to[0].partition('@')[0]} {mail.subject.split()[0].strip(':')}" for mail in mailoutbox[1:]
    ]


@pytest.mark.parametrize(
    ("remind", "count"),
    [
        ("1h", 1),
        (timedelta(hours=1), 1),
        (["1h", "90m"], 2),
        ("every 2h", 2),
        ("Every hour", 5),
        (["3h", "every 1h"], 3),
    ],
)
def test_reminders_come_once_or_repeat_and_never_resume_the_run(asking, flows, heard, remind, count):
    run = asking(remind=remind)
    flows.advance("5h10m")
    assert heard() == ["ann Reminder"] * count
    assert trail(run.task).count(("", "reminded")) == count
    assert (run.row.revision, run.row.segments.count()) == (0, 1)


def test_an_escalation_chain_adds_people_and_frees_the_claim(asking, flows, heard, api):
    run = asking(escalate={"8h": "group:board", "4h": "group:managers"})
    api("ann").post(route(run.task, "claim"))
    flows.advance("4h")
    assert (run.task.to, run.task.claimed_by) == (["group:finance", "group:managers"], "")
    flows.advance("4h")
    assert heard() == ["boss Escalated", "cfo Escalated"]
    assert (run.row.revision, Deadline.objects.count()) == (0, 0)


def test_only_the_holder_of_a_claim_is_reminded(asking, flows, heard, api):
    run = asking(remind="1h")
    api("bob", groups=["finance"], email="bob@example.com").post(route(run.task, "claim"))
    flows.advance("1h")
    assert heard() == ["bob Reminder"]


def test_after_downtime_missed_reminders_collapse_into_one(asking, flows, heard):
    asking(remind=["10m", "20m", "every 1h"], escalate={"2h": "group:managers", "3h": "group:board"})
    flows.jump("10h")
    flows.advance("59m")
    assert sorted(heard()) == ["ann Reminder", "boss Escalated", "cfo Escalated"]
    flows.advance("2m")
    assert len(heard()) == 6


def test_nothing_is_sent_for_a_task_whose_time_ran_out_during_downtime(asking, flows, heard):
    run = asking(remind="1h", escalate={"2h": "group:managers"}, timeout="3h")
    flows.jump("4h")
    flows.settle()
    assert (run.result, heard()) == ("expired", [])
    assert trail(run.row.tasks.get()) == [("", "opened"), ("", "expired")]


def test_a_cancel_stops_the_reminders(asking, flows, heard):
    flows.cancel(asking(remind="every 1h"))
    assert not Deadline.objects.exists()
    flows.advance("3h")
    assert heard() == []


BERLIN = BusinessHours("Europe/Berlin", holidays=["2027-03-29"])


@pytest.mark.parametrize(
    ("hours", "start", "duration", "end"),
    [
        (BERLIN, "2027-03-05T16:00+01", "4h", "2027-03-08T12:00+01"),  # over a weekend
        (BERLIN, "2027-03-06T03:00+01", "30m", "2027-03-08T09:30+01"),
        (BERLIN, "2027-03-08T09:00+01", "8h", "2027-03-08T17:00+01"),
        (BERLIN, "2027-03-08T10:00+01", "1d", "2027-03-09T10:00+01"),
        (BERLIN, "2027-03-08T10:00+01", "P2DT1H", "2027-03-10T11:00+01"),
        (BERLIN, "2027-03-08T10:00+01", "24h", "2027-03-11T10:00+01"),
        (BERLIN, "2027-03-08T10:00+01", "1 week", "2027-03-15T10:00+01"),
        (BERLIN, "2027-03-26T16:00+01", "2h", "2027-03-30T10:00+02"),  # summer time, then a holiday
        (
            BusinessHours("asia/dubai", "8am to 2.30 PM", "sun \u2013 thurs"),
            "2027-03-04T14:00+04",
            "1h",
            "2027-03-07T08:30+04",
        ),
        (
            BusinessHours("Europe/Berlin", "0-24", "Mon-Sun"),
            "2027-03-28T01:00+01",
            "2h",
            "2027-03-28T04:00+02",
        ),
    ],
)
def test_business_hours(hours, start, duration, end):
    assert Clock(datetime.fromisoformat(start), hours).at(duration, "due") == datetime.fromisoformat(end)


@pytest.mark.parametrize(
    "bad", [{"hours": "17:00-09:00"}, {"hours": "9"}, {"days": "T"}, {"holidays": ["1/2/2030"]}]
)
def test_unclear_business_hours_are_refused(bad):
    with pytest.raises(Invalid, match="business_hours"):
        BusinessHours("UTC", **bad)


@pytest.mark.parametrize(
    ("hours", "opens", "closes"),
    [
        ("1-5pm", "13:00", "17:00"),
        ("1:30 to 5.30 PM", "13:30", "17:30"),
        ("5-9pm", "17:00", "21:00"),
        ("12-5pm", "12:00", "17:00"),
        ("9-5pm", "09:00", "17:00"),
        ("5-5pm", "05:00", "17:00"),
        ("9-12pm", "09:00", "12:00"),
        ("8-11am", "08:00", "11:00"),
        ("1am-5pm", "01:00", "17:00"),
        ("01:00-5pm", "01:00", "17:00"),
        ("08:00-9pm", "08:00", "21:00"),
        ("01:00-05:00", "01:00", "05:00"),
        ("9am-12", "09:00", "12:00"),
        ("8-11", "08:00", "11:00"),
        ("5-13", "05:00", "13:00"),
    ],
)
def test_hours_are_read_as_people_mean_them(hours, opens, closes):
    monday, read = datetime(2027, 3, 8, tzinfo=UTC), BusinessHours("UTC", hours)
    assert not read.ambiguity
    assert f"{read.after(monday, timedelta(0)):%H:%M}" == opens
    assert f"{read.after(monday, read.length('1d', 'due')):%a %H:%M}" == f"Mon {closes}"


@pytest.mark.parametrize(
    ("hours", "readings"),
    [
        ("8-9pm", '"08:00-21:00". Write that, or else "20:00-21:00"'),
        ("6:30-10pm", '"06:30-22:00". Write that, or else "18:30-22:00"'),
        ("1-5", '"01:00-05:00". Write that, or else "13:00-17:00"'),
        ("7am-9", '"07:00-09:00". Write that, or else "07:00-21:00"'),
    ],
)
@pytest.mark.filterwarnings("ignore:The business hours")
def test_hours_that_have_two_readings_give_a_warning(asking, hours, readings):
    run = asking(timeout="1d", business_hours=BusinessHours("UTC", hours))
    assert run.status == "waiting" and readings in str(run.warnings[0])


def test_a_task_counts_all_its_times_in_business_hours(asking, flows, heard):
    flows.jump(datetime(2049, 1, 1, 15, 30, tzinfo=UTC) - flows.now)  # a Friday, at 16:30 in Berlin
    run = asking(remind="every 1h", timeout="3h", business_hours="Europe/Berlin")
    flows.advance("2d16h50m")  # Monday, 09:20
    assert heard() == []
    flows.advance("2h")
    assert (len(heard()), run.status) == (2, "waiting")
    flows.advance("11m")
    assert run.result == "expired"


@pytest.mark.parametrize("zone", ["america/new_york", " America/New York "])
def test_a_due_day_ends_in_the_zone_of_the_business_hours_however_it_is_spelt(asking, zone):
    task = asking(due="2040-01-31", business_hours=zone).task
    assert task.due_at.isoformat() == "2040-02-01T04:59:59+00:00"
