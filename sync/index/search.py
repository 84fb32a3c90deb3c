"""Searching a workspace: by words, and by meaning too where there is an embedding provider."""

from collections import defaultdict
from dataclasses import replace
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
_BY_WORDS = f"""
    SELECT {_COLUMNS} FROM bide_chunk c {_SERVED}
    WHERE c.repository_id = ANY(%(repositories)s) AND c.words @@ {_WANTED}
    ORDER BY ts_rank(c.words, {_WANTED}, 1) DESC, c.id LIMIT %(limit)s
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


def search_workspace(workspace: str, query: str, *, repository: str | None = None, limit: int = 10) -> Found:
    """Search one repository (by name or id) or all. Full-text only while the provider is unavailable."""
    checked_text(query, "query", MAX_QUERY)
    if not isinstance(limit, int) or not 1 <= limit <= MAX_HITS:
        raise Invalid("limit", f"it must be a whole number from 1 to {MAX_HITS}")
    if repository:
        repositories = [Repository.objects.named(workspace, repository).id]
    else:
        repositories = list(Repository.objects.filter(workspace_id=workspace).values_list("id", flat=True))
    scope = {"repositories": repositories, "limit": max(limit, _CANDIDATES)}
    by_words = _by_words(query, scope)
    space, note = spaces.current_space(), ""
    if space and Repository.objects.filter(id__in=repositories, space=space).exists():
        try:
            return Found(_fuse(by_words, _by_meaning(query, space, scope))[:limit], "hybrid")
        except ProviderFailed as failure:
            note = str(failure)
    elif spaces.model_name():
        note = "Nothing here is embedded with the current model yet. The next sync does that."
    return Found(_fuse(by_words)[:limit], "full-text", note)


def _by_words(query: str, scope: dict[str, Any]) -> Ranking:
    terms = words.terms(query)
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT word FROM unnest(%s::text[]) word WHERE ts_lexize('english_stem', word) = '{}'",
            [[parts[0] for parts in terms]],
        )
        common = set(cursor.fetchall())
    # "How is it refunded" need not find "how", but a search for "how" alone must.
    wanted = [parts for parts in terms if parts not in common] or terms
    return _ranking(_BY_WORDS, scope | {"words": words.tsquery(wanted)}) if wanted else {}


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


def _ranking(statement: str, given: dict[str, Any]) -> Ranking:
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL jit = off")  # compiling takes longer than the search
        cursor.execute(statement, given)
        return {
            chunk: Hit(repository, path, (start, end), revision, text, 0)
            for chunk, repository, path, start, end, revision, text in cursor.fetchall()
        }


def _fuse(*rankings: Ranking) -> list[Hit]:
    scores: dict[int, float] = defaultdict(float)
    hits: Ranking = {}
    for ranking in rankings:
        hits |= ranking
        for rank, chunk in enumerate(ranking, 1):
            scores[chunk] += (_FUSION + 1) / (_FUSION + rank) / len(rankings)
    best = sorted(scores, key=lambda chunk: -scores[chunk])
    return [replace(hits[chunk], score=round(scores[chunk], 4)) for chunk in best]
