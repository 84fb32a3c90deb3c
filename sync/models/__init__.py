"""Models for repositories and their search index."""

from sync.models.index import Chunk, Commit, Embedding, File, IndexWait, Space
from sync.models.repositories import Episode, Repository

__all__ = ["Chunk", "Commit", "Embedding", "Episode", "File", "IndexWait", "Repository", "Space"]
