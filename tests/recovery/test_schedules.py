from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, SecretStr

import bide
from recovery.control.schedules.declarations import DECLARED
from recovery.control.schedules.lifecycle import save_declared, save_schedule
from recovery.control.schedules.timetable import Timetable
from recovery.models import Deadline, Run, Schedule
from tests.support.api import person
from tests.support.ledger import eventually

LOS_ANGELES = ZoneInfo("America/Los_Angeles")


@pytest.fixture
def tick():
    @bide.flow
    def tick(scheduled_at: datetime, nap: int = 0) -> datetime:
        bide.sleep(nap)
        return scheduled_at

    return tick


def times(name):
    runs = Run.objects.filter(labels__schedule=name).order_by("id")
    return [bide.testing.Started(run.id).result for run in runs]


def test_the_night_that_clocks_go_back(flows, tick):
    flows._clock.move_to(datetime(2022, 11, 6, 0, 50, tzinfo=LOS_ANGELES).astimezone(UTC))
    bide.schedule(tick, every="10m", time_zone="America/Los_Angeles", name="often")
    bide.schedule(tick, cron="30 1 * * *", time_zone="America/Los_Angeles", name="daily")
    save_declared()
    flows.advance("2h21m")  # to 02:11 by the clock on the wall
    often, daily = ([at.astimezone(UTC) for at in times(name)] for name in ("often", "daily"))
    assert [later - earlier for earlier, later in pairwise(often)] == [timedelta(minutes=10)] * 13
    assert daily == [datetime(2022, 11, 6, 8, 30, tzinfo=UTC)]


class Report(BaseModel):
    logo: bytes


@pytest.mark.parametrize("given", [{}, {"token": "hush"}, {"report": Report(logo=b"\xff")}])
def test_scheduled_at_is_in_the_schedules_zone_and_the_key_in_utc(flows, given):
    got = []

    @bide.flow
    def daily(scheduled_at: datetime, token: SecretStr | None = None, report: Report | None = None) -> None:
        got.append((str(scheduled_at), str(scheduled_at.tzinfo), token and token.get_secret_value(), report))

    flows._clock.move_to(datetime(2031, 6, 1, 12, tzinfo=UTC))
    bide.schedule(daily, given, cron="30 9 * * *", time_zone="Australia/Sydney")
    bide.schedule(
        daily, given, cron="30 9 * * *", time_zone="Australia/Sydney"
    )  # as when it is imported twice
    save_declared()
    flows.advance("23h")
    assert got == [("2031-06-02 09:30:00+10:00", "Australia/Sydney", given.get("token"), given.get("report"))]
    assert Run.objects.get().key == "daily@2031-06-01T23:30:00+00:00"


def test_a_schedule_that_was_stored_earlier_gives_its_zone_too(flows, tick):
    stored = '{"scheduled_at":"1970-01-01T00:00:00Z"}'
    save_schedule(
        "default", "old", flow="tick", input=stored, cron="0 * * * *", time_zone="America/Los_Angeles"
    )
    flows.advance("1h")
    assert times("old")[0].tzinfo == LOS_ANGELES


def test_a_set_in_a_schedule_that_was_stored_earlier_is_sorted(flows):
    @bide.flow
    def invite(teams: set[str]) -> str:
        return "".join(teams)

    stored = '{"teams":["h","g","f","e","d","c","b","a"]}'
    save_schedule("default", "old", flow="invite", input=stored, cron="0 * * * *", time_zone="UTC")
    flows.advance("1h")
    assert times("old") == ["abcdefgh"]


def test_editing_a_schedule_in_the_admin_keeps_its_secret(client, flows):
    @bide.flow
    def pull(login: dict[str, SecretStr], pages: int) -> str:
        return f"{login['token'].get_secret_value()} {pages}"

    client.force_login(person("ada", "admin"))
    form = {"workspace": "default", "name": "pull", "flow": "pull", "every": "1h", "time_zone": "UTC"}
    form |= {"overlap": "skip", "catch_up": "latest"}
    client.post("/admin/recovery/schedule/add/", form | {"input": '{"login": {"token": "hush"}, "pages": 1}'})
    url = f"/admin/recovery/schedule/{Schedule.objects.get().id}/change/"
    assert "hush" not in client.get(url).text
    damaged = '{"login": {"token": "*********"}, "pages": 2}'
    assert "type the secret again" in client.post(url, form | {"input": damaged}).text
    client.post(url, form | {"input": '{"login": {"token": "**********"}, "pages": 2}'})
    flows.advance("61m")
    assert times("pull") == ["hush 2"]


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2022-03-13T09:00Z", "2022-03-13T10:00Z"),  # 02:30 does not exist that night
        ("30 1 * * *", "2022-11-06T09:10Z", "2022-11-07T09:30Z"),  # asked during the repeated hour
        (" 0  9 * * mon-fri ", "2022-07-01T17:00Z", "2022-07-04T16:00Z"),
        ("@Daily", "2022-07-01T17:00Z", "2022-07-02T07:00Z"),
    ],
)
def test_the_next_time(cron, after, expected):
    timetable = Timetable.read(cron, None, "america/los angeles")
    assert timetable.after(datetime.fromisoformat(after)) == datetime.fromisoformat(expected)


@pytest.mark.parametrize("when", [{"every": "1h"}, {"cron": "0 * * * *"}])
@pytest.mark.parametrize(("catch_up", "hours"), [("latest", [5]), ("all", [1, 2, 3, 4, 5]), ("none", [])])
def test_catching_up_after_downtime(flows, tick, when, catch_up, hours):
    flows._clock.move_to(datetime(2030, 1, 1, tzinfo=UTC))
    bide.schedule(tick, overlap="allow", catch_up=catch_up, **when)
    save_declared()
    flows.jump("5h30m")
    flows.advance("31m")
    assert [at.hour for at in times("tick")] == [*hours, 6]


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [("skip", ["waiting"]), ("allow", ["waiting"] * 3), ("cancel", ["cancelled", "cancelled", "waiting"])],
)
def test_overlap(flows, tick, overlap, expected):
    bide.schedule(tick, {"nap": 86_400}, every="1h", overlap=overlap)
    save_declared()
    flows.advance("3h1m")
    assert list(Run.objects.order_by("id").values_list("status", flat=True)) == expected


def test_a_restart_keeps_the_next_time_and_a_deploy_can_remove_the_schedule(flows, tick):
    bide.schedule(tick, every="1h")
    save_declared()
    due = Schedule.objects.get().next_at
    flows.advance("30m")
    save_declared()
    assert Deadline.objects.get().due_at == due
    DECLARED.clear()
    save_declared()
    assert not Schedule.objects.exists()
    assert not Deadline.objects.exists()


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({}, "cron"),
        ({"cron": "* * *"}, "cron"),
        ({"cron": "0 0 31 2 *"}, "cron"),
        ({"every": "1ms"}, "every"),
        ({"every": "1h", "time_zone": "Mars"}, "time_zone"),
        ({"every": "1h", "catch_up": "all"}, "catch_up"),
        ({"every": "1h", "input": {"nap": "long"}}, "input.nap"),
    ],
)
def test_a_bad_schedule_is_refused_by_field(tick, options, field):
    with pytest.raises(bide.Invalid) as refusal:
        bide.schedule(tick, **options)
    assert refusal.value.field == field


def test_a_schedule_is_made_paused_and_deleted_in_the_admin(client, flows, tick):
    client.force_login(person("ada", "admin"))
    form = {
        "workspace": "default",
        "name": "hourly",
        "flow": "tick",
        "input": '{"nap": 1}',
        "time_zone": "UTC",
    }
    form |= {"overlap": "skip", "catch_up": "latest"}
    assert "write a duration" in client.post("/admin/recovery/schedule/add/", form | {"every": "often"}).text
    assert "either a cron line or an interval" in client.post("/admin/recovery/schedule/add/", form).text
    assert client.post("/admin/recovery/schedule/add/", form | {"every": "1 hour"}).status_code == 302
    assert "Change that one" in client.post("/admin/recovery/schedule/add/", form | {"every": "2h"}).text
    flows.advance("61m")
    url = f"/admin/recovery/schedule/{Schedule.objects.get().id}"
    assert 'value="3600s"' in client.get(f"{url}/change/").text
    client.post(f"{url}/change/", form | {"every": "1h", "paused": "on"})
    flows.advance("1d")
    assert len(times("hourly")) == 1
    client.post(f"{url}/delete/", {"post": "yes"})
    assert not Schedule.objects.exists()


def test_a_pause_in_the_admin_outlives_a_restart(client, flows, tick):
    bide.schedule(tick, every="1h")
    save_declared()
    client.force_login(person("ada", "admin"))
    client.post(f"/admin/recovery/schedule/{Schedule.objects.get().id}/change/", {"paused": "on"})
    save_declared()
    assert Schedule.objects.values_list("paused", "next_at").get() == (True, None)


def test_two_real_workers_start_each_time_once(cluster):
    for _ in range(2):
        cluster.worker("tests.recovery.scheduled_flows")
    eventually(lambda: Run.objects.filter(status="succeeded").count() >= 3)
    keys = list(Run.objects.values_list("key", flat=True))
    assert len(keys) == len(set(keys))
    assert Schedule.objects.get().module == "tests.recovery.scheduled_flows"


def test_a_run_that_started_over_is_not_overlapped_once_its_first_is_pruned(flows):
    @bide.flow
    def endless() -> None:
        bide.receive("again")
        bide.start_over()

    bide.schedule(endless, every="1h")
    save_declared()
    flows.advance("61m")
    flows.signal("again")
    Run.objects.get(status="succeeded").delete()
    flows.advance("1h")
    assert Run.objects.count() == 1
