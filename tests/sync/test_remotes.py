import os
from collections import Counter
from datetime import timedelta

import psutil
import pytest
from django.db import connection

from recovery.errors import Invalid
from sync import repositories
from sync.admin.forms import ChangeForm
from sync.git.addresses import parse_address, parse_branch
from sync.models import Repository
from sync.schedule import lifecycle
from tests.support.sshd import new_key
from tests.sync.origins import Origin

TOKEN = "s3cret-token"


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        (" HTTPS://Git.Example.test/a/b.git/ \n", "https://git.example.test/a/b.git"),
        ("https://ann:pw@git.example.test:8443/My Repo", "https://git.example.test:8443/My%20Repo"),
        ("git@git.example.test:a/b.git", "git@git.example.test:a/b.git"),
        ("ssh://git.example.test:2222/a/b.git", "ssh://git@git.example.test:2222/a/b.git"),
    ],
)
def test_an_address_is_read_as_people_paste_it(typed, url):
    assert parse_address(typed).url == url


@pytest.mark.parametrize(
    "url",
    [
        "--upload-pack=true",
        "ext::true",
        "fd::3",
        "helper::https://git.example.test/a",
        "git@helper::a",
        "ssh://-oProxyCommand=true/a",
        "-oProxyCommand=true@git.example.test:a",
        "git@git.example.test:-a",
        "git@git.example.test:a@[other]:b",
        "git://git.example.test/a",
        "http://git.example.test/a",
        "https:///a",
        "https://git.example.test:port/a",
        "https://git.example.test/a\nb",
        "git.example.test/a",
        "../relative",
        "",
    ],
)
def test_an_address_is_never_an_option_or_a_helper(url):
    with pytest.raises(Invalid, match=r"^url: "):
        parse_address(url)


@pytest.mark.parametrize("branch", ["-b", "a:b", "a b", "a..b", "*", "a.lock", "a/", "@{1}"])
def test_a_branch_is_never_an_option_or_a_refspec(branch):
    with pytest.raises(Invalid, match=r"^branch: "):
        parse_branch(branch)


def test_a_local_path_cannot_leave_the_roots(root, origin, tmp_path, track):
    outside = Origin(tmp_path / "origins-private")
    outside.commit({"a": "private"})
    (root / "link").symlink_to(outside.path)
    for url in (outside.path, root / "link", f"{root}/../origins-private", f"file://{outside.path}"):
        with pytest.raises(Invalid, match="BIDE_SYNC_LOCAL_ROOTS"):
            parse_address(str(url))

    repo = track(origin)
    origin.path.rename(root / "moved")
    origin.path.symlink_to(outside.path)
    repo.sync()
    assert (repo.failure_class, repo.find("private")) == ("access", [])


def test_https_keeps_the_credential_out_of_arguments_files_and_rows(origin, https, track, settings):
    revision = origin.commit({"a": "needle"})
    https.login, arguments = f"ann:{TOKEN}", []

    def note_arguments():
        for child in psutil.Process().children(recursive=True):
            arguments.append(" ".join(child.as_dict(["cmdline"])["cmdline"] or []))

    https.on_request = note_arguments
    repo = track(https.url(origin).replace("//", f"//{https.login}@"))
    assert (repo.last_ingested_rev, repo.url, repo.access_readiness) == (revision, https.url(origin), "ready")
    assert any("fetch" in line for line in arguments)
    with connection.cursor() as cursor:
        cursor.execute("SELECT r::text FROM bide_repository r")
        seen = [cursor.fetchone()[0], *arguments]
    seen += [str(file.read_bytes()) for file in settings.BIDE_SYNC_CACHE.rglob("*") if file.is_file()]
    assert not [text for text in seen if TOKEN in text or "Basic" in text]


def test_a_wrong_credential_url_or_branch_is_named(origin, https, track, caplog):
    origin.commit({"a": "needle"})
    https.login = f"x-access-token:{TOKEN}"
    repo = track(https.url(origin), credential="wrong-token")
    assert (repo.failure_class, repo.access_readiness) == ("access", "unreachable")
    assert "the credential is missing, wrong" in repo.stop_reason
    assert not [text for text in (repo.stop_reason, caplog.text) if "wrong-token" in text or "Basic" in text]

    repo.change(url=https.url(origin) + "-typo", credential=f" {TOKEN}\n")
    assert f"no repository at the URL {https.url(origin)}-typo" in repo.stop_reason
    repo.change(url=https.url(origin), branch="master")
    assert repo.stop_reason.startswith("The branch 'master' does not exist")
    assert repo.stop_reason.endswith("Its branches: main.")
    assert repo.consecutive_failures == 3
    repo.change(branch="refs/heads/main")
    assert (repo.status, repo.consecutive_failures, repo.stop_reason) == ("ok", 0, None)


def test_a_reference_reads_only_its_own_workspace(origin, https, track, settings, tmp_path):
    https.login = f"x-access-token:{TOKEN}"
    settings.BIDE_SYNC_CREDENTIALS = tmp_path
    repo = track(https.url(origin), credential_ref="forge")
    assert "cannot read the credential default/forge" in repo.stop_reason
    (tmp_path / "default").mkdir()
    (tmp_path / "default/forge").write_text(f"{TOKEN}\r\n")
    repo.sync()
    assert repo.status == "ok"
    with pytest.raises(Invalid, match="credential_ref"):
        repo.change(credential_ref="../other/forge")
    with pytest.raises(Invalid, match="Give a token as credential"):
        repo.change(credential_ref="ghp_" + "A1" * 18)


def test_a_lost_encryption_key_is_a_reason(origin, https, track, settings):
    repo = track(https.url(origin), credential=TOKEN)
    settings.SECRET_KEY = "another"
    repo.sync()
    assert "BIDE_ENCRYPTION_KEYS" in repo.stop_reason
    repo.change(credential=TOKEN)
    assert repo.status == "ok"


def test_a_credential_does_not_follow_a_move_to_another_host(origin, https, track):
    repo = track(https.url(origin), credential=TOKEN)
    repo.change(url=str(origin.path))
    assert repo.row.credential == ""


def test_a_private_key_is_never_sent_as_a_password(origin, https, track, tmp_path):
    new_key(tmp_path / "key")
    repo = track(https.url(origin), credential=(tmp_path / "key").read_text())
    assert ("is an SSH private key" in repo.stop_reason, https.requests) == (True, [])


def test_a_new_token_in_the_same_url_makes_an_attempt(origin, https, track):
    https.login = f"ann:{TOKEN}"
    repo = track(https.url(origin).replace("//", "//ann:expired@"))
    repo.change(url=https.url(origin), name="renamed")
    assert repo.consecutive_failures == 1
    repo.change(url=https.url(origin).replace("//", f"//{https.login}@"))
    assert repo.status == "ok"


def test_a_private_address_a_redirect_and_a_strange_certificate_are_refused(
    origin, https, track, settings, monkeypatch
):
    settings.BIDE_ALLOW_HOSTS = []
    repo = track(https.url(origin))
    assert ("BIDE_ALLOW_HOSTS" in repo.stop_reason, https.requests) == (True, [])

    settings.BIDE_ALLOW_HOSTS = [f"127.0.0.1:{https.port}"]
    https.redirect = f"https://127.0.0.1:{https.port}/elsewhere/info/refs?service=git-upload-pack"
    repo.sync()
    assert ("redirects" in repo.stop_reason, len(https.requests)) == (True, 1)

    monkeypatch.delenv("GIT_SSL_CAINFO")
    repo.sync()
    assert "certificate" in repo.stop_reason


def test_ssh_uses_its_own_key_and_remembers_the_host(origin, sshd, track, settings, tmp_path):
    settings.BIDE_ALLOW_HOSTS = [sshd.host]
    revision = origin.commit({"a": "needle"})
    repo = track(sshd.url(origin.path))
    assert "needs a credential" in repo.stop_reason
    stranger = new_key(tmp_path / "stranger")
    repo.change(credential=(tmp_path / "stranger").read_text())
    assert "the credential is missing, wrong" in repo.stop_reason
    repo.change(credential=TOKEN)
    assert "not an SSH private key" in repo.stop_reason

    repo.change(credential=sshd.key_file.read_text().replace("\n", "\r\n"))
    assert (repo.stop_reason, repo.last_ingested_rev, repo.row.host_key) == (None, revision, sshd.host_key)
    assert not list(settings.BIDE_SYNC_CACHE.rglob("key"))
    repo.change(host_key=f"some.host {stranger} a comment")
    assert "host key" in repo.stop_reason


@pytest.mark.slow
def test_a_stalled_pack_leaves_no_files_and_the_last_index(origin, https, track, settings):
    good = origin.commit({"a": "needle"})
    repo = track(https.url(origin))
    origin.commit({"a": "changed", "noise": os.urandom(600_000)})

    def disk_use():
        return sum(file.stat().st_size for file in settings.BIDE_SYNC_CACHE.rglob("*") if file.is_file())

    before = disk_use()
    https.stalls, settings.BIDE_SYNC_FETCH_TIMEOUT = True, "1.5s"
    for _ in range(5):
        repo.sync()
        assert "timed out" in repo.stop_reason and "BIDE_SYNC_FETCH_TIMEOUT" in repo.stop_reason
        assert disk_use() <= before + 1000
    assert (repo.consecutive_failures, repo.last_ingested_rev, repo.find("needle")) == (5, good, ["a"])
    https.stalls, settings.BIDE_SYNC_FETCH_TIMEOUT = False, "1h"
    repo.sync()
    assert repo.find("changed") == ["a"]


@pytest.mark.slow
def test_many_repositories_on_a_stopped_server_back_off_and_return_without_a_burst(
    origin, https, flows, monkeypatch
):
    starts, work = [], lifecycle._work

    def noted(slice):
        starts.append((slice.repository.name, slice.repository.heartbeat_at))
        work(slice)

    monkeypatch.setattr(lifecycle, "_work", noted)
    https.stop()
    for number in range(45):
        repositories.add_repository("default", f"repo-{number}", https.url(origin))
    flows.advance("1h")
    attempts = Counter(name for name, _ in starts)
    assert (len(attempts), max(attempts.values()) <= 2) == (45, True)
    assert "Nothing answers" in Repository.objects.first().stop_reason
    due = sorted(row.next_due_at for row in Repository.objects.all())
    assert due[-1] - due[0] > timedelta(minutes=10)

    https.start()
    while Repository.objects.filter(synced_at=None).exists():
        Repository.objects.exclude(synced_at=None).update(enabled=False)  # one success each is enough
        flows.advance("10m")
    times = [at for _, at in starts]
    assert all(fifth - first >= timedelta(seconds=1) for first, fifth in zip(times, times[4:], strict=False))


def test_syncs_in_flight_are_limited_for_each_host_and_in_all(origin, https, flows, settings, monkeypatch):
    settings.BIDE_LEASE = "1h"
    monkeypatch.setattr(lifecycle, "_work", lambda slice: None)  # each keeps its claim
    claimed = Repository.objects.exclude(attempt_id=None)
    for url, expected in ((https.url(origin), 4), (str(origin.path), 6)):
        for number in range(6):
            repositories.add_repository("default", f"{expected}-{number}", url)
        flows.advance("10s")
        assert claimed.count() == expected


@pytest.mark.parametrize("form", ["{}", "{}:", "{}:x-oauth-basic", ":{}"])
@pytest.mark.parametrize("token", ["gldt-s3cret", "ATCTT3x-s3cret_Tok3n-abc="])
def test_a_token_anywhere_before_the_host_becomes_the_credential(db, form, token):
    url = f"https://{form.format(token)}@git.example.test/a"
    row = repositories.add_repository("default", "a", url, enabled=False)
    assert (row.url, row.username, row.credential) == ("https://git.example.test/a", "", token)


@pytest.mark.parametrize(
    ("login", "shown"), [("s3cret", "(hidden)"), ("ghp_s3cret:x", "(hidden)"), ("ann:s3cret", "ann")]
)
def test_the_admin_shows_no_user_name_that_may_be_a_token(db, login, shown):
    row = repositories.add_repository("default", "a", f"https://{login}@git.example.test/a", enabled=False)
    form = ChangeForm(None, row)
    assert form["username"].value() == shown and "s3cret" not in str(form)
    assert "username" not in ChangeForm(form.initial, row).changed_data


def test_a_long_user_name_with_a_credential_stays_a_name(db):
    url = "https://DeployUser-at-123456789012@git.example.test/a"
    row = repositories.add_repository("default", "a", url, credential=TOKEN, enabled=False)
    assert (row.username, row.credential) == ("DeployUser-at-123456789012", TOKEN)
