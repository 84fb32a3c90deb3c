"""The bot's endpoint, its settings and its manifest."""

import io
import json
import time
import zipfile

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.test import Client

from recovery.transfers.conf import TeamsSettings
from recovery.transfers.models import Conversation
from tests.recovery.transfers.world import deadlines, phase
from tests.support.api import person
from tests.support.receiver import Reply
from tests.support.teams import new_key


def test_only_a_token_that_is_right_in_every_way_is_heard(world, teams):
    activity, now, other = teams.activity(teams.member("bob")), int(time.time()), new_key()
    teams.keys["skype"] = (other, ["skype"])
    wrong = {
        "absent": "",
        "not a token": "Bearer nonsense",
        "another scheme": teams.bearer().replace("Bearer", "Basic"),
        "another key": teams.bearer(other),
        "an unlisted key": teams.bearer(other, "other"),
        "an unendorsed key": teams.bearer(other, "skype"),
        "unsigned": teams.bearer(algorithm="none"),
        "symmetric": teams.bearer("s" * 32, algorithm="HS256"),
        "another algorithm": teams.bearer(algorithm="RS512"),
        "issuer": teams.bearer(iss=teams.login.url),
        "audience": teams.bearer(aud=teams.tenant),
        "expired": teams.bearer(exp=now - 301),
        "endless": teams.bearer(exp=None),
        "early": teams.bearer(nbf=now + 600),
        "service": teams.bearer(serviceurl=f"{teams.service.url}/emea"),
        "no service": teams.bearer(serviceurl=None),
    }
    heard = {name: world.post(activity, bearer).status_code for name, bearer in wrong.items()}
    assert heard == dict.fromkeys(wrong, 403)
    assert world.post(activity | {"channelId": "webchat"}).status_code == 403
    assert world.post(activity | {"channelData": {"tenant": {"id": teams.app_id}}}).status_code == 403
    unlisted = teams.bearer(serviceurl=teams.drive.url)
    assert world.post(activity | {"serviceUrl": teams.drive.url}, unlisted).status_code == 403
    assert Conversation.objects.count() == 1
    assert world.post(activity, teams.bearer(exp=now - 120, nbf=now - 900)).status_code == 200
    assert Conversation.objects.count() == 2


def test_keys_are_read_daily_and_at_most_hourly_for_an_unknown_one(world, flows, teams):
    activity = teams.activity(world.member)
    world.post(activity)
    teams.keys["second"] = (teams.key, [])
    assert world.post(activity, teams.bearer(kid="second")).status_code == 403
    flows.jump("61m")
    assert world.post(activity, teams.bearer(kid="second")).status_code == 200
    del teams.keys["first"]
    flows.jump("23h")
    assert (world.post(activity).status_code, len(teams.of("keys"))) == (200, 2)
    flows.jump("2h")
    assert world.post(activity).status_code == 403


def test_while_the_keys_cannot_be_read_teams_is_asked_to_resend(world, flows, teams):
    teams.instead["keys"].append(Reply(500))
    assert world.post(teams.activity(world.member)).status_code == 503
    flows.jump("11s")
    assert world.post(teams.activity(world.member)).status_code == 200


def test_a_chat_is_learnt_and_linked_by_address(world, flows, teams):
    bob, member = person("bob", email="bob@example.test"), teams.member("Bob B", "BOB@example.test")
    teams.instead["member"].append(Reply(503))
    requests = teams.service.requests
    assert world.post(teams.activity(member, "installationUpdate", action="add")).status_code == 200
    assert teams.service.requests == requests  # it answered without calling anybody
    flows.advance("1m")
    chat = Conversation.objects.get(object_id=member.object_id)
    assert (chat.user, chat.chat_id, chat.name, deadlines()) == (bob, member.chat, "Bob B", [])


@pytest.mark.parametrize(("users", "reason"), [([], "No user has"), (["b1", "b2"], "Several users have")])
def test_a_chat_with_no_one_match_waits_for_an_operator(world, flows, teams, users, reason):
    for name in users:
        person(name, email="bob@example.test")
    world.post(teams.activity(teams.member("bob")))
    flows.settle()
    assert Conversation.objects.get(user=None).stop_reason.startswith(reason)


def test_a_group_chat_is_not_learnt(world, teams):
    activity = teams.activity(teams.member("bob"))
    activity["conversation"]["conversationType"] = "groupChat"
    assert (world.post(activity).status_code, Conversation.objects.count()) == (200, 1)


def test_a_malformed_activity_is_refused_without_quoting_it(world, flows, teams, caplog):
    key = world.open()
    flows.settle()
    allow = teams.click(teams.of("consent")[0])
    info = allow["value"]["uploadInfo"]
    changes = [
        {"uploadInfo": None},
        {"context": {"transfer": "tempauth"}},
        {"uploadInfo": info | {"name": "\0"}},
    ]
    bodies = [allow | {"value": allow["value"] | change} for change in changes]
    for body in (*bodies, allow | {"from": "tempauth"}, "tempauth", "[" * 5000, "null"):
        response = world.post(body)
        assert response.status_code == 422 and b"tempauth" not in response.content
    assert world.post(allow | {"text": "x" * 300_000}).status_code == 413
    assert "tempauth" not in caplog.text and phase(key) == "awaiting_consent"


def test_with_no_bot_the_endpoint_says_so(db):
    assert Client().post("/teams/messages", {}, "application/json").json()["code"] == "teams_not_set_up"


def test_no_address_has_a_default():
    assert not any("." in str(value) for value in TeamsSettings.read().model_dump().values())


BOT = {"teams_app_id": "1" * 32, "teams_app_secret": "s", "teams_tenant_id": "2" * 32}


def test_naming_the_cloud_gives_the_addresses_that_are_not_set():
    read = TeamsSettings.read(**BOT, teams_cloud=" Public", teams_upload_hosts="a.test, b.test")
    assert read.teams_login_url.startswith("https://login.") and read.teams_upload_hosts == [
        "a.test",
        "b.test",
    ]


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (BOT, "also needs BIDE_TEAMS_CLOUD"),
        (BOT | {"teams_login_url": "https://a.test"}, "also needs BIDE_TEAMS_OPENID_URL"),
        ({"teams_app_secret": "s"}, "also needs BIDE_TEAMS_APP_ID, BIDE_TEAMS_TENANT_ID"),
        ({"teams_login_url": "http://a.test"}, "BIDE_TEAMS_LOGIN_URL"),
        ({"teams_chunk": "5MB"}, "multiple of 320KiB"),
        ({"teams_claim": "30s"}, "at least twice"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_start(given, problem):
    with pytest.raises(ImproperlyConfigured, match=problem):
        TeamsSettings.read(**given)


def test_the_manifest_is_for_this_bot_and_supports_files(teams, tmp_path):
    printed = io.StringIO()
    call_command("teams-manifest", tmp_path / "app.zip", stdout=printed)
    package = zipfile.ZipFile(tmp_path / "app.zip")
    manifest = json.loads(package.read("manifest.json"))
    bot = manifest["bots"][0]
    assert (bot["botId"], bot["scopes"], bot["supportsFiles"]) == (teams.app_id, ["personal"], True)
    widths = {kind: int.from_bytes(package.read(name)[16:20]) for kind, name in manifest["icons"].items()}
    assert widths == {"color": 192, "outline": 32} and "/teams/messages" in printed.getvalue()
