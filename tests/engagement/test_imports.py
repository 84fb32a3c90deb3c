import io

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command

from engagement.models import Reason, Suppression
from engagement.suppressions.imports import read
from recovery.errors import Invalid
from recovery.models import Workspace
from tests.support.api import person
from tests.support.forms import Page

ANN, BO = "ann@example.com", "bo@example.com"
BOUNCES = f'status,reason,email,created\n5.1.1,"550 No such\nuser, ""ann""",{ANN},1\n5.0.0,Gone,{BO},2\n'


@pytest.mark.parametrize(
    ("text", "reasons"),
    [
        (BOUNCES, ["hard_bounce", "hard_bounce"]),
        (f"email,created,ip\n{ANN},1,192.0.2.1\n{BO},2,\n", ["complaint", "complaint"]),
        (f"address,code,error,created_at\n{ANN},550,Unknown,\n{BO},550,,\n", ["hard_bounce", "hard_bounce"]),
        (f"address,tags,created_at\n{ANN},*,\n{BO},*,\n", ["unsubscribe", "unsubscribe"]),
        (
            f"EmailAddress,SuppressionReason,Origin\n{ANN},SpamComplaint,\n{BO},ManualSuppression,\n",
            ["complaint", "manual"],
        ),
        (f"EmailAddress,Reason\n{ANN},BOUNCE\n{BO},COMPLAINT\n", ["hard_bounce", "complaint"]),
        (
            f"Address,Email Address,OPTIN_TIME,CLEAN_TIME,TAGS\n1 High St,{ANN},,1,\n,{BO},,2,\n",
            ["hard_bounce", "hard_bounce"],
        ),
        (f"Email Address,UNSUB_TIME,UNSUB_REASON\n{ANN},1,SPAM\n{BO},2,\n", ["unsubscribe", "unsubscribe"]),
        (f"{ANN}\n\nBo <BO@example.com>\n{ANN}\n", ["manual", "manual"]),
    ],
)
def test_each_providers_export(text, reasons):
    report = read(text.encode(), Reason.MANUAL)
    assert (report.found, report.unused) == (dict(zip([ANN, BO], reasons, strict=True)), [])


@pytest.mark.parametrize(
    "data",
    [
        BOUNCES.encode("utf-8-sig"),
        BOUNCES.replace(",", "\t").encode("utf-16"),
        BOUNCES.replace("Gone", "Désolé").encode("cp1252"),
        BOUNCES.replace("\n", "\r").encode(),
        BOUNCES.upper().replace(",", " , ").encode(),
        ("sep=;\r\nEmail\r\n;;;\r\n" + BOUNCES.replace(",", ";") + ";;;\n\n").encode(),
        (BOUNCES * 2).encode(),
    ],
    ids=["bom", "utf-16 tabs", "windows", "old mac", "capitals and spaces", "title and semicolons", "joined"],
)
def test_a_file_as_people_save_it(data):
    report = read(data, Reason.MANUAL)
    assert (report.found, report.unused) == ({ANN: "hard_bounce", BO: "hard_bounce"}, [])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no column"),
        (b"PK\x03\x04\x00\xff@\x00", "no column"),
        (b"name,contact\nAnn,555\n", "no column"),
        (f'email,reason\n{ANN},"open\n{BO},x\n'.encode(), "line 2"),
        (f"Email Address,OPTIN_TIME,TAGS\n{ANN},1,\n".encode(), "subscribers"),
        (b"x" * (21 * 2**20), "20 MiB"),
    ],
    ids=["empty", "workbook", "unnamed", "open quote", "subscribers", "huge"],
)
def test_a_file_that_cannot_be_read_says_why(data, cause):
    with pytest.raises(Invalid, match=cause):
        read(data, Reason.MANUAL)


def test_the_command_reports_the_rows_that_it_could_not_use(db, tmp_path):
    file = tmp_path / "bounces.csv"
    file.write_text(
        BOUNCES + "4.2.0,Later,cy@example.com,3\n5.7.1,Spam?,di@example.com,4\n5.1.1,,oops,5\n5\n"
    )
    for summary in ("Added: 2. Already suppressed: 0.", "Added: 0. Already suppressed: 2."):
        printed = call_command("import_suppressions", file, stdout=io.StringIO()).splitlines()
        assert [line[:6] for line in printed[:-1]] == ["Line 5", "Line 6", "Line 7", "Line 8"]
        assert printed[-1].startswith(summary)
    assert Suppression.objects.count() == 2


@pytest.mark.parametrize(
    "text",
    [
        f"Email,Tags\n{ANN},vip\n{BO},\n",
        f"Address,Tags\n{ANN},vip\n{BO},*\n",
        f"Name,Email,IP\nAnn,{ANN},192.0.2.1\nBo,{BO},\n",
        f"Email,Reason\n{ANN},unsubscribed\n{BO},blocked\n",
        f"Email Address,Reason\n{ANN},450 calls a day\n{BO},spam\n",
        f"Email,Reason,Created\n{ANN},Asked by phone,1\n{BO},Legal,2\n",
        f"Email,Status,Reason,Created\n{ANN},Blocked,Asked,1\n{BO},Blocked,Legal,2\n",
        f"Email,Error,Code\n{ANN},typo,412\n{BO},,413\n",
        f"Customer Email,Since\n{ANN},1\n{BO},2\n",
        f"Name;E-Mail-Adresse\nMüller, Ann;{ANN}\nBo;{BO}\n",
        f"Name,Address,Work Email\nAnn,1 High St,{ANN}\nBo,2 Low St,{BO}\n",
        f"名前,連絡先\nAnn,{ANN}\nBo,{BO}\n",
        f"Ann,{ANN},1\nBo,{BO},2\n",
        f"{ANN}\tAnn\n{BO}\tBo\n",
        f"Do not mail,,\nSpring 2026,,\n,,\nName,Kontakt,Seit\nAnn,{ANN},1\nBo,{BO},2\n",
        f"{ANN}; {BO}",
        f"Name,Contact,Notes\nAnn,{ANN},\nBo,{BO},see @ops\n",
    ],
)
def test_a_sheet_of_ones_own_is_read_by_its_contents_and_gets_the_chosen_reason(text):
    report = read(text.encode(), Reason.COMPLAINT)
    assert (report.found, report.unused) == ({ANN: "complaint", BO: "complaint"}, [])


@pytest.mark.parametrize("header", ["Email Address,Reason", "Email,Status"])
def test_blocked_on_a_sheet_of_ones_own_means_do_not_mail(header):
    text = f"{header}\n{BO},bounce\ncy@example.com,complaint\n{ANN},blocked\n"
    assert read(text.encode(), Reason.MANUAL).found[ANN] == "manual"


def test_a_status_column_keeps_subscribers_off_the_list():
    report = read(f"Email,Status\n{ANN},unsubscribed\n{BO},subscribed\n".encode(), Reason.MANUAL)
    assert (report.found, [one.cell for one in report.unused]) == ({ANN: "unsubscribe"}, [BO])


@pytest.mark.parametrize("header", ["Email,Added by", "Recipient,Sender", "To,From"])
def test_a_second_column_of_addresses_is_named_and_not_used(header):
    report = read(f"{header}\n{ANN},{BO}\n".encode(), Reason.MANUAL)
    assert list(report.found) == [ANN] and BO in report.warnings[0]


@pytest.mark.parametrize(
    ("text", "unused"),
    [
        (f"ann.example.com\n{BO}\n", [(1, "ann.example.com")]),
        (f"Name,Kontakt\nAnn,none\nBo,{BO}\nCy,\n", [(2, "none"), (4, "Cy")]),
        (f"Do not mail\nBo,{BO}\n", [(1, "Do not mail")]),
        (f"Bo,{BO}\nAnn,no email\n", [(2, "no email")]),
        (f"Exported by,{ANN}\nName,Email\nBo,{BO}\n", [(1, ANN)]),
    ],
)
def test_a_row_that_is_not_used_shows_its_cell(text, unused):
    report = read(text.encode(), Reason.MANUAL)
    assert (list(report.found), [one[:2] for one in report.unused]) == ([BO], unused)


TWO = f"Work Email,Home Email,Reason\n{ANN},{BO},spam\ncy@example.com,,other\n"


def stored():
    return dict(Suppression.objects.values_list("mask", "reason"))


def test_the_command_asks_which_of_two_columns_and_can_count_first(db, tmp_path):
    file, out = tmp_path / "two.csv", {"stdout": io.StringIO(), "stderr": io.StringIO()}
    file.write_text(TWO)
    with pytest.raises(CommandError, match=r"--column: column 1 \(Work Email\) and column 2"):
        call_command("import_suppressions", file, **out)
    options = ["--column", "work email", "--column", "2", "--reason-column", "Reason"]
    assert "Found: 3" in call_command("import_suppressions", file, *options, "--dry-run", **out)
    assert stored() == {}
    call_command("import_suppressions", file, *options, **out)
    assert list(map(stored().get, ["a***@example.com", "c***@example.com"])) == ["complaint", "manual"]


def upload(client, text, page=None, **changes):
    page = page or Page(client, "/admin/engagement/suppression/import/")
    return page.then(file=SimpleUploadedFile("list.csv", text.encode()), **changes)


PRESS = {"import": "1"}


def test_the_admin_imports_only_after_a_preview_and_as_the_operator_changed_it(olga):
    assert "Choose a file" in Page(olga, "/admin/engagement/suppression/import/").submit(**PRESS).text
    export = upload(olga, f"address,tags,created_at\n{ANN},*,\n<b>,*,\n", **PRESS)
    assert all(words in export.response.text for words in ("Mailgun", "Only mail from rules", "&lt;b&gt;"))
    other = upload(olga, TWO, export, **PRESS)
    assert "Tick each column" in other.response.text and stored() == {}
    assert "Added: 1." in other.then(columns=["1"], reasons_from="2").submit(**PRESS).text
    assert "Added: 1." in export.then(reasons_from="none").submit(**PRESS).text
    assert stored() == {"a***@example.com": "manual", "b***@example.com": "complaint"}


def test_any_changed_setting_gives_a_fresh_preview(client, db):
    Workspace.objects.create(name="other")
    client.force_login(person("root", superuser=True))
    page = upload(client, f"Email,Added by,Status\n{ANN},{BO},spam\n")
    [value] = [name for name in page.fields if name.startswith("value_")]
    changes = {
        "workspace": "other",
        "reason": "complaint",
        "columns": "1",
        "reasons_from": "none",
        value: "manual",
    }
    for name, changed in changes.items():
        again = page.then(**{name: changed}, **PRESS)
        assert "settings have changed" in again.response.text and stored() == {}, name
    again.submit(**PRESS)
    assert stored() == {"a***@example.com": "manual"}


def sheet(heading, values):
    return f"Email,{heading}\n" + "".join(f"p{at}@example.com,{one}\n" for at, one in enumerate(values))


@pytest.mark.parametrize(
    ("heading", "values", "outcomes"),
    [
        (
            "Status",
            "unsubscribed|Opted out|subscribed|active|resubscribed|not unsubscribed",
            "unsubscribe unsubscribe leave_out leave_out leave_out leave_out",
        ),
        ("Unsubscribed", "yes|no|FALSE|1|", "unsubscribe leave_out leave_out unsubscribe ?"),
        ("Opt-in", "yes|no", "leave_out chosen"),
        ("Unsubscribed at", "2026-01-02|", "chosen ?"),
        ("Not subscribed", "yes|no", "? ?"),
        ("Stand", "subscribed|unsubscribed|pending", "leave_out unsubscribe ?"),
        ("Status,Do not mail", "active,yes|active,no|spam,yes", "? leave_out complaint"),
    ],
)
def test_what_a_status_means(heading, values, outcomes):
    report = read(sheet(heading, values.split("|")).encode(), Reason.MANUAL)
    assert [one.outcome or "?" for one in report.statuses] == outcomes.split()
    assert len(report.found) == sum(one not in ("?", "leave_out") for one in outcomes.split())


def test_a_status_that_narrows_is_unknown_or_is_ignored_is_warned_of():
    data = sheet("Status", ["unsubscribed", *(f"odd {n}" for n in range(99))]).encode()
    report = read(data, Reason.MANUAL)
    assert "only mail from rules" in report.warnings[0] and "does not know" in report.warnings[1]
    assert (len(report.statuses), report.statuses[-1].rows, len(report.found)) == (51, 50, 100)
    assert "column 2 (Status)" in read(data, Reason.MANUAL, reason_column="none").warnings[0]


MIXED = f"Email,Status\n{ANN},Pending\n{BO},active\ncy@example.com,spam\n"


def test_the_command_refuses_an_ambiguous_sheet_until_it_is_told(db, tmp_path):
    file, out = tmp_path / "mixed.csv", {"stdout": io.StringIO(), "stderr": io.StringIO()}
    file.write_text(MIXED)
    for options, cause in (
        ([], "pending"),
        (["--value=pendign=manual"], "no row"),
        (["--value=x"], "OUTCOME"),
    ):
        with pytest.raises(CommandError, match=cause):
            call_command("import_suppressions", file, *options, **out)
    assert stored() == {}
    call_command("import_suppressions", file, "--value=Pending=chosen", "--value=spam=leave_out", **out)
    assert stored() == {"a***@example.com": "manual"}


def test_the_admin_asks_about_an_ambiguous_value(olga):
    page = upload(olga, MIXED).then(**PRESS)
    assert "It is unclear" in page.response.text and stored() == {}
    [pending] = [name for name, value in page.fields.items() if name.startswith("value_") and value == [""]]
    page.then(**{pending: "hard_bounce"}).submit(**PRESS)
    assert stored() == {"a***@example.com": "hard_bounce", "c***@example.com": "complaint"}
