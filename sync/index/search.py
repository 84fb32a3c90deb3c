"""Searching a workspace: by words, and by meaning too where there is an embedding provider."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from django.db import connection, transaction

from recovery.errors import Invalid
from recovery.values import checked_text
from sync.failures import ProviderFailed
from sync.hits import Found, Hit
from sync.index import old_words, queries, spaces, words
from sync.index.queries import Term
from sync.models import Repository, Space

MAX_QUERY = 1000
MAX_HITS = 100
_QUERY_TIMEOUT = 5.0
_CANDIDATES = 50
_MOST_LOOSE_TERMS = 64  # each is tested against every passage that has any
_FUSION = 60  # the customary constant of reciprocal rank fusion

_COLUMNS = "c.id, s.name, s.path, c.start_line, c.end_line, s.last_ingested_rev, c.text"
# The LIMIT keeps the chunks on the outside of the join, even just after a first sync, with no statistics.
_SERVED = """
    CROSS JOIN LATERAL (
        SELECT r.name, r.last_ingested_rev, f.path FROM bide_file f, bide_repository r
        WHERE f.id = c.file_id AND r.id = c.repository_id
          AND f.added_in <= r.edition AND (f.removed_in IS NULL OR f.removed_in > r.edition)
        LIMIT 1
    ) s
"""
_WANTED = f"to_tsquery('{words.CONFIGURATION}', %(words)s)"
# Chunks that are not rebuilt yet are also searched as they were.
_WANTED_OLD = f"to_tsquery('{words.CONFIGURATION}', %(old_words)s)"
_WITH_WORDS = f"""
    FROM bide_chunk c {_SERVED}
    WHERE c.repository_id = ANY(%(repositories)s)
      AND (c.words @@ {_WANTED} OR (c.form = 0 AND c.words @@ {_WANTED_OLD}))
      AND c.id <> ALL(%(shown)s::bigint[])
"""
_COUNTED = f"ARRAY(SELECT to_tsquery('{words.CONFIGURATION}', unnest(%(counted)s::text[])))"
_BY_WORDS = f"""
    SELECT {_COLUMNS} {_WITH_WORDS}
    ORDER BY (SELECT count(*) FROM unnest({_COUNTED}) term WHERE c.words @@ term) DESC,
        ts_rank(c.words, {_WANTED}, 1) DESC, c.id
    LIMIT %(limit)s OFFSET %(offset)s
"""
_BY_MEANING = f"""
    WITH near AS MATERIALIZED (
        SELECT repository_id, digest, {{distance}} AS distance FROM bide_embedding e
        WHERE space_id = {{space}} AND repository_id = ANY(%(repositories)s) AND (
            SELECT true FROM bide_chunk c {_SERVED}
            WHERE c.repository_id = e.repository_id AND c.digest = e.digest LIMIT 1
        )
        ORDER BY 3 LIMIT %(limit)s
    )
    SELECT {_COLUMNS} FROM near JOIN bide_chunk c USING (repository_id, digest) {_SERVED}
    ORDER BY near.distance, c.id LIMIT %(limit)s
"""
_EXACT = "-(SELECT sum(a * b) FROM (SELECT unnest(vector) a, unnest(%(vector)s::real[]) b) pairs)"

Ranking = dict[int, Hit]  # by chunk, best first


@dataclass(frozen=True)
class ResultPage:
    found: Found
    number: int
    total: int
    with_words: int  # of the total. The others are near in meaning, or in full text have some of the words.
    terms: list[Term]


@dataclass(frozen=True)
class _Wanted:
    """What is looked for: all of the terms or, if `loose`, as many as a passage has."""

    terms: list[Term]
    old_terms: list[tuple[str, ...]]
    loose: bool

    @classmethod
    def of(cls, query: str, *, loose: bool = False) -> "_Wanted":
        terms = queries.loose_terms(query) if loose else queries.terms(query)
        old_terms = [] if query.isascii() else old_words.terms(query)  # the forms agree on ASCII
        common = _common([term[0][0] for term in terms])
        # "How is it refunded" need not find "how", but a search for "how" alone must.
        terms = [term for term in terms if len(term[0]) > 1 or term[0][0] not in common] or terms
        old_terms = [parts for parts in old_terms if len(parts) > 1 or parts[0] not in common]
        return cls(terms[:_MOST_LOOSE_TERMS] if loose else terms, old_terms, loose)

    @property
    def parameters(self) -> dict[str, Any]:
        operator = "|" if self.loose else "&"
        words = queries.tsquery(self.terms, operator)
        return {
            "words": words,
            "old_words": old_words.tsquery(self.old_terms, operator) or words,
            "counted": [queries.tsquery([term]) for term in self.terms if self.loose],
        }


def search_workspace(workspace: str, query: str, *, repository: str | None = None, limit: int = 10) -> Found:
    """Search one repository (by name or id) or all. Full-text only while the provider is unavailable."""
    checked_text(query, "query", MAX_QUERY)
    if not isinstance(limit, int) or not 1 <= limit <= MAX_HITS:
        raise Invalid("limit", f"it must be a whole number from 1 to {MAX_HITS}")
    _, found, _ = _best(query, _scope(workspace, repository, max(limit, _CANDIDATES)))
    return replace(found, items=found.items[:limit])


def search_page(workspace: str, query: str, repository: str | None, number: int, size: int) -> ResultPage:
    """One page of all the results, or the last if there are fewer.

    The best candidates are fused, and the other passages with the words follow. Fusing more for a later page
    would reorder the earlier ones.
    """
    checked_text(query, "query", MAX_QUERY)
    scope = _scope(workspace, repository, _CANDIDATES)
    best, found, wanted = _best(query, scope)
    scope |= wanted.parameters
    with_words = others = 0
    if wanted.terms:
        counting = f"SELECT count(*), count(*) FILTER (WHERE c.id <> ALL(%(best)s::bigint[])) {_WITH_WORDS}"
        ((with_words, others),) = _rows(counting, scope | {"best": best})
    total = len(best) + others
    number = max(min(number, math.ceil(total / size)), 1)
    start = (number - 1) * size
    hits = found.items[start : start + size]
    if others and len(hits) < size:
        rest = {"shown": best, "offset": max(start - len(best), 0), "limit": size - len(hits)}
        hits += _ranking(_BY_WORDS, scope | rest).values()
    return ResultPage(
        replace(found, items=hits), number, total, 0 if wanted.loose else with_words, wanted.terms
    )


def _scope(workspace: str, repository: str | None, limit: int) -> dict[str, Any]:
    if repository:
        repositories = [Repository.objects.named(workspace, repository).id]
    else:
        repositories = list(Repository.objects.filter(workspace_id=workspace).values_list("id", flat=True))
    return {"repositories": repositories, "limit": limit, "offset": 0, "shown": []}


def _best(query: str, scope: dict[str, Any]) -> tuple[list[int], Found, _Wanted]:
    """The best candidates' chunk ids, the candidates, and the words that were looked for."""
    wanted = _Wanted.of(query)
    rankings = [_by_words(wanted, scope)]
    space, note = spaces.current_space(), ""
    if space and Repository.objects.filter(id__in=scope["repositories"], space=space).exists():
        try:
            rankings.append(_by_meaning(query, space, scope))
        except ProviderFailed as failure:
            note = str(failure)
    elif spaces.model_name():
        note = "Nothing here is embedded with the current model yet. The next sync does that."
    # Meaning answers a question better than some of its words do, so those are the last resort.
    if rankings == [{}]:
        wanted = _Wanted.of(query, loose=True)
        rankings = [_by_words(wanted, scope)]
    best = _fuse(*rankings)
    return (
        list(best),
        Found(list(best.values()), "hybrid" if len(rankings) > 1 else "full-text", note),
        wanted,
    )


def _common(tokens: list[str]) -> set[str]:
    """The tokens that are English stop words."""
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT word FROM unnest(%s::text[]) word WHERE ts_lexize('english_stem', word) = '{}'",
            [[token for token in tokens if token.isascii()]],
        )
        return {word for (word,) in cursor}


def _by_words(wanted: _Wanted, scope: dict[str, Any]) -> Ranking:
    return _ranking(_BY_WORDS, scope | wanted.parameters) if wanted.terms else {}


def _by_meaning(query: str, space: Space, scope: dict[str, Any]) -> Ranking:
    from sync.index.provider import embed  # brings in `requests`

    given = scope | {"vector": embed([query], space.dimensions, _QUERY_TIMEOUT)[0]}
    if spaces.is_indexed(space):
        kind = spaces.vector_type(space)
        distance = f"vector::{kind} <#> %(vector)s::real[]::{kind}"
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET LOCAL hnsw.iterative_scan = strict_order; SET LOCAL hnsw.ef_search = 100")
            found = _ranking(_BY_MEANING.format(distance=distance, space=space.id), given)
        # The index gives up early on a small workspace among large ones, which is quick to scan.
        if len(found) == scope["limit"]:
            return found
    return _ranking(_BY_MEANING.format(distance=_EXACT, space=space.id), given)


def _rows(statement: str, given: dict[str, Any]) -> list[Any]:
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL jit = off")  # compiling takes longer than the search
        cursor.execute(statement, given)
        return list(cursor)


def _ranking(statement: str, given: dict[str, Any]) -> Ranking:
    return {
        chunk: Hit(repository, path, (start, end), revision, text, 0)
        for chunk, repository, path, start, end, revision, text in _rows(statement, given)
    }


def _fuse(*rankings: Ranking) -> Ranking:
    scores: dict[int, float] = defaultdict(float)
    hits: Ranking = {}
    for ranking in rankings:
        hits |= ranking
        for rank, chunk in enumerate(ranking, 1):
            scores[chunk] += (_FUSION + 1) / (_FUSION + rank) / len(rankings)
    best = sorted(scores, key=lambda chunk: -scores[chunk])
    return {chunk: replace(hits[chunk], score=round(scores[chunk], 4)) for chunk in best}
