"""International domains on the wire and in the list of suppressions."""

import pytest

import bide
from config.mail import mail_settings
from engagement.addresses import hash_address, mask_address
from engagement.models import Message, Reason, Suppression
from engagement.outbox.enqueue import queue
from engagement.rules.evaluation import entries
from engagement.suppressions.imports import import_suppressions, read
from engagement.suppressions.store import suppress
from tests.support.api import person

SHARP, PUNY, PLAIN = "ann@straße.example", "ann@xn--strae-oqa.example", "ann@strasse.example"


@pytest.fixture
def reached(flows, smtp):
    """Mails both look-alikes, and gives those that the server was asked for."""

    def mail(**options):
        smtp.asked.clear()
        for address in (SHARP, PLAIN):
            queue("email", address, "Hi", **options)
        flows.settle()
        return set(smtp.asked)

    return mail


def stored_by_the_first_release(reason):
    Suppression.objects.create(address_hash=hash_address(PLAIN), mask=mask_address(PLAIN), reason=reason)


@pytest.mark.parametrize(
    "name", ["Müller, Söhne", '"Müller, Söhne"', "=?utf-8?q?M=C3=BCller=2C_S=C3=B6hne?="]
)
def test_sender_and_recipient_go_out_as_registered(flows, smtp, settings, name):
    settings.DEFAULT_FROM_EMAIL = f"{name} <bide@straße.example>"
    person("ann", email="Ann@Straße.example")
    bide.notify(["user:ann", f"Doe, Ann <{SHARP}>", PUNY], "Hi")
    flows.settle()
    [mail] = smtp.messages
    assert (smtp.asked, mail["To"]) == ([PUNY], PUNY)
    assert mail["From"] == '"Müller, Söhne" <bide@xn--strae-oqa.example>'
    assert mail["Message-ID"].endswith("@xn--strae-oqa.example>")


def test_the_mail_servers_own_name():
    assert mail_settings("smtps://straße.example", "localhost")["EMAIL_HOST"] == "xn--strae-oqa.example"


@pytest.mark.parametrize(("suppressed", "left"), [(SHARP, PLAIN), (PUNY.upper(), PLAIN), (PLAIN, PUNY)])
def test_a_new_suppression_silences_only_its_own_domain(reached, suppressed, left):
    import_suppressions("default", suppressed.encode(), Reason.MANUAL, "import")
    assert reached() == {left}


def test_a_suppression_from_the_first_release_still_matches_and_can_be_found(reached, api, client):
    stored_by_the_first_release(Reason.COMPLAINT)
    assert reached() == set()
    admin = api("root", role="admin")
    [row] = admin.get(f"/engagement/suppressions?address={SHARP}").json()["items"]
    suppress("default", "bo@straße.example", Reason.MANUAL)
    client.force_login(admin.user)
    for words, mask in ((SHARP, "a***@strasse.example"), ("Straße.example", "b***@xn--strae-oqa.example")):
        found = client.get("/admin/engagement/suppression/", {"q": words}).context["cl"].result_list
        assert [one.mask for one in found] == [mask]
    admin.delete(f"/engagement/suppressions/{row['address_hash']}")
    assert reached() == {PUNY, PLAIN}


def test_a_bounce_that_widens_an_old_unsubscribe_does_so_for_its_own_domain_only(reached):
    stored_by_the_first_release(Reason.UNSUBSCRIBE)
    suppress("default", PLAIN, Reason.HARD_BOUNCE)
    assert (reached(), reached(unsubscribable=True)) == ({PUNY}, set())


def test_a_refusal_by_the_server_suppresses_the_domain_that_was_mailed(reached, smtp):
    smtp.rcpt_replies[PUNY] = "550 5.1.1 No such user"
    assert (reached(), reached()) == ({PUNY, PLAIN}, {PLAIN})


@pytest.mark.parametrize(
    "text",
    [
        f'Doe, Ann <{SHARP}>\n"Li, Bo" <bo@example.com>\n',
        f'"Doe, Ann" <{SHARP}>\nbo@example.com\n',
        f'Email\nDoe, Ann <{SHARP}>\n"""Li, Bo"" <bo@example.com>"\n',
        f'Email,Note\n"""cy@example.com"" <{SHARP}>",x\n\'bo@example.com,y\n',
    ],
)
def test_an_imported_list_may_have_names(text):
    report = read(text.encode(), Reason.MANUAL)
    assert (list(report.found), report.unused) == ([PUNY, "bo@example.com"], [])


def test_a_second_address_on_a_line_is_not_dropped_in_silence():
    report = read(f"{PLAIN}\nbo@example.com, cy@example.com\n".encode(), Reason.MANUAL)
    assert [one.line for one in report.unused] == [2]


def test_a_rules_recipients_may_have_commas_in_their_names():
    assert entries(f"user:bo, Doe, Ann <{SHARP}>; cy@example.com (Cy, Sales)") == [
        "user:bo",
        f"Doe, Ann <{SHARP}>",
        "cy@example.com (Cy, Sales)",
    ]


@pytest.mark.parametrize("address", [SHARP, '"ann"@strasse.example'])
def test_a_suppression_holds_for_a_message_that_waited_behind_another(flows, smtp, address):
    for to in ("bo@example.com", address, "cy@example.com"):
        queue("email", to, "Hi")
    stored_by_the_first_release(Reason.COMPLAINT)
    flows.settle()
    assert smtp.asked == ["bo@example.com", "cy@example.com"]
    assert Message.objects.get(state="suppressed").attempts == 0
