import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from recovery.transfers.models import Conversation, Publication
from recovery.transfers.phases import CONSENT, FILE_INFO, UPLOAD
from tests.recovery.transfers.test_delivery import sending
from tests.recovery.transfers.world import deadlines, open_action, phase, row, stored_files
from tests.support.api import Api, person, signed_in


def upload(client, content=b"figures", **fields):
    form = {"to": "user:ann", "file": SimpleUploadedFile("q3.pdf", content), **fields}
    return client.client.post("/api/v1/transfers", form)


def test_a_posted_file_is_delivered_once_for_its_key(world, flows, teams):
    sam = Api(world.sam)
    first, again = upload(sam, key="q3"), upload(sam, key="q3")
    assert (first.status_code, again.status_code, first.json()["id"]) == (201, 200, again.json()["id"])
    assert upload(sam, b"other figures", key="q3").status_code == 409
    flows.settle()
    world.click()
    flows.settle()
    (shown,) = sam.get("/transfers", state="published").json()["items"]
    assert (shown["name"], shown["to"], shown["sender"], shown["uploaded"]) == (
        "q3.pdf",
        "user:ann",
        "sam",
        7,
    )
    assert (teams.counts(), stored_files()) == ((1, 1, 1), [])


@pytest.mark.parametrize(
    ("fields", "status", "problem"),
    [
        ({"content": b""}, 422, "the file is empty"),
        ({"content": b"x" * 1025}, 413, "over the limit"),
        ({"to": "user:nobody"}, 422, "not a member"),
        ({"to": "user:sam"}, 422, "has not added the bot"),
        ({"name": "a\0b"}, 422, "name"),
        ({"key": "k" * 300}, 422, "key"),
        ({"file": "not a file"}, 422, "file"),
    ],
)
def test_a_bad_upload_is_refused_by_name(world, configure, fields, status, problem):
    configure(BIDE_TEAMS_MAX_FILE=1024)
    response = upload(Api(world.sam), **fields)
    assert response.status_code == status and problem in response.json()["detail"]
    assert (Publication.objects.count(), stored_files()) == (0, [])


def test_roles_and_workspaces_hold(world, api):
    key = world.unknown(FILE_INFO)
    decision = {"resolution": "cancel", "version": row(key).version}
    viewer, member = api("vic", role="viewer"), api("max")
    stranger = api("eve", role="admin", workspace="other")
    assert (upload(viewer).status_code, upload(stranger).status_code) == (403, 422)
    assert viewer.get(f"/transfers/{key}").json()["state"] == "delivery_unknown"
    assert stranger.get("/transfers").json()["items"] == []
    assert stranger.get(f"/transfers/{key}").status_code == 404
    for client, status in ((member, 403), (stranger, 404)):
        assert client.get(f"/transfers/{key}/evidence").status_code == status
        assert client.post(f"/transfers/{key}/review", decision).status_code == status
        assert client.post(f"/transfers/{key}/cancel").status_code == status
    assert (
        api("olga", role="admin").get(f"/transfers/{key}/evidence").json()["items"][0]["kind"] == "callback"
    )


def test_its_sender_cancels_a_transfer_unless_it_is_in_doubt(world):
    sam, unknown, waiting = Api(world.sam), world.unknown(CONSENT), world.open("other")
    assert sam.post(f"/transfers/{unknown}/cancel").status_code == 409
    for _ in range(2):
        assert sam.post(f"/transfers/{waiting}/cancel").json()["reason"] == "Cancelled by sam."


@pytest.mark.parametrize(
    ("resolution", "outcome", "cards"),
    [("delivered", "delivered", 0), ("retry", "delivered", 1), ("cancel", "cancelled", 0)],
)
def test_the_waiting_run_gets_the_result_of_a_review(world, flows, teams, api, resolution, outcome, cards):
    run, admin = flows.start(sending(b"figures")), api("olga", role="admin")
    key = Publication.objects.get().id
    world.click()
    world.claim(key)(), world.claim(key)
    flows.advance("1d")
    assert run.status == "waiting"
    decision = {"resolution": resolution, "version": admin.get(f"/transfers/{key}").json()["version"]}
    stale = admin.post(f"/transfers/{key}/review", decision | {"version": decision["version"] - 1})
    assert (stale.status_code, phase(key)) == (409, "file_info_unknown")
    assert admin.post(f"/transfers/{key}/review", decision).status_code == 200
    assert admin.post(f"/transfers/{key}/review", decision).status_code == 409
    flows.settle()
    assert (run.result.outcome, teams.counts(), deadlines(), stored_files()) == (
        outcome,
        (1, 1, cards),
        [],
        [],
    )
    assert run.row.actions.get().resolved_by == "olga"


@pytest.mark.parametrize("stage", [CONSENT, UPLOAD], ids=["consent", "upload"])
def test_the_other_unknowns_can_only_be_cancelled(world, api, stage):
    key, admin = world.unknown(stage), api("olga", role="admin")
    for resolution in ("delivered", "retry"):
        decision = {"resolution": resolution, "version": row(key).version}
        assert admin.post(f"/transfers/{key}/review", decision).status_code == 422
    action = open_action(key)
    admin.post(f"/recovery-actions/{action.id}/resolve", {"resolution": "cancel", "version": action.version})
    assert phase(key) == "cancelled"


def test_the_admin_sends_shows_and_reviews(world):
    admin, base = signed_in(person("olga", role="admin")), "/admin/recovery/publication"
    form = {"workspace": "default", "to": "user:ann", "description": "<b>bold</b>", "key": "form-1"}
    for _ in range(2):
        sent = admin.post(f"{base}/add/", form | {"file": SimpleUploadedFile("q3.pdf", b"figures")})
    key = world.unknown(FILE_INFO, key=Publication.objects.get().id)
    page = admin.get(sent.url).content.decode()
    assert "&lt;b&gt;bold" in page and "It is not known whether the file card arrived" in page
    assert "tempauth" not in page and b"q3.pdf" in admin.get(f"{base}/").content
    decision = {"resolution": "delivered", "version": row(key).version}
    assert b"Read it again" in admin.post(f"{base}/{key}/do/review/", decision | {"version": 1}).content
    assert admin.post(f"{base}/{key}/do/review/", decision).status_code == 302
    assert phase(key) == "delivered"
    stranger = signed_in(person("eve", role="admin", workspace="other"))
    assert stranger.get(sent.url).status_code == 404
    stranger.post(f"{base}/add/", form | {"key": "2", "file": SimpleUploadedFile("q4.pdf", b"x")})
    assert Publication.objects.count() == 1


def test_only_a_superuser_links_a_chat(world):
    url = f"/admin/recovery/conversation/{Conversation.objects.get().id}/change/"
    assert signed_in(person("olga", role="admin")).post(url, {"user": world.sam.pk}).status_code == 403
    root = signed_in(person("root", superuser=True))
    assert root.get(url).status_code == root.get("/admin/recovery/conversation/").status_code == 200
    root.post(url, {"user": world.sam.pk})
    assert Conversation.objects.get().user == world.sam


def test_a_chat_shows_the_files_on_their_way_before_it_is_changed(world):
    upload(Api(world.sam))
    root, chat = signed_in(person("root", superuser=True)), Conversation.objects.get()
    url = f"/admin/recovery/conversation/{chat.id}"
    assert "q3.pdf would not reach ann" in root.get(f"{url}/delete/").text
    assert "q3.pdf would not reach ann" in root.post(f"{url}/change/", {"user": world.sam.pk}).text
    assert Conversation.objects.get().user == chat.user
