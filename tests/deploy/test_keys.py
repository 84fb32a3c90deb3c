from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from django.core.management import CommandError, call_command
from django.test import Client

from recovery.base.redis_client import redis_state
from recovery.models import ApiKey, LoginCount
from tests.support.api import Api, person
from tests.support.browser import PASSWORD
from tests.support.races import at_once


@pytest.fixture
def clock():
    with time_machine.travel(datetime.now(UTC).replace(second=15), tick=False) as traveller:
        yield traveller


def test_a_key_stops_at_its_expiry(db, clock):
    ann = person("ann")
    ann.key = call_command("apikey", "ann", "--expires=1 day")
    clock.shift(timedelta(hours=23))
    assert Api(ann).get("/runs").status_code == 200
    clock.shift(timedelta(hours=1))
    refused = Api(ann).get("/runs")
    assert refused.status_code == 401
    assert "expired" in refused.json()["detail"]


@pytest.mark.parametrize(
    "naming", [lambda key: [key], lambda key: [f"{key[:11]}…"], lambda key: ["--user=ann"]]
)
def test_a_revoked_key_stops_at_once_and_no_other_does(api, naming):
    ann, bob = api("ann", role="admin"), api("bob")
    assert ann.get("/runs").status_code == 200
    call_command("revoke", *naming(ann.user.key))
    assert ann.get("/runs").status_code == ann.client.get("/metrics").status_code == 401
    assert bob.get("/runs").status_code == 200
    with pytest.raises(CommandError, match="no such key"):
        call_command("revoke", "bide_")


def test_an_admin_revokes_keys_only_in_their_own_workspace(api, client):
    bob, eve = api("bob"), api("eve", workspace="other")
    client.force_login(person("ann", role="admin"))
    chosen = list(ApiKey.objects.values_list("pk", flat=True))
    client.post("/admin/recovery/apikey/", {"action": "revoke", "_selected_action": chosen})
    assert (bob.get("/runs").status_code, eve.get("/runs").status_code) == (401, 200)


def test_each_key_has_its_own_allowance_each_minute(api, settings, clock):
    settings.BIDE_RATE_LIMIT = 2
    ann, bob = api("ann"), api("bob")
    ApiKey.objects.filter(user=bob.user).update(rate_limit=3)
    assert [ann.get("/runs").status_code for _ in range(3)] == [200, 200, 429]
    assert [bob.get("/runs").status_code for _ in range(4)] == [200, 200, 200, 429]
    refused = ann.get("/runs")
    assert (refused["Retry-After"], refused.json()["code"]) == ("45", "rate_limited")
    clock.shift(45)
    assert ann.get("/runs").status_code == 200


def test_no_key_is_refused_while_redis_is_away(cluster, settings, clock):
    settings.BIDE_RATE_LIMIT = 1
    ann = Api.of("ann")
    assert [ann.get("/runs").status_code for _ in range(2)] == [200, 429]
    cluster.redis.kill()
    assert [ann.get("/runs").status_code for _ in range(3)] == [200] * 3
    assert redis_state.unavailable_until


def guess(password, address="10.0.0.1", name="ann", page="/inbox/login/"):
    return Client(REMOTE_ADDR=address).post(page, {"username": name, "password": password})


@pytest.mark.parametrize("page", ["/inbox/login/", "/admin/login/"])
def test_after_ten_wrong_passwords_even_the_right_one_waits(db, clock, page):
    person("ann", role="admin")
    assert {guess("wrong", name=name, page=page).status_code for name in ["ann", " ANN"] * 5} == {200}
    refused = guess(PASSWORD, page=page)
    assert (refused.status_code, refused["Retry-After"]) == (429, "900")
    assert "Try again in 15 min" in refused.text
    assert guess(PASSWORD, "10.0.0.2", page=page).status_code == 302
    clock.shift(900)
    assert guess(PASSWORD, page=page).status_code == 302
    assert LoginCount.objects.count() == 1


def test_guesses_from_many_addresses_are_limited_too(db, settings):
    settings.BIDE_LOGIN_ATTEMPTS = 1
    assert [guess("wrong", f"10.0.0.{n}").status_code for n in range(11)] == [200] * 10 + [429]


def test_right_passwords_and_refused_guesses_use_up_nothing(db, settings):
    settings.BIDE_LOGIN_ATTEMPTS = 1
    person("ann")
    assert [guess("wrong", "10.0.0.9").status_code for _ in range(12)] == [200] + [429] * 11
    assert {guess(PASSWORD).status_code for _ in range(12)} == {302}


def test_guesses_sent_together_are_each_counted(transactional_db, settings):
    settings.BIDE_LOGIN_ATTEMPTS = 2
    assert sorted(at_once(*[lambda: guess("wrong").status_code] * 6)) == [200] * 2 + [429] * 4
