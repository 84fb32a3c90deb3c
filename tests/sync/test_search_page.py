import html
import re

import pytest

from sync.index import queries
from sync.index.highlights import highlight

SEARCH = "/admin/sync/chunk/"


@pytest.mark.parametrize("mode", ["full-text", "hybrid"])
def test_every_result_is_counted_and_is_on_one_page(request, admin_client, origin, track, mode):
    if mode == "hybrid":
        request.getfixturevalue("provider")
    wanted = {f"w{n}.txt": f"refund number {n}" for n in range(111)}
    origin.commit(wanted | {"other.txt": "nothing of the kind"})
    track(origin)
    paths, url = [], "?q=refunds"
    while url:
        response = admin_client.get(SEARCH + url)
        paths += [hit.path for hit in response.context["sections"][0].found.items]
        following = re.search(r'rel="next" href="([^"]*)"', response.text)
        url = following and html.unescape(following[1])
    assert sorted(path for path in paths if path != "other.txt") == sorted(wanted)
    assert f"{len(paths)} results ({mode})" in response.text
    for page, shown in {"99": "101 to", "0": "1 to 20", "x": "1 to 20", "9" * 19: "101 to"}.items():
        assert f"showing {shown}" in admin_client.get(SEARCH, {"q": "refunds", "page": page}).text


def test_marked_text_stays_text(admin_client, origin, track):
    origin.commit({"a.html": "<script>refund & amp</script>", "<i>ledger.txt": "nothing"})
    track(origin)
    text = admin_client.get(SEARCH, {"q": "<script> amp"}).text
    assert "&lt;<mark>script</mark>&gt;refund &amp; <mark>amp</mark>&lt;/<mark>script</mark>&gt;" in text
    assert "&lt;i&gt;<mark>ledger</mark>.txt" in admin_client.get(SEARCH, {"q": "ledger"}).text
    assert "0 results" in admin_client.get(SEARCH, {"q": "?!"}).text


@pytest.mark.parametrize(
    ("query", "marked"),
    [
        ("refunds", "[Refunded], not prefund, in do_[refund]()"),
        ("parse_http_date", "[parseHTTPDate] and [parsehttpdate], but no date"),
        ('"late fee"', "a [late\nfee], a fee that is late"),
        ("straße", "die [STRASSE], die [Straße]"),
        ("café file", "[cafe\u0301] [ﬁle] _"),
        ("返金", "全額[返金]する"),
    ],
)
def test_words_are_marked_as_the_index_finds_them(db, query, marked):
    (pieces,) = highlight([re.sub(r"[][]", "", marked)], queries.terms(query))
    assert "".join(f"[{text}]" if matches else text for text, matches in pieces) == marked
