import argparse
import csv
import hashlib
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import httpx2
import pytest
from django.utils import timezone, translation
from pydantic import BaseModel, SecretStr

import bide
from config.auth.grants import Grants
from humantasks.access.absences import set_absence, today
from humantasks.exports import command, formats, page
from humantasks.exports.decisions import decisions
from humantasks.exports.periods import parse_period
from humantasks.models import Task, Vote
from humantasks.tasks.completion import complete
from humantasks.tasks.standalone import TaskIn, create_task
from recovery.auth.access import caller_in
from recovery.auth.feature_gates import Gate
from recovery.errors import Invalid
from recovery.models import Call
from tests.humantasks.helpers import YES
from tests.support.api import Api, person, signed_in

ALWAYS = {"since": "2000", "until": "2999"}


class Booking(BaseModel):
    amount: Decimal
    pin: SecretStr
    receipt: bide.File


@pytest.fixture
def auditor(db):
    return Api.of("audrey", role="auditor")


def download(client, **query):
    return client.get("/human-tasks/export", **ALWAYS | query).getvalue()


def records(client, **query):
    whole = json.loads(download(client, format="json", **query))
    assert whole["count"] == len(whole["items"])
    return whole["items"]


def rows(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def test_a_record_has_what_was_asked_and_what_was_answered(asking, auditor, settings, tmp_path):
    settings.BIDE_FILES = str(tmp_path)
    invoice, receipt = bide.File.save("invoice.pdf", b"invoice"), bide.File.save("r.png", b"receipt")
    boss, deputy = person("boss"), person("deputy")
    set_absence(boss, boss, deputy, today(), today())
    outcomes = {"approved": None, "book_it": Booking}
    run = asking(
        "Müller", "user:boss", person("rita"), details="Größe", attachments=[invoice], outcomes=outcomes
    )
    values = {"amount": "12345678901234567.10", "pin": "hunter2", "receipt": vars(receipt)}
    complete(run.task, deputy, "book_it", values, "Geprüft,\n„gut“")
    (record,) = records(auditor)
    assert (
        record.items()
        >= {
            "title": "Müller",
            "details": "Größe",
            "process": "asking-0",
            "asked_by": "rita",
            "decided_by": "deputy",
            "on_behalf_of": "boss",
            "outcome": "book_it",
            "comment": "Geprüft,\n„gut“",
            "attachments": [
                {"name": "invoice.pdf", "size": 7, "sha256": hashlib.sha256(b"invoice").hexdigest()}
            ],
            "files": [{"name": "r.png", "size": 7, "sha256": hashlib.sha256(b"receipt").hexdigest()}],
        }.items()
    )
    assert record["values"]["amount"] == "12345678901234567.10"
    assert list(record["outcomes"]["book_it"]["properties"]) == ["amount", "pin", "receipt"]
    content = download(auditor)
    assert content.startswith(b"\xef\xbb\xbf") and b"hunter2" not in content
    (row,) = rows(content)
    assert (row["comment"], json.loads(row["values"])) == (record["comment"], record["values"])

    parser, printed = argparse.ArgumentParser(), io.StringIO()
    command.add_arguments(parser)
    command.run(printed, **vars(parser.parse_args(["--since", "yesterday"])))
    assert printed.getvalue().encode() == content
    from_page = signed_in(auditor.user).get("/inbox/export/", ALWAYS | {"format": "csv"})
    assert from_page.getvalue() == content


def test_every_vote_and_every_ending_is_in_it_once(asking, flows, auditor):
    ann = person("ann", groups=["finance"])
    asking("untouched")
    for title, options in [("open", {}), ("expires", {"timeout": "1h"})]:
        complete(asking(title, quorum=2, **options).task, ann, "approved")
    asking("default", timeout="2h", default="rejected")
    flows.advance("3h")
    flows.cancel(asking("cancelled"))
    Gate.HUMAN_TASK_PROJECTION.switch(False)
    wait = Call.objects.get(run=asking("bare", by=ann).id)
    asking("bare expires", timeout="1h")
    assert Api(ann).post(f"/waits/{wait.id}/resolve", YES).status_code == 200
    flows.advance("2h")
    found = records(auditor)
    assert [(one["title"], one["type"], one["outcome"], one["task_status"]) for one in found] == [
        ("open", "answer", "approved", "open"),
        ("expires", "answer", "approved", "expired"),
        ("expires", "timeout", "expired", "expired"),
        ("default", "timeout", "rejected", "expired"),
        ("cancelled", "cancellation", "cancelled", "cancelled"),
        ("bare", "answer", "approved", "completed"),
        ("bare expires", "timeout", "expired", "expired"),
    ]
    assert found[-2]["asked_by"] == "ann"
    Task.objects.exclude(closed_at=None).update(closed_at=timezone.now())  # batches must not split a tie
    period = parse_period(**ALWAYS)
    assert list(decisions("default", period, batch=1)) == list(decisions("default", period))


def test_a_proposal_shows_its_call(flows, auditor):
    call = {"tool": "pay", "arguments": {"cents": 5, "iban": "XX99"}, "secret": ["iban"], "risk": "high"}
    proposal = Api.of("bot").post("/proposals", call | {"approvers": "user:ann"}).json()
    complete(Task.objects.get(), person("ann"), "approved", extra={"plan_hash": proposal["plan_hash"]})
    assert records(auditor)[0]["extra"]["proposal"]["arguments"]["cents"] == 5
    assert b"XX99" not in download(auditor)


def test_the_period_includes_both_days_in_its_zone(asking, auditor):
    complete(asking().task, person("ann", groups=["finance"]), "approved")
    Vote.objects.update(at=datetime(2026, 3, 31, 22, 0, tzinfo=UTC))
    march, april = {"since": "2026-Q1", "until": "31.3.2026"}, {"since": "2026-04-01"}
    assert [len(records(auditor, **days, time_zone="UTC")) for days in (march, april)] == [1, 0]
    assert records(auditor, **march, time_zone="Europe/Berlin") == []
    assert (
        records(auditor, **april, time_zone="europe/berlin")[0]["decided_at"] == "2026-04-01T00:00:00+02:00"
    )


@pytest.mark.parametrize(
    "text",
    ["2026-03-31", " 2026/3/31", "31.03.2026", "3/31/2026", "31/3/2026", "31 Mar 2026", "March 31st, 2026"],
)
def test_dates_as_people_type_them(text):
    period = parse_period(text, text)
    assert period.first_day == period.last_day == date(2026, 3, 31)


def test_months_and_quarters():
    with translation.override("de"):
        period = parse_period("1. März 2026", "Q4 2026")
    assert (period.first_day, period.last_day) == (date(2026, 3, 1), date(2026, 12, 31))
    assert parse_period("2028", "2028-02").last_day == date(2028, 2, 29)


@pytest.mark.parametrize("text", ["", "3/4/2026", "2026-02-30", "1.3.26", "9999", "0001-01-01", "soon", "\0"])
def test_a_date_that_is_unclear_is_refused(text):
    with pytest.raises(Invalid, match="since"):
        parse_period(text)


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "  =1", "a;=1", "a\n=1", "a;-1+1"]
)
def test_no_cell_runs_as_a_formula(asking, auditor, text):
    form = {"type": "object", "properties": {"note": {"type": "string"}}}
    run = asking(text, details=text, form=form)
    complete(run.task, person("@ann", groups=["finance"]), "approved", {"note": text}, text)
    content = download(auditor).decode()
    for delimiter in ",;":
        cells = [cell for row in csv.reader(io.StringIO(content), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.strip().startswith(tuple("=+-@"))]
    (record,) = records(auditor)
    assert record["comment"] == text and json.loads(rows(content.encode())[0]["values"]) == record["values"]


def test_only_the_workspaces_auditors_and_admins_export(asking, auditor):
    complete(asking().task, person("ann", groups=["finance"]), "approved")
    assert len(records(Api.of("admin", role="admin"))) == 1
    foreign = Api.of("foreign", role="auditor", workspace="eu")
    assert records(foreign) == []
    assert signed_in(foreign.user).get("/inbox/export/", {"workspace": "default"}).status_code == 403
    for client in (Api.of("member"), Api.of("viewer", role="viewer")):
        assert client.get("/human-tasks/export", **ALWAYS).status_code == 403
        assert signed_in(client.user).get("/inbox/export/", {"format": "csv"}).status_code == 403


@pytest.mark.parametrize("format", ["csv", "json"])
def test_an_export_that_fails_does_not_look_complete(asking, format):
    for _ in range(2):
        complete(asking().task, person("ann", groups=["finance"]), "approved")
    Vote.objects.filter(id=Vote.objects.last().id).update(answer="damaged")
    printed = io.StringIO()
    with pytest.raises(ValueError, match="Expecting value"):
        command.run(printed, since="2000", format=format)
    assert "Pay?" in printed.getvalue() and printed.getvalue().strip().endswith(formats.INCOMPLETE)


def test_the_page_lists_the_quarter_and_keeps_a_date_that_it_refuses(asking, auditor, monkeypatch):
    monkeypatch.setattr(page, "PAGE_SIZE", 1)
    ann, browser = person("ann", groups=["finance"]), signed_in(auditor.user)
    first, second = (complete(asking().task, ann, outcome) for outcome in ("approved", "rejected"))
    one, two = (browser.get("/inbox/export/", {"page": number}).text for number in (1, 2))
    assert f"/inbox/{first.id}/" in one and str(second.id) not in one and "page=2" in one
    assert f"/inbox/{second.id}/" in two and "Rejected" in two and "both days included" in two
    assert browser.get(f"/inbox/{first.id}/").status_code == 200
    refused = browser.get("/inbox/export/", {"since": "3/4/2026", "format": "csv"})
    assert 'value="3/4/2026"' in refused.text and "either way round" in refused.text


def test_it_streams_from_a_real_web_process(cluster):
    ann, auditor = person("ann"), person("audrey", role="auditor")
    for _ in range(3):
        task, _ = create_task(
            caller_in("default", ann), TaskIn(title="Pay?", to="user:ann", details="x" * 40_000)
        )
        complete(task, ann, "approved")
    url, headers = (
        f"{cluster.web().url}/api/v1/human-tasks/export",
        {"Authorization": f"Bearer {auditor.key}"},
    )
    whole = httpx2.get(url, params=ALWAYS, headers=headers, timeout=60)
    assert len(rows(whole.content)) == 3
    Vote.objects.filter(wait=task.wait).update(answer="damaged")
    with httpx2.stream("GET", url, params=ALWAYS, headers=headers, timeout=60) as broken:
        pieces = broken.iter_bytes()
        assert b"task_id" in next(pieces)  # so it had begun to send before it read the last
        with pytest.raises(httpx2.RemoteProtocolError):
            list(pieces)


@pytest.mark.parametrize("grants", [["member", "auditor"], ["Auditor", "member", "viewer"]])
def test_single_sign_on_keeps_an_auditor_from_being_a_member(grants):
    assert Grants.of(grants).roles == {"default": "auditor"}
    assert Grants.of(["admin", *grants]).roles == {"default": "admin"}
