import pytest
import trustme

from sync import repositories
from sync.index.search import search_workspace
from sync.models import Repository
from sync.status import repository_state
from tests.support.sshd import sshd  # noqa: F401
from tests.sync.origins import GitServer, Origin
from tests.sync.provider import Provider


@pytest.fixture(autouse=True)
def root(settings, tmp_path):
    """The one folder whose repositories may be synced."""
    (tmp_path / "origins").mkdir()
    settings.BIDE_SYNC_LOCAL_ROOTS = [tmp_path / "origins"]
    settings.BIDE_SYNC_CACHE = tmp_path / "mirror cache"
    return (tmp_path / "origins").resolve()


@pytest.fixture
def origin(root):
    return Origin(root / "handbook")


@pytest.fixture
def provider(settings):
    server = Provider().start()
    settings.BIDE_EMBEDDINGS_URL, settings.BIDE_EMBEDDINGS_MODEL = server.url, "first"
    yield server
    server.stop()


@pytest.fixture
def https(root, settings, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("GIT_SSL_CAINFO", str(tmp_path / "authority.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    settings.BIDE_ALLOW_HOSTS = ["127.0.0.1"]
    server = GitServer(root, authority).start()
    yield server
    server.stop()


class Tracked:
    """A repository under test. Its attributes are those of its snapshot, read afresh."""

    def __init__(self, flows, id):
        self.flows, self.id = flows, id

    @property
    def row(self):
        return Repository.objects.get(id=self.id)

    def __getattr__(self, name):
        return getattr(repository_state(self.row), name)

    def sync(self):
        repositories.sync_now(self.id)
        self.flows.settle()

    def change(self, **given):
        repositories.change_repository(self.id, **given)
        self.flows.settle()

    def find(self, query):
        found = search_workspace(self.row.workspace_id, query, repository=str(self.id), limit=100)
        return [hit.path for hit in found.items]


@pytest.fixture
def track(flows):
    """Adds a repository, from an origin or a URL, and lets its first sync run."""

    def add(source, name="handbook", workspace="default", **given):
        url = source if isinstance(source, str) else str(source.path)
        tracked = Tracked(flows, repositories.add_repository(workspace, name, url, **given).id)
        flows.settle()
        return tracked

    return add
