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
from sync.index import spaces, words
from sync.models import Repository, Space

MAX_QUERY = 1000
MAX_HITS = 100
_QUERY_TIMEOUT = 5.0
_CANDIDATES = 50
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
_WITH_WORDS = f"""
    FROM bide_chunk c {_SERVED}
    WHERE c.repository_id = ANY(%(repositories)s) AND c.words @@ {_WANTED}
      AND c.id <> ALL(%(shown)s::bigint[])
"""
_BY_WORDS = f"""
    SELECT {_COLUMNS} {_WITH_WORDS}
    ORDER BY ts_rank(c.words, {_WANTED}, 1) DESC, c.id LIMIT %(limit)s OFFSET %(offset)s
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
    with_words: int  # of the total. The others are only near in meaning.
    terms: list[tuple[str, ...]]


def search_workspace(workspace: str, query: str, *, repository: str | None = None, limit: int = 10) -> Found:
    """Search one repository (by name or id) or all. Full-text only while the provider is unavailable."""
    checked_text(query, "query", MAX_QUERY)
    if not isinstance(limit, int) or not 1 <= limit <= MAX_HITS:
        raise Invalid("limit", f"it must be a whole number from 1 to {MAX_HITS}")
    scope = _scope(workspace, repository, _wanted_terms(query), max(limit, _CANDIDATES))
    _, found = _best(query, scope)
    return replace(found, items=found.items[:limit])


def search_page(workspace: str, query: str, repository: str | None, number: int, size: int) -> ResultPage:
    """One page of all the results, or the last if there are fewer.

    The best candidates are fused, and the other passages with the words follow. Fusing more for a later page
    would reorder the earlier ones.
    """
    terms = _wanted_terms(checked_text(query, "query", MAX_QUERY))
    scope = _scope(workspace, repository, terms, _CANDIDATES)
    best, found = _best(query, scope)
    with_words = others = 0
    if terms:
        counting = f"SELECT count(*), count(*) FILTER (WHERE c.id <> ALL(%(best)s::bigint[])) {_WITH_WORDS}"
        ((with_words, others),) = _rows(counting, scope | {"best": best})
    total = len(best) + others
    number = max(min(number, math.ceil(total / size)), 1)
    start = (number - 1) * size
    hits = found.items[start : start + size]
    if others and len(hits) < size:
        rest = {"shown": best, "offset": max(start - len(best), 0), "limit": size - len(hits)}
        hits += _ranking(_BY_WORDS, scope | rest).values()
    return ResultPage(replace(found, items=hits), number, total, with_words, terms)


def _scope(
    workspace: str, repository: str | None, terms: list[tuple[str, ...]], limit: int
) -> dict[str, Any]:
    if repository:
        repositories = [Repository.objects.named(workspace, repository).id]
    else:
        repositories = list(Repository.objects.filter(workspace_id=workspace).values_list("id", flat=True))
    return {
        "repositories": repositories,
        "words": words.tsquery(terms),
        "limit": limit,
        "offset": 0,
        "shown": [],
    }


def _best(query: str, scope: dict[str, Any]) -> tuple[list[int], Found]:
    """The best candidates, and their chunks' ids."""
    rankings = [_ranking(_BY_WORDS, scope) if scope["words"] else {}]
    space, note = spaces.current_space(), ""
    if space and Repository.objects.filter(id__in=scope["repositories"], space=space).exists():
        try:
            rankings.append(_by_meaning(query, space, scope))
        except ProviderFailed as failure:
            note = str(failure)
    elif spaces.model_name():
        note = "Nothing here is embedded with the current model yet. The next sync does that."
    best = _fuse(*rankings)
    return list(best), Found(list(best.values()), "hybrid" if len(rankings) > 1 else "full-text", note)


def _wanted_terms(query: str) -> list[tuple[str, ...]]:
    terms = words.terms(query)
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT word FROM unnest(%s::text[]) word WHERE ts_lexize('english_stem', word) = '{}'",
            [[parts[0] for parts in terms]],
        )
        common = set(cursor.fetchall())
    # "How is it refunded" need not find "how", but a search for "how" alone must.
    return [parts for parts in terms if parts not in common] or terms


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
