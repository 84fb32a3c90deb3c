"""The pure decisions, as tables. Nothing here opens a socket."""

from datetime import timedelta

import pytest

from recovery.transfers.phases import STATE_OF, Phase
from recovery.transfers.teams import responses
from recovery.transfers.teams.client import is_listed


def test_only_documented_statuses_have_a_definite_meaning():
    definite = {status: responses.of_response(status, b"").verdict for status in range(100, 600)}
    assert {status: verdict for status, verdict in definite.items() if verdict != "unknown"} == {
        **dict.fromkeys([200, 201, 202], "confirmed"),
        **dict.fromkeys([400, 401, 403, 404, 409, 413], "refused"),
        **dict.fromkeys([412, 429], "not_started"),
    }


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b'{"id": 1}', b'{"id": "\\u0000"}', b"[" * 9999])
def test_a_success_with_no_message_id_is_no_receipt(body):
    assert responses.of_activity(responses.of_response(200, body)).verdict == "unknown"


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("", 0), ("soon", 0), ("-1", 0)])
def test_retry_after(header, seconds):
    assert responses.of_response(429, b"", header).retry_after == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("status", "expects", "end", "verdict"),
    [
        (202, "5-", 5, "confirmed"),
        (202, "5-9", 5, "confirmed"),
        (202, "4-", 5, "unknown"),
        (201, "5-", 5, "unknown"),
        (202, "10-", 10, "unknown"),
        (200, "", 10, "confirmed"),
    ],
)
def test_a_chunk_is_confirmed_only_in_step(status, expects, end, verdict):
    answer = responses.of_response(status, b'{"nextExpectedRanges": ["%s"]}' % expects.encode())
    assert responses.of_chunk(answer, end, 10).verdict == verdict


@pytest.mark.parametrize(
    ("url", "listed"),
    [
        ("https://acme.drive.test/up", True),
        ("https://BOT.test:443/amer", True),
        ("https://drive.test/", False),
        ("https://notdrive.test/", False),
        ("https://acme.drive.test.other.test/", False),
        ("https://sub.bot.test/", False),
        ("https://bot.test:8443/", False),
        ("http://bot.test/", False),
        ("https://bot.test@other.test/", False),
        ("https://other.test\\@bot.test/", False),
        ("https://other.test/#.drive.test", False),
        ("https://[", False),
    ],
)
def test_hosts_are_matched_whole(url, listed):
    assert is_listed(url, ["*.drive.test", "Bot.test"]) == listed


def test_every_phase_shows_as_its_state():
    shown = {state: " ".join(p for p in Phase if STATE_OF[p] == state) for state in STATE_OF.values()}
    assert shown == {
        "pending": "consent_pending consent_sending",
        "awaiting_consent": "awaiting_consent",
        "streaming": "upload_pending uploading file_info_pending file_info_sending",
        "published": "delivered",
        "delivery_unknown": "consent_unknown upload_unknown file_info_unknown conflict",
        "cancelled": "declined expired cancelled failed",
    }
