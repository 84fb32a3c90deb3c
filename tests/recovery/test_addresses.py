"""Reading e-mail addresses and host names."""

from email.headerregistry import Address
from email.utils import formataddr

import pytest
from hypothesis import given, settings, strategies as st

from engagement.endpoints import checked_url
from recovery.base.addresses import caseless, normal_address, parse_address, split_list
from recovery.base.http import is_allowed
from recovery.base.legacy_addresses import legacy_address, look_alike
from recovery.errors import Invalid
from sync.git.addresses import parse_address as parse_repository

ANN = "ann@example.com"
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@pytest.mark.parametrize(
    ("domain", "registered"),
    [
        ("Example.COM", "example.com"),
        ("BÜCHER.example", "xn--bcher-kva.example"),
        ("bu\u0308cher\u3002example", "xn--bcher-kva.example"),
        ("straße.example", "xn--strae-oqa.example"),
        ("STRAẞE.example", "xn--strae-oqa.example"),
        ("XN--STRAE-OQA.example", "xn--strae-oqa.example"),
        ("οδός.example", "xn--pxavk3b.example"),
        ("\u0646\u0627\u0645\u0647\u200c\u0627\u06cc.example", "xn--mgba3gch31f060k.example"),
        ("ab--c.bücher.example", "ab--c.xn--bcher-kva.example"),
        ("i❤.example", "xn--i-7iq.example"),
    ],
)
def test_a_domain_has_the_form_in_which_it_is_registered(domain, registered):
    assert parse_address(f"Ann@{domain}") == f"Ann@{registered}"


@pytest.mark.parametrize(
    "text",
    [
        '"Doe, Ann" <ann@example.com>',
        "Doe, Ann <ann@example.com>",
        "Dr. Ann J. Doe, Jr.<ann@example.com>",
        "Ann @ Acme <ann@example.com>",
        "Ann@Work <ann@example.com>",
        "Ann@Example.com <ann@example.com>",
        "'ann@example.com' <ann@example.com>",
        '"bo@example.org" <ann@example.com>',
        '"Bo <bo@example.org> via \\"List\\"" <ann@example.com>',
        "Ann (bo@example.org (her boss)) <ann@example.com>",
        "Ann <ann@example.com> (Sales <EU>)",
        "ann@example.com (Doe, Ann)",
        "(Ann) ann(home)@example.com",
        "=?UTF-8?Q?D=C3=B6e,_bo@example.org?= <ann@example.com>",
        "=?utf-8?b?QcOxbg==?=\r\n =?utf-8?b?IERvZQ==?=\r\n\t<ann@example.com>",
        "Añn\u00a0O'Dö 王 👩\u200d💻 <ann@example.com>",
        "\u202aAnn\u202c <\u202aann@example.com\u202c>",
        'Ann 6" :( [Acme] <3 <ann@example.com>',
        "Sales: Ann < ann@example.com >;",
        "Ann <ann@example.com",
        "Ann [mailto:ann@example.com]",
        "Ann [SMTP:ann@example.com]",
        "Ann <ann@example.com<mailto:ann@example.com>>",
        "ann@example.com <mailto:ann@example.com>",
        "MAILTO:ann%40example.com?subject=Hi%20there",
        "'ann@example.com'",
        "ann@example.com;",
    ],
)
def test_a_name_as_mail_programs_write_it(text):
    assert parse_address(text) == ANN


@pytest.mark.parametrize(
    "text",
    [
        "bo@example.org, ann@example.com",
        "bo@example.org ann@example.com",
        "bo@example.org <ann@example.com>",
        "bo@intranet; Ann <ann@example.com>",
        "Bo <bo@example.org>, Ann <ann@example.com>",
        "Bo <bo@intranet> <ann@example.com>",
        "Ann <ann@example.com>, bo@example.org",
        "Ann <bo@example.org, ann@example.com>",
        "ann@strasse.example <ann@straße.example>",
        "bo@example.org<mailto:ann@example.com>",
        "mailto:ann@example.com?CC=bo@example.org",
        "mailto:ann@example.com%0D%0ABcc:bo",
        "Bo\nAnn <ann@example.com>",
        "ann doe@example.com",
        "añn@example.com",
        "ann@a\u200db.example",
        "ann@stra\ufffde.example",
        "Ann <>",
        "\u200b",
    ],
)
def test_text_that_could_mean_somebody_else_is_refused(text):
    with pytest.raises(Invalid):
        parse_address(text)


@SEEDED
@given(st.text(st.sampled_from("ab .,;:@<>()[]\"'\\=?ß王"), max_size=20))
def test_whatever_name_a_mail_library_writes_is_read(name):
    assert parse_address(formataddr((name, ANN))) == ANN
    assert parse_address(str(Address(name, addr_spec=ANN))) == ANN


@SEEDED
@given(
    st.sampled_from(["{}", "mailto:{}", "Ann <{}>", "Doe, Ann <{}> (home)", " \u200b{} "]),
    st.sampled_from(["ann", "A.b+c", "o'neil", '"a,b"', '"a\\"(b)"', "=?a?q?b?="]),
    st.text("aßςüΩ❤ǆ\uff21", min_size=1, max_size=5),
)
def test_the_first_releases_spelling_can_be_found_from_the_normal_form(form, local, label):
    text = form.format(f"{local}@{label}.example")
    if normal := normal_address(text):
        assert normal_address(normal) == normal
        assert legacy_address(text) == (look_alike(normal) or normal)
    else:  # only what could never be registered, or what no mailto: link could hold
        assert ("❤" in label and set(label) & set("ßς")) or ("mailto" in form and "?" in local)


def test_a_list_is_split_between_its_items_only():
    text = 'bo; "Doe, Ann" <ann@example.com>,\ncy@example.com (Cy; Sales),'
    assert split_list(text) == ["bo", '"Doe, Ann" <ann@example.com>', "cy@example.com (Cy; Sales)"]


def test_ignoring_case_keeps_domains_apart():
    assert caseless("Straße@XN--STRAE-OQA.example") == caseless("STRASSE@Straße.example")
    assert caseless("ann@straße.example") != caseless("ann@strasse.example")


def test_hosts_of_webhooks_and_repositories(settings):
    settings.BIDE_ALLOW_HOSTS = ["Straße.example:8080", "xn--bcher-kva.example", "::1"]
    hosts = ["xn--strae-oqa.example", "bücher.example", "::1", "strasse.example"]
    assert [is_allowed(host, 8080) for host in hosts] == [True, True, True, False]
    assert checked_url(
        "https://\u05e9\u05dc\u05d5\u05dd1.example/hook", "url"
    )  # IDNA 2003 allows no digit there
    for url in ("https://a..example/", "https://example.com:0/"):
        with pytest.raises(Invalid):
            checked_url(url, "url")
    assert parse_repository("https://straße.example/a.git").url == "https://xn--strae-oqa.example/a.git"
    assert parse_repository("git@straße.example:a.git").url == "git@xn--strae-oqa.example:a.git"
