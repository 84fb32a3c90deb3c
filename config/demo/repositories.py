"""Waits for a commit to be indexed, then searches it."""

import bide


@bide.flow
def search_when_indexed(repo: str, query: str, revision: str | None = None) -> list[bide.Hit]:
    bide.indexed(repo, revision=revision, timeout="1d")
    return bide.search(query, repo=repo, limit=5)
