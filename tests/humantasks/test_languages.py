"""Each reader's language, and the catalogues."""

import gettext as catalogues
import re
from datetime import UTC, datetime

import pytest
from django.core import mail
from django.test import Client

from humantasks.models import TaskEvent
from tests.humantasks.helpers import YES, link_in, route
from tests.support.api import Api, person, signed_in
from tests.support.catalogues import LOCALE, ROOT, extracted, gettext

GERMAN = {"Accept-Language": "fr;q=0.9, de-AT;q=0.8, en;q=0.5"}
PO = LOCALE / "de" / "LC_MESSAGES" / "django.po"


@pytest.fixture
def ann(db):
    return person("ann", groups=["finance"], email="ann@example.com")


def test_every_text_has_its_german(tmp_path):
    (template := tmp_path / "django.pot").write_text(extracted())
    for catalogue in (PO, LOCALE / "django.pot"):  # if this fails, run `make messages`
        gettext("msgcmp", *(["--use-untranslated"] if catalogue != PO else []), catalogue, template)
    gettext("msgfmt", "--check-format", PO, "-o", tmp_path / "django.mo")
    with (tmp_path / "django.mo").open("rb") as fresh, PO.with_suffix(".mo").open("rb") as shipped:
        assert catalogues.GNUTranslations(fresh)._catalog == catalogues.GNUTranslations(shipped)._catalog


def test_no_text_hides_from_extraction_in_an_f_string():
    sources = (ROOT / "humantasks").rglob("*.py")
    assert not [path for path in sources if re.search(r"""f"[^"]*\{(_|gettext)\('""", path.read_text())]


def test_mail_follows_the_browser_until_a_language_is_chosen(asking, ann):
    person("bob", groups=["finance"], email="bob@example.com")
    browser, due = signed_in(ann), datetime(2040, 3, 5, 12, tzinfo=UTC)
    browser.cookies["bide_zone"] = "Europe/Berlin"
    assert "Zu erledigen" in browser.get("/inbox/", headers=GERMAN).text
    asking(due=due)
    assert [one.subject for one in mail.outbox] == ["Freigabe erforderlich: Pay?", "Approval needed: Pay?"]
    assert "Fällig am 5. März 2040, 13:00 CET." in mail.outbox[0].body
    browser.post("/inbox/settings/", {"language": "en"})
    assert "To do" in browser.get("/inbox/", headers=GERMAN).text
    browser.post("/inbox/settings/", {"language": ""})
    assert "Zu erledigen" in browser.get("/inbox/", headers=GERMAN).text


def test_a_german_answer_stores_nothing_in_german_and_the_api_stays_english(asking, ann):
    task = asking().task
    page = signed_in(ann).post(f"/inbox/{task.id}/", YES, headers=GERMAN, follow=True)
    assert "ann hat freigegeben." in page.text and ">Verlauf<" in page.text and '<html lang="de"' in page.text
    assert [str(one) for one in TaskEvent.objects.all()] == [
        "Bide opened the task for group:finance",
        "ann approved",
    ]
    shown = Api(ann).client.get(f"/api/v1{route(task)}", headers=GERMAN).json()
    assert shown["ending"] == "This task was approved by ann."


def test_an_outsider_is_mailed_in_the_default_language_and_reads_in_their_own(asking, settings):
    settings.BIDE_LANGUAGE = "de"
    asking(to="out@example.org")
    link = link_in(mail.outbox[0])
    assert mail.outbox[0].subject == "Freigabe erforderlich: Pay?"
    assert ">Freigeben<" in Client().get(link).text
    assert ">Approve<" in Client().get(link, headers={"Accept-Language": "en-GB"}).text


def test_a_project_adds_a_language(asking, ann, settings, tmp_path):
    (folder := tmp_path / "fr" / "LC_MESSAGES").mkdir(parents=True)
    (folder / "django.po").write_text('msgid "Not mine"\nmsgstr "Pas pour moi"\n')
    gettext("msgfmt", folder / "django.po", "-o", folder / "django.mo")
    settings.LOCALE_PATHS = [str(tmp_path)]
    task = asking(outcomes=["not_mine"]).task
    assert "Pas pour moi" in signed_in(ann).get(f"/inbox/{task.id}/", headers=GERMAN).text


@pytest.mark.parametrize("path", ["/inbox/login/", "/inbox/logout/", "/inbox/settings/"])
def test_a_stale_form_gets_words_and_changes_nothing(ann, path):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(ann)
    page = browser.post(path, {"language": "de"}, follow=True)
    assert "CSRF" not in page.text and "Sign out ann" in page.text
