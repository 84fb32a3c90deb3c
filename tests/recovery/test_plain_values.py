"""Durations, retry, digests, settings and secrets: pure functions, as tables."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.core.exceptions import ImproperlyConfigured
from hypothesis import given, strategies as st

import bide
from recovery import encryption
from recovery.base import http
from recovery.base.conf import CoreSettings
from recovery.base.durations import parse_duration
from recovery.base.metrics import FAMILIES, Counter
from recovery.base.retry import Retry, resume
from recovery.values import JSON, canonical


@pytest.mark.parametrize(
    ("written", "seconds"),
    {
        "90s": 90,
        "1h30m": 5400,
        " 1H 30M ": 5400,
        "2 days": 172_800,
        "1 hour, 30 minutes and 5 secs": 5405,
        "1.5h": 5400,
        "500ms": 0.5,
        "5 min.": 300,
        "2\N{NO-BREAK SPACE}weeks": 1_209_600,
        "PT1H": 3600,
        "p1dt30m": 88_200,
        "45": 45,
        0.25: 0.25,
        timedelta(minutes=1): 60,
    }.items(),
)
def test_durations_read_as_people_write_them(written, seconds):
    assert parse_duration(written) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        *[
            (text, "write a duration")
            for text in ("", "soon", "1h30", "1,5h", "1:30", "-5s", "PT", None, True)
        ],
        *[(text, "vary in length") for text in ("1 month", "2y", "P1M", "P1Y2D")],
        (-1, "negative"),
        (float("inf"), "at most 100 years"),
        ("99999999999999 days", "at most 100 years"),
        (float("nan"), "NaN"),
    ],
)
def test_an_ambiguous_duration_is_refused(written, said):
    with pytest.raises(bide.Invalid, match=f"timeout: .*{said}"):
        parse_duration(written, "timeout")


@given(failures=st.integers(1, 10_000), asked=st.integers(0, 10**6))
def test_backoff_is_capped_and_never_shorter_than_asked(failures, asked):
    retry = Retry(5, timedelta(seconds=30), timedelta(hours=1))
    delay = retry.delay(failures, timedelta(seconds=asked)).total_seconds()
    plain = min(30 * 2 ** (failures - 1), 3600)
    assert max(plain * 0.8, min(asked, 3600)) <= delay <= max(plain, min(asked, 3600))


def test_a_spent_budget_keeps_its_reason_until_it_is_resumed():
    row = SimpleNamespace(attempts=2, stop_reason="")
    assert Retry(2).after_failure(row, "No route.") is None
    assert row.stop_reason == "Stopped after 2 attempts. No route."
    resume(row)
    row.attempts += 1
    assert Retry(2).after_failure(row, "No route.")
    assert not row.stop_reason


json_data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(json_data)
def test_json_data_comes_back_as_it_went_in(data):
    assert repr(JSON.decode(JSON.encode(data, "x"), "x")) == repr(data)


def test_arguments_have_one_digest_whatever_the_order_of_a_set():
    assert canonical({"b": set("zyxwv"), "a": 1}, "x") == '{"a":1,"b":["v","w","x","y","z"]}'


@pytest.mark.parametrize("argument", [object(), iter([1])])
def test_arguments_that_cannot_be_compared_are_refused(argument):
    with pytest.raises(bide.Invalid, match="pass plain data"):
        canonical([argument], "x")


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("BIDE_LEASE", "a while")
    with pytest.raises(ImproperlyConfigured, match=r"BIDE_LEASE: .*write a duration"):
        CoreSettings.read()


def test_a_secret_opens_with_an_older_key_and_never_with_a_wrong_one(settings):
    settings.BIDE_ENCRYPTION_KEYS = ["old"]
    token = encryption.encrypt("hush")
    settings.BIDE_ENCRYPTION_KEYS = ["new", "old"]
    assert encryption.decrypt(token) == "hush"
    settings.BIDE_ENCRYPTION_KEYS = ["new"]
    with pytest.raises(encryption.WrongKey):
        encryption.decrypt(token)


def test_a_private_address_is_refused_unless_it_is_listed(live_server, settings):
    url = f"{live_server.url}/healthz"
    with pytest.raises(http.PrivateAddress):
        http.session_for(url, 5).get(url)
    settings.BIDE_ALLOW_HOSTS = ["localhost"]
    assert http.session_for(url, 5).get(url).ok


def test_a_label_outside_its_set_becomes_other():
    assert Counter("bide_test", "", state=["sent"]).closed(["ann@example.com"]) == ("other",)
    del FAMILIES["bide_test"]


def test_every_public_name_is_safe_before_django_is_set_up():
    script = """
import bide, bide.testing
from django.apps import apps
exports = {name: getattr(bide, name) for name in bide.__all__}
assert {"flow", "step", "effect", "ask", "start", "install"} <= set(exports)
bide.flow(bide.step(lambda: None))
assert not apps.ready
"""
    subprocess.run([sys.executable, "-c", script], env={}, check=True)


@pytest.mark.slow
def test_a_bad_rate_limit_is_found_at_start_up():
    check = [sys.executable, "manage.py", "check", "--tag", "bide"]
    given = {"DJANGO_SETTINGS_MODULE": "config.settings", "SECRET_KEY": "x", "BIDE_RATE_LIMIT": "many"}
    environment = os.environ | given
    done = subprocess.run(
        check, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert "(bide.E001) BIDE_RATE_LIMIT" in done.stderr
