import pytest
from hypothesis import given, strategies as st

from recovery.errors import Invalid, NotFound
from recovery.models import Workspace
from sync.index.passages import MAX_CHARACTERS, passages
from sync.index.search import search_workspace
from tests.sync.factories import indexed_repository

FILES = {
    "dates.py": "def parse_http_date(value):\n    return value\n",
    "client.js": "function fetchUserName() { return new XMLHttpRequest(); }\n",
    "docs/refunds.md": "# Policy\n\nOrders are refunded within thirty days.\n",
    "query.sql": "select 1 where true\n",
    "hash.go": "sum := sha256Sum(data)\n",
    "notes.txt": "ÉCOLE Straße 返金の方針について\n",
}


def paths(query, **options):
    return [hit.path for hit in search_workspace("default", query, **options).items]


@pytest.mark.parametrize(
    ("query", "path"),
    [
        ("parse_http_date", "dates.py"),
        ("parseHTTPDate", "dates.py"),
        ("PARSE_HTTP_DATE", "dates.py"),
        ("parsehttpdate", "dates.py"),
        ("http date", "dates.py"),
        ("parse_http_date(value)", "dates.py"),
        ("fetch_user_name", "client.js"),
        ("user-name", "client.js"),
        ("xml_http_request", "client.js"),
        ("how is an order refunded?", "docs/refunds.md"),
        ('"thirty days"', "docs/refunds.md"),
        ("docs/refunds.md", "docs/refunds.md"),
        ("where", "query.sql"),
        ("sha256", "hash.go"),
        ("école strasse", "notes.txt"),
        ("方針", "notes.txt"),
        ('"days thirty"', None),
        ("parse_user", None),
        ("'); & | ! <-> :* \\", None),
    ],
)
def test_words_are_found_however_they_are_spelt(db, query, path):
    indexed_repository(FILES)
    assert paths(query) == ([path] if path else [])


QUESTION = "How long does the refund policy last?"
ANSWERS = {
    "one": "refund " * 30,
    "three": "Our refund policy lasts thirty days",
    "two": "The privacy policy is long",
    "none": "How does the kettle work?",
}


def test_when_no_passage_has_every_word_those_with_the_most_come_first(db, admin_client):
    indexed_repository(ANSWERS)
    assert paths(QUESTION) == ["three", "two", "one"]
    assert paths("refund policy") == ["three"]
    page = admin_client.get("/admin/sync/chunk/", {"q": QUESTION}).text
    assert "3 results" in page and "No passage has all the words" in page
    assert "Our <mark>refund</mark> <mark>policy</mark> <mark>lasts</mark> thirty" in page


def test_some_words_are_enough_while_the_provider_is_down(origin, provider, track):
    origin.commit(ANSWERS)
    repo = track(origin)
    provider.fail()
    assert repo.find(QUESTION) == ["three", "two", "one"]


def test_a_hit_gives_its_place(db):
    indexed_repository({"a.txt": "\n\nfirst\r\nneedle\r\n\r\n"})
    [hit] = search_workspace("default", "needle").items
    assert (hit.repository, hit.path, hit.lines) == ("handbook", "a.txt", (3, 4))
    assert (hit.revision, hit.snippet) == ("a" * 40, "first\nneedle")


def test_a_search_keeps_to_its_workspace_and_repository(db):
    Workspace.objects.create(name="other")
    indexed_repository({"ours": "needle"})
    indexed_repository({"second": "needle"}, name="second")
    theirs = indexed_repository({"theirs": "needle"}, workspace="other")
    assert sorted(paths("needle")) == ["ours", "second"]
    assert paths("needle", repository=" Second ") == ["second"]
    with pytest.raises(NotFound):
        paths("needle", repository=str(theirs.id))


@pytest.mark.parametrize("query", ["", "  ", "x" * 1001, "a\0b", None])
def test_a_bad_query_is_refused(db, query):
    with pytest.raises(Invalid, match="query"):
        paths(query)


@given(
    st.lists(st.text("ab ,\t\x0c", max_size=40) | st.just("word " * 700) | st.just("x" * 2500), max_size=80)
)
def test_passages_lose_nothing_and_name_their_lines(lines):
    cut = list(passages("\n".join(lines)))
    assert "".join("".join(passage.text for passage in cut).split()) == "".join("".join(lines).split())
    for passage in cut:
        assert passage.text.strip()
        assert len(passage.text) <= MAX_CHARACTERS
        assert passage.text in "\n".join(lines[passage.start_line - 1 : passage.end_line])


def test_a_line_added_at_the_top_changes_few_passages():
    text = "\n".join(f"setting_{number} = {number * 7919}" for number in range(2000))
    before, after = ({passage.digest for passage in passages(each)} for each in (text, f"new line\n{text}"))
    assert len(before) > 30
    assert len(after - before) <= 3
