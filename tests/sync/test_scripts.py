"""Search in each script, its highlighting, and the rebuilding of what release 0.1 indexed."""

# ruff: noqa: RUF001

import re
import unicodedata
from importlib import import_module
from uuid import uuid4

import psycopg
import pytest
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection
from hypothesis import given, settings, strategies as st

from recovery.deadlines.dispatcher import fire
from recovery.models import Deadline
from sync.index import folding, old_words, queries, words
from sync.index.highlights import highlight
from sync.index.search import search_page
from sync.models import Chunk, Embedding
from sync.schedule import rebuild
from tests.sync.factories import indexed_repository

# A query, and a text with what it finds in brackets.
FOUND = [
    ("iPhone 15", "支持[iPhone][15]手机"),
    ("oauth", "uses [OAuth]2 here"),
    ("обʼєкт", "[Об]'[єкт]"),
    ("O'zbekiston", "[O]ʻ[zbekiston]"),
    ("ինչպես", "[Ինչպե՞ս]"),
    ("അവൻ", "[അവന്\u200d]"),
    ("ꦫꦮꦸꦃ", "ꦱꦸꦒꦼꦁ[ꦫꦮꦸꦃ]ꦲꦶꦁ"),
    ("kasa", "[ƙasa]"),
    ("환불", "고객이 [환불]을 요청했다"),
    ("환불은", "고객이 [환불]을 요청했다"),
    ("책", "[책]을 읽다"),
    ('"환불 정책"', "[환불 정책]은 없다"),
    ("API를", "이 [API]는 느리다"),
    ("환불", unicodedata.normalize("NFD", "[환불]을")),
    ("退款", "我们的[退款]政策"),
    ("退款", "我们的[退\n款]政策"),
    ("𠮷野", "[𠮷野]家で"),
    ("iPhone 返金", "[iPhone]の[返金]です"),
    ("ガイド", "ご利用[ｶﾞｲﾄﾞ]です"),
    ("คืนเงิน", "นโยบายการ[คืนเงิน]ภายในสามสิบวัน"),
    ("น้ำ", "ดื่ม[น้ำ]เย็น"),
    ("ຄືນເງິນ", "ນະໂຍບາຍການ[ຄືນເງິນ]ພາຍໃນ"),
    ("សងប្រាក់", "គោលការណ៍[សង\u200bប្រាក់]វិញ"),
    ("ပြန်အမ်း", "ငွေ[ပြန်အမ်း]ခြင်း"),
    ("استرداد", "سياسة [والاسترداد] هنا"),
    ("الكتاب", "[بالكتاب] ثم [كِتَاب] ثم [للكتاب]"),
    ("أَحْمَد", "قال [احمـد]"),
    ("كتاب", "این [کتاب\u200c]ها"),
    ("החזר", "מדיניות [וההחזר] שלנו"),
    ("בבית", "זה [בַּיִת]"),
    ('צה"ל דו"ח', '[דו]"[ח] של [צה]"[ל]'),
    ("किताब", "यह [किताब] है, कातिब नहीं"),
    ("जरूरत", "इसकी [ज़रूरत] है"),
    ("பணம்", "[பணம்] திரும்ப"),
    ("istanbul ISPARTA", "[İSTANBUL] ve [ısparta]"),
    ("İade", "[iade] ve [IADE]"),
    ("STRASSE", "die [Straße], [STRAẞE]"),
    ("οδος", "[ΟΔΟΣ] και [οδός]"),
    ("refund 30", "[ＲＥＦＵＮＤ] [３０] [٣٠]"),
    ("cafe", "un [café], un [cafe\u0301]"),
    ("cafe\u0301", "a [cafe], [CAFÉS]"),
    ("lodz hoan tien", "[Łódź] [hoàn] [tiền]"),
    ("елка", "[Ёлка]"),
    ("refund", "[re\u00adfund]"),
]
NOT_FOUND = [
    ("환불", "교환 불가"),
    ("한도", "한국"),
    ("返金", "返品の金額"),
    ("退款", "后退。款式"),
    ('"退款政策"', "退款的政策"),
    ("किताब", "कातिब"),
    ("काम", "कम"),
    ("ข้าว", "ข่าว"),
    ("かき", "かぎ"),
    ("мой", "мои"),
    ("שלום", "כלב"),
]


def plain(marked):
    return re.sub(r"[][]", "", marked)


def search(query):
    return search_page("default", query, None, 1, 100)


def paths(query):
    return [hit.path for hit in search(query).found.items]


@pytest.mark.parametrize(("query", "marked"), FOUND)
def test_a_word_is_found_and_marked(db, query, marked):
    indexed_repository({"a": plain(marked), "b": "nothing"})
    page = search(query)
    assert ([hit.path for hit in page.found.items], page.with_words) == (["a"], 1)
    (pieces,) = highlight([plain(marked)], page.terms)
    assert "".join(f"[{text}]" if matches else text for text, matches in pieces) == marked


@pytest.mark.parametrize(("query", "text"), NOT_FOUND)
def test_another_word_is_neither_found_nor_marked(db, query, text):
    indexed_repository({"a": text})
    page = search(query)
    assert (page.total, highlight([text], page.terms)) == (0, [[(text, False)]])


@pytest.mark.parametrize(
    ("question", "answer", "other"),
    [
        ("退款政策持续多久", "我们的退款政策为三十天", "隐私政策"),
        ("返金の期間はどのくらいですか", "返金期間は三十日です", "保存期間です"),
        ("환불 정책은 얼마나 되나요", "환불 정책이 있습니다", "보안 정책"),
        ("책을 샀다", "책이 샀다", "샀다"),
        ("นโยบายคืนเงินนานเท่าไร", "นโยบายการคืนเงินสามสิบวัน", "นโยบายความเป็นส่วนตัว"),
        ("כמה זמן לבית", "זמן בבית", "זמן"),
    ],
)
def test_a_question_finds_the_passage_with_most_of_it(db, question, answer, other):
    indexed_repository({"other": other, "answer": answer, "none": "です 없다 ไม่"})
    assert paths(question) == ["answer", "other"]


def test_a_long_line_without_spaces_is_not_cut_inside_a_word(db):
    indexed_repository({"a": "天气很好。" * 239 + "我们可以退款。"})
    assert paths("退款") == ["a"]


def test_the_longest_queries_are_answered(db):
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 1000)))
    indexed_repository({"a": text, "b": "ก" + "\u0e48" * 1100, "c": "ﷺ" * 1200})
    assert (paths(text), paths(text[1:] + "龍"), paths("ก" + "\u0e48" * 999)) == (["a"], ["a"], ["b"])
    assert paths("ﷺ" * 1000) == ["c"]


LETTERS = st.sampled_from(sorted({*"".join(text for _, text in FOUND), *"ㅎㅏㄴиИ\u0306\u200c\u200d_™½"}))


@settings(max_examples=100)
@given(st.text(LETTERS | st.characters(codec="utf-8"), max_size=12))
def test_every_folded_character_has_its_place_and_every_query_is_ascii(text):
    assert len(folding.origins(text)) == len(folding.fold(text))
    assert re.fullmatch(r"[a-z0-9 ()|&<>:*-]*", queries.tsquery(queries.loose_terms(text)))


@given(st.text("abAB1_ .", max_size=30))
def test_the_forms_agree_on_ascii(text):
    found = list(words.scan(text))
    tokens = [part for word in found for part in word.parts] + [one for word in found for one in word.extras]
    assert [token.text for token in tokens] == old_words.words(text).split()


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_the_locale_does_not_matter(db, locale):
    given, name = connection.get_connection_params() | {"autocommit": True}, f"locale_{uuid4().hex}"
    with psycopg.connect(**given) as server:
        server.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8' LOCALE '{locale}'")
        try:
            with psycopg.connect(**given | {"dbname": name}) as other:
                other.execute(import_module("sync.migrations.0002_words").Migration.operations[0].sql)
                for query, text in FOUND + NOT_FOUND:
                    matches = other.execute(
                        "SELECT to_tsvector('bide_code', %s) @@ to_tsquery('bide_code', %s)",
                        [words.words(plain(text)), queries.tsquery(queries.terms(query))],
                    ).fetchone()[0]
                    assert matches == ((query, text) in FOUND), query
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


# Texts, and the words that release 0.1 gave `to_tsvector` for them.
STORED = {
    "고객이 환불을 요청": "고객이 환불을 요청",
    "un Café": "un café",
    "返金の方針": "返 金 の 方 針 返金の方針",
    "parseHTTPDate": "parse http date parsehttpdate",
    "यह किताब": "यह क त ब",
}
OLD_QUERIES = ["환불을", "café", "方針", "http date", "किताब"]


def write_as_release_0_1():
    """Insert each chunk again, with the columns that the release knew."""
    with connection.cursor() as cursor:
        for chunk in Chunk.objects.select_related("file"):
            cursor.execute(
                "INSERT INTO bide_chunk (repository_id, file_id, start_line, end_line, digest, text, words) "
                "VALUES (%s, %s, 1, 1, %s, %s, to_tsvector('bide_code', %s))",
                [
                    chunk.repository_id,
                    chunk.file_id,
                    chunk.digest,
                    chunk.text,
                    f"{STORED[chunk.text]} {chunk.file}",
                ],
            )
            chunk.delete()


@pytest.mark.parametrize("written", ["before the upgrade", "by an older worker after it"])
def test_an_old_index_is_rebuilt_and_is_searchable_meanwhile(
    origin, provider, track, flows, monkeypatch, written
):
    monkeypatch.setattr(rebuild, "BATCH", 2)
    origin.commit({f"file{number}": text for number, text in enumerate(STORED)})
    track(origin)
    vectors, asked = set(Embedding.objects.values_list("id")), len(provider.requests)
    origin.path.rename(origin.path.with_name("gone"))
    write_as_release_0_1()
    if written == "before the upgrade":
        Deadline.objects.filter(kind="sync.rebuild").delete()
        emit_post_migrate_signal(0, False, "default")

    def found(wanted):
        with monkeypatch.context() as patch:
            patch.setattr("sync.index.spaces.current_space", lambda: None)  # by words alone
            return [paths(query) for query in wanted]

    assert found(["환불", "cafe"]) == [[], []]
    left = []
    while row := Deadline.objects.filter(kind="sync.rebuild").first():
        assert found(OLD_QUERIES) == [[f"file{number}"] for number in range(5)]
        flows.jump("1s")
        fire(row.kind, row.key, str(row.token))
        left.append(Chunk.objects.filter(form=0).count())
        assert len(left) < 5
    assert left == [3, 1, 0]
    assert found([*OLD_QUERIES, "환불", "cafe", "file3", "कातिब"]) == [
        *([f"file{number}"] for number in (0, 1, 2, 3, 4, 0, 1, 3)),
        [],
    ]
    assert (set(Embedding.objects.values_list("id")), len(provider.requests)) == (vectors, asked)


def test_release_0_1_can_search_the_new_form(db):
    indexed_repository({f"file{number}": text for number, text in enumerate(STORED)})
    with connection.cursor() as cursor:
        for query, text in zip(OLD_QUERIES, STORED, strict=True):
            wanted = old_words.tsquery(old_words.terms(query), "&")
            cursor.execute("SELECT text FROM bide_chunk WHERE words @@ to_tsquery('bide_code', %s)", [wanted])
            assert cursor.fetchall() == [(text,)]
