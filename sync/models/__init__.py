"""Models for repositories and their search index."""

from sync.models.index import Chunk, Commit, Embedding, File, IndexWait, Skip, Space
from sync.models.repositories import Cause, Episode, Phase, Readiness, Repository, Status
