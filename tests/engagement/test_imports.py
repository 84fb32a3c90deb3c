import io

import pytest
from django.core.management import call_command

from engagement.models import Reason, Suppression
from engagement.suppressions.imports import read
from recovery.errors import Invalid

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
        (f"name,contact\nAnn,{ANN}\n".encode(), "no column"),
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
