import pytest

from recovery.base.invariants import INVARIANTS
from recovery.base.shutdown import set_draining
from tests.recovery.runners.support import Job, closed_port, end_all
from tests.support.sshd import sshd  # noqa: F401


@pytest.fixture
def folder(db, settings, tmp_path):
    """The local sandbox's. Whatever a test leaves running in it is ended."""
    launches = tmp_path / "launches"
    settings.BIDE_SANDBOXES = {"local": {"kind": "local", "folder": str(launches)}}
    with closed_port() as url:
        settings.BIDE_URL = url
        yield launches
        end_all(launches)
    set_draining(False)


@pytest.fixture
def job(flows, folder, ledger):
    yield lambda script, **options: Job(flows, folder, script, **options)
    assert [each.breach for each in INVARIANTS if each.rows().exists()] == []


@pytest.fixture
def far(sshd, folder, settings):  # noqa: F811
    """The options of the sandbox `far`, which shares the local one's folder."""
    options = {"kind": "ssh", "host": sshd.host, "port": sshd.port, "user": sshd.user, "folder": str(folder)}
    options |= {"host_key": sshd.host_key, "key_file": str(sshd.key_file)}
    settings.BIDE_SANDBOXES = {**settings.BIDE_SANDBOXES, "far": options}
    return options
