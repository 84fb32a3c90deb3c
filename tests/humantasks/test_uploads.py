"""Files on a task's page: who can fetch them, and uploading them in forms."""

import hashlib
import io
import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from PIL import Image
from pydantic import BaseModel, SecretStr

import bide
from humantasks.forms import binary
from recovery.files import downloads
from recovery.models import Run, SavedFile
from tests.humantasks.helpers import YES, link_in
from tests.support.api import person, signed_in

BINARY = bytes(range(256))


class Receipts(BaseModel):
    count: int
    scan: bide.File | None = None
    others: list[bide.File] = []


class Signed(BaseModel):
    signature: bytes
    pin: SecretStr | None = None


def local_signed():
    class Local(BaseModel):
        signature: bytes
        pin: SecretStr | None = None

    return Local


@pytest.fixture
def ann(db):
    return signed_in(person("ann", groups=["finance"]))


def upload(content=b"paid", name="receipt.txt"):
    return SimpleUploadedFile(name, content)


def kept(response):
    """The hidden inputs that carry stored files."""
    return dict(re.findall(r'type="hidden" name="(values[^"]+)" value="(bide-file-\w+)"', response.text))


def mistakes(response):
    return {field.name: field.error for field in response.context["mistakes"]}


def png():
    Image.new("RGB", (4, 4)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def test_an_upload_survives_a_refusal_and_the_add_button_and_can_be_replaced(asking, flows, ann):
    page = f"/inbox/{asking(form=Receipts).task.id}/"
    refused = ann.post(page, YES | {"values.scan": upload(b"old")})
    assert mistakes(refused) == {"values.count": "Fill this in."}
    added = ann.post(page, kept(refused) | {"add": "values.others"}, follow=True)
    assert kept(added) == kept(refused) != {}
    typed = {"values.count": "1", "values.others#": ["", ""], "values.others.1": upload(b"other")}
    ann.post(page, YES | typed | {"values.scan": [kept(added)["values.scan"], upload(b"new")]})
    flows.settle()
    values = asking.answers[0].values
    assert [file.open().read() for file in (values.scan, *values.others)] == [b"new", b"other"]
    assert f'href="{page}files/{values.scan.id}">receipt.txt</a>' in ann.get(page).text


def test_a_draft_keeps_its_file_privately_until_it_is_removed(asking, flows, ann):
    run = asking(form=Receipts)
    page = f"/inbox/{run.task.id}/"
    id = ann.post(f"{page}files/", {"file": upload()}).json()["id"]
    ann.post(f"{page}draft/", {"values.scan": id})
    flows.advance("3d")
    assert kept(ann.get(page)) == {"values.scan": id}
    assert not downloads.files_of(person("root", role="admin"), Run.objects.get(id=run.id))
    assert SavedFile.objects.filter(id=id).exists()
    assert kept(ann.post(page, {"values.scan": id, "remove": "values.scan"}, follow=True)) == {}


def test_nobody_can_attach_a_file_of_somebody_else(asking, flows, ann, mailoutbox):
    run = asking(form=Receipts, to=["group:finance", "a@example.com", "b@example.com"])
    page, links = f"/inbox/{run.task.id}/", [link_in(mail) for mail in mailoutbox if "/answer/" in mail.body]
    bob = signed_in(person("bob", groups=["finance"]))
    people = [(ann, page), (bob, page), (Client(), links[0]), (Client(), links[1])]
    ids = [kept(client.post(url, YES | {"values.scan": upload()}))["values.scan"] for client, url in people]
    for (client, url), own in zip(people, ids, strict=True):
        for id in ids:
            drawn = client.post(url, YES | {"values.scan": id})
            assert ("values.scan" in mistakes(drawn), id in drawn.text) == (id != own, id == own)


def test_a_file_cannot_be_typed_into_a_box_for_json(asking, ann):
    run, file = asking(form={"properties": {"any": {}}}), bide.File.save("salaries.csv", "1")
    typed = str(vars(file)).replace("'", '"')
    assert "only by uploading" in ann.post(f"/inbox/{run.task.id}/", YES | {"values.any": typed}).text


def test_a_file_that_is_too_large_or_empty_is_refused_beside_its_field(asking, ann, settings):
    settings.BIDE_MAX_UPLOAD = "2KiB"
    page = f"/inbox/{asking(form=Receipts).task.id}/"
    assert "At most 2 KiB." in ann.get(page).text
    typed = {"values.count": "1", "values.scan": upload(b""), "values.others#": ["", ""]}
    assert mistakes(ann.post(page, YES | typed | {"values.others.1": upload(b"x" * 2049)})) == {
        "values.scan": "This file is empty. Choose another.",
        "values.others.0": "This file is too large. It can be at most 2 KiB.",
    }
    assert not SavedFile.objects.exists()


@pytest.mark.parametrize("form", [Signed, local_signed()])
def test_bytes_are_uploaded_and_reach_the_flow_whole(asking, flows, ann, form):
    page, content = f"/inbox/{asking(form=form).task.id}/", BINARY * (binary.MAX_BYTES // 256)
    assert "1 MiB" in ann.get(page).text
    assert "at most 700 KiB" in ann.post(page, YES | {"values.signature": upload(content + b"!")}).text
    assert (
        ann.post(page, YES | {"values.signature": upload(content), "values.pin": "hush"}).status_code == 302
    )
    flows.settle()
    assert asking.answers[0].values == form(signature=content, pin="hush")
    drawn = ann.get(page).text
    assert ">receipt.txt</a>" in drawn and "hush" not in drawn


@pytest.mark.parametrize(
    ("node", "value"),
    [
        ({"type": "string", "format": "binary"}, b"\xff\xfe"),
        ({"type": "string", "contentEncoding": "base64"}, "//4="),
        ({"type": "object", "format": "file"}, hashlib.sha256(b"\xff\xfe").hexdigest()),
    ],
)
def test_a_json_schema_can_ask_for_a_file(asking, flows, ann, node, value):
    ann.post(
        f"/inbox/{asking(form={'properties': {'f': node}}).task.id}/", YES | {"values.f": upload(b"\xff\xfe")}
    )
    flows.settle()
    got = asking.answers[0].values["f"]
    assert (got["sha256"] if isinstance(got, dict) else got) == value


@pytest.mark.parametrize(
    ("name", "content", "media_type"),
    [
        ("photo.html", png(), "image/png"),
        ("invoice", b"%PDF-1.4", "application/pdf"),
        ("photo.png", b"<html><script>alert(1)</script>%PDF-1.4", "application/octet-stream"),
        ("logo.svg", b'<svg xmlns="http://www.w3.org/2000/svg"/>', "application/octet-stream"),
    ],
    ids=["image", "pdf", "html", "svg"],
)
def test_content_decides_a_type_and_nothing_runs_as_the_site(asking, ann, name, content, media_type):
    file = bide.File.save(name, content)
    served = ann.get(f"/inbox/{asking(attachments=[file]).task.id}/files/{file.id}")
    assert (served.getvalue(), served["Content-Type"]) == (content, media_type)
    assert served["Content-Disposition"].startswith("inline" if media_type == "image/png" else "attachment")
    assert "sandbox" in served["Content-Security-Policy"]


def test_only_readers_fetch_files_and_an_outsider_no_colleagues_upload(asking, flows, ann, mailoutbox):
    shown, unrelated = bide.File.save("a.pdf", "%PDF-1.4"), bide.File.save("b.pdf", "%PDF-1.4")
    task = asking(to=["user:ann", "a@example.com"], quorum=2, form=Receipts, attachments=[shown]).task
    page, link = f"/inbox/{task.id}/", next(link_in(mail) for mail in mailoutbox if "/answer/" in mail.body)
    for client, url in ((ann, page), (Client(), link)):
        client.post(url, YES | {"values.count": "1", "values.scan": upload()})
    flows.settle()
    ids = [shown.id, *(vote.values.scan.id for vote in asking.answers[0].votes), unrelated.id]

    def statuses(client, url):
        return [client.get(f"{url.rstrip('/')}/files/{id}").status_code for id in ids]

    assert statuses(ann, page) == [200, 200, 200, 404]
    assert statuses(Client(), link) == [200, 404, 200, 404]
    assert statuses(signed_in(person("eve")), page) == [404] * 4
    assert statuses(Client(), page) == [302] * 4
    flows.advance("29d")
    assert "Pay?" in Client().get(link).text
    flows.advance("1d")
    expired = Client().get(link)
    assert (expired.status_code, "Pay?" in expired.text, statuses(Client(), link)) == (410, False, [410] * 4)


def test_only_those_who_may_answer_can_store_a_file(asking, ann):
    task = asking(form=Receipts, by=(eve := person("eve"))).task
    assert signed_in(eve).post(f"/inbox/{task.id}/files/", {"file": upload()}).status_code == 404
    signed_in(eve).post(f"/inbox/{task.id}/", YES | {"values.scan": upload()})
    assert not SavedFile.objects.exists()
