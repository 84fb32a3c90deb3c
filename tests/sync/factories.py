from django.utils import timezone

from sync.git.mirror import TreeEntry
from sync.index import editions
from sync.models import Repository


def indexed_repository(files, name="handbook", workspace="default"):
    """A searchable repository of these paths and texts, made with no git and never synced."""
    repository = Repository.objects.create(name=name, workspace_id=workspace, enabled=False)
    drafts = [
        editions.PreparedFile.of(TreeEntry.of(path.encode(), "1"), text.encode())
        for path, text in files.items()
    ]
    editions.save_files(repository, drafts)
    repository.edition, repository.last_ingested_rev, repository.synced_at = 1, "a" * 40, timezone.now()
    repository.save()
    return repository
