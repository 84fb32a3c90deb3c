import os
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import timedelta

import psutil
import pytest
import trustme
from django.db import transaction
from django.utils import timezone

import bide
from recovery.admin.pages import page_url
from recovery.base.durations import format_moment
from recovery.base.shutdown import set_draining
from recovery.deadlines import queues
from recovery.runners import bootstrap, sources
from recovery.runners.models import Launch
from recovery.runs.status import progress_note
from tests.recovery.runners.support import FAMILY, HOLD, STARTED, family, is_alive, starts
from tests.support.flows import as_flow
from tests.support.ledger import eventually
from tests.sync.origins import GitServer


def git(folder, *arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", "-C", folder, *who, *arguments], text=True).strip()


@pytest.fixture
def repository(tmp_path):
    path = tmp_path / "a repository"
    path.mkdir()
    git(path, "init", "-q", "-b", "main")
    for version in ("one", "two"):
        (path / "version").write_text(version)
        git(path, "add", ".")
        git(path, "commit", "-qm", version)
        git(path, "tag", "-am", version, version)
    (path / "version").write_text("not committed")
    return path


def test_the_run_parks_and_gets_the_exit_code_the_output_and_the_files(job, folder):
    script = f"{HOLD}; echo out; echo err >&2; mkdir d; printf '\\377\\0' > d/a.bin; echo x > '[é] b'; exit 3"
    one = job(script, files=["d/*.bin", "[é] b", "absent"])
    assert (one.run.status, one.run.row.attempt_id) == ("waiting", None)
    assert one.run.reason == "It is waiting for sh to finish in the sandbox local."
    assert (one.launch.state, one.launch.attempt, one.launch.generation) == ("running", 1, 1)
    runner = one.launch.identity["pid"]

    files = {"d/a.bin": b"\xff\0", "[é] b": b"x\n"}
    assert one.finish() == bide.LaunchResult(3, "out\nerr\n", files, {"absent": "No file matches."})
    assert one.launch.cleaned_at and not one.launch.request
    assert list(folder.iterdir()) == [] and not is_alive(runner)


def test_a_command_gets_only_the_environment_it_is_given_and_its_arguments_stay_text(job):
    odd = "$(touch x); 'é\" \n*"
    script = f'env -0 > env; cat /proc/$PPID/environ > parent; printf %s "$0"; {HOLD}'
    one = job(["sh", "-c", script, odd], env={"LEDGER": os.environ["LEDGER"], "TOKEN": "s3cret"}, files="*")
    assert "s3cret" not in str(Launch.objects.values().get())
    assert not any(b"s3cret" in file.read_bytes() for file in one.root.path.iterdir() if file.is_file())
    result = one.finish()
    names = {entry.partition(b"=")[0].decode() for entry in result.files["env"].split(b"\0") if entry}
    ours = {"PATH", "BIDE_LAUNCH", "BIDE_ATTEMPT", "BIDE_RUNNER"}
    assert names - {"PWD", "SHLVL", "_"} == {"LEDGER", "TOKEN", *ours}
    assert (result.output, result.files["parent"]) == (odd, b"")


@pytest.mark.parametrize(
    ("argv", "code", "output"),
    [
        (["no-such-program"], 127, "no-such-program: No such file or directory\n"),
        (["/"], 126, "/: Permission denied\n"),
        (["sh", "-c", "kill -9 $$"], -9, ""),
        (["sh", "-c", "cat; printf 'a\\0\\377'"], 0, "a\0\ufffd"),
    ],
)
def test_every_way_to_end_is_a_result(job, argv, code, output):
    result = job(argv).finish()
    assert (result.exit_code, result.output) == (code, output)


def test_output_is_bounded_and_a_file_too_large_to_return_is_kept_for_a_day(job, flows):
    one = job("seq 1000000 | tee big; mkfifo pipe; echo ok > small", files=["big", "small", "pipe"])
    result = one.finish()
    assert len(result.output) == 64 * 1024 and result.output.endswith("999999\n1000000\n")
    assert one.launch.output_bytes == 6_888_896
    assert result.files == {"small": b"ok\n"} and str(one.root.work) in result.omitted["big"]
    flows.advance("23h")
    assert (one.root.work / "big").exists()
    flows.advance("2h")
    assert not one.root.path.exists()


def test_a_folder_is_copied_as_it_is_less_bides_own_data(job, tmp_path, settings, monkeypatch):
    monkeypatch.setattr(bootstrap, "CHUNK_BYTES", 2000)
    source = tmp_path / "my project"
    settings.BIDE_DATA = source / ".bide"
    (source / ".bide").mkdir(parents=True)
    (source / ".bide/secrets").write_text("SECRET_KEY")
    (source / "empty").mkdir()
    (source / "noise").write_bytes(noise := os.urandom(3000))
    (source / "run").write_text("#!/bin/sh\nls -A; readlink link; rm run; chmod 500 empty .")
    (source / "run").chmod(0o755)
    (source / "link").symlink_to("/nowhere")
    os.mkfifo(source / "pipe")

    one = job(["./run"], source=source, files="noise")
    result = one.finish()
    assert result.output.split() == ["empty", "link", "noise", "run", "/nowhere"]
    assert result.files == {"noise": noise}
    assert (source / "run").exists() and one.launch.cleaned_at


@pytest.mark.slow
@pytest.mark.parametrize(
    ("revision", "version"),
    [("HEAD", "two"), ("one", "one"), ("main~1", "one"), ("HEAD~1", "one"), (8, "one")],
)
def test_a_git_revision_is_checked_out(job, repository, revision, version):
    commit = git(repository, "rev-parse", f"{version}^{{commit}}")
    source = bide.GitRevision(repository, commit[:revision] if revision == 8 else revision)
    one = job("cat version; git status --short; echo; git rev-parse HEAD", source=source)
    assert one.finish().output.split() == [version, commit]
    assert one.launch.preparation["commit"] == commit


def test_a_second_preparation_uses_the_commit_that_the_first_chose(job, repository, flows, monkeypatch):
    def full_disk(*_):
        raise OSError

    with monkeypatch.context() as patch:
        patch.setattr(sources, "pack", full_disk)
        one = job("cat version", source=bide.GitRevision(repository, "main"))
    git(repository, "commit", "-qam", "three")
    flows.advance("3s")
    assert one.finish().output == "two"


def test_a_source_that_is_damaged_on_the_way_is_sent_again(job, flows, monkeypatch, repository):
    with monkeypatch.context() as patch:
        patch.setattr(
            sources, "pack", lambda snapshot, archive, pause: archive.write_text("cut") and "0" * 64
        )
        one = job(STARTED, source=repository)
    assert "its digest differs" in one.launch.stop_reason and one.launch.attempt == 0
    flows.advance("3s")
    assert one.finish().exit_code == 0


def test_a_source_that_is_not_there_fails_the_launch_and_names_the_cause(
    job, repository, flows, folder, settings
):
    assert "/no/such is not a folder" in job("true", source="/no/such").run.reason
    assert "no such revision" in job("true", source=bide.GitRevision(repository, "v9")).run.reason
    away = job("true", source=bide.GitRevision(settings.BIDE_URL.replace("//", "//ann:s3cret@") + "/x.git"))
    assert away.run.status == "waiting" and "Git could not get the source" in away.launch.stop_reason
    flows.advance("1m")
    assert away.run.status == "failed" and "LaunchFailed" in away.run.reason
    assert "s3cret" not in away.run.reason + str(list(Launch.objects.values()))
    assert list(folder.iterdir()) == []


@pytest.fixture
def remote(repository, tmp_path, monkeypatch):
    """Serves the repository over HTTPS, to a user whose own helper stores whatever works."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (tmp_path / ".gitconfig").write_text("[credential]\nhelper = store\n")
    for name, value in {
        "GIT_SSL_CAINFO": tmp_path / "ca.pem",
        "HOME": tmp_path,
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, str(value))
    repository.rename(tmp_path / "shop")
    server = GitServer(tmp_path, authority).start()
    yield server
    server.stop()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("ann:s3cret", "ann:s3cret"),
        ("ann:s3cret%20%25s/$x'", "ann:s3cret %s/$x'"),
        ("s3cret", "s3cret:"),
        ("s3cret:", "s3cret:"),
        (":s3cret", "x-access-token:s3cret"),
    ],
)
def test_a_password_reaches_its_server_and_no_process_s_arguments(job, remote, tmp_path, typed, meant):
    seen, remote.login = [], meant

    def note_arguments():
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                seen.append(" ".join(child.cmdline()))

    remote.on_request = note_arguments
    one = job("cat version", source=bide.GitRevision(f"https://{typed}@127.0.0.1:{remote.port}/shop"))
    assert one.finish().output == "two"
    assert any("remote-https" in line for line in seen) and not any("s3cret" in line for line in seen)
    assert not (tmp_path / ".git-credentials").exists()


@pytest.mark.parametrize(
    "url",
    [
        "https://s3cret-token@{}/shop",
        "https://ann:s3cret@{}/shop",
        "https://{}/shop?private_token=s3cret",
        "ssh://ann:s3cret@{}/shop",
        "git://s3cret@{}/shop",
    ],
)
def test_no_error_repeats_a_credential(remote, tmp_path, url):
    remote.login, source = "ann:other", bide.GitRevision(url.format(f"127.0.0.1:{remote.port}"))
    (tmp_path / "out").mkdir()
    with pytest.raises(bide.LaunchFailed) as failed:
        sources.check_out(source, tmp_path / "out", lambda: None)
    shown = f"{failed.value} {source}"
    assert "s3cret" not in shown and "YW5uOnMzY3JldA" not in shown  # the server echoes the header
    assert bool(remote.requests) == (url.startswith("https") and "?" not in url)


def test_a_name_with_no_password_is_left_to_the_users_own_helper(job, remote, tmp_path):
    remote.login = "ann:stored"
    (tmp_path / ".git-credentials").write_text(f"https://ann:stored@127.0.0.1:{remote.port}\n")
    one = job("cat version", source=bide.GitRevision(f"https://ann@127.0.0.1:{remote.port}/shop"))
    assert one.finish().output == "two"


@pytest.mark.parametrize("drained", [False, True])
def test_a_copy_that_hangs_times_out_and_holds_up_no_shutdown(job, repository, monkeypatch, drained):
    released = threading.Event()

    def hang(*_):
        set_draining(drained)
        released.wait()

    monkeypatch.setattr(sources.shutil, "copy2", hang)
    monkeypatch.setattr(sources, "SNAPSHOT_SECONDS", 600 if drained else 0.5)
    try:
        one = job(STARTED, source=repository)
    finally:
        released.set()
    if drained:
        assert (one.launch.state, one.launch.attempt_id) == ("preparing", None)
    else:
        assert one.run.status == "failed" and f"Copying the source {repository} took over" in one.run.reason


def test_a_source_over_the_limit_is_refused(job, repository, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES", 100)
    assert "over the limit" in job("true", source=repository).run.reason


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"argv": "make test"}, "argv: give a list"),
        ({"argv": []}, "argv: give a list"),
        ({"argv": ["a", None]}, "argv.1: it must be text"),
        ({"argv": ["a\0"]}, "NUL"),
        ({"argv": ["a", "é" * 70_000]}, "under 128 KiB"),
        ({"env": {"A=B": "c"}}, "cannot hold ="),
        ({"env": {"A": None}}, "env.A: it must be text"),
        ({"env": {"BIDE_LAUNCH": "x"}}, "Bide sets BIDE_LAUNCH"),
        ({"files": ["../x"]}, "inside the working folder"),
        ({"files": ["/etc/hostname"]}, "inside the working folder"),
        ({"files": ["**.txt"]}, "must stand alone"),
        ({"source": "https://example.com/x.git"}, "bide.GitRevision"),
        ({"source": bide.GitRevision(".", "--all")}, "source.revision"),
        ({"sandbox": "mars"}, "choose one of local"),
        ({"timeout": "soon"}, "timeout: write a duration"),
        ({"timeout": 0}, "above zero"),
    ],
)
def test_bad_arguments_fail_before_anything_is_saved(flows, folder, arguments, complaint):
    run = flows.start(as_flow(lambda: bide.launch(**{"argv": ["true"], **arguments})))
    assert run.status == "failed" and complaint in run.reason
    assert not Launch.objects.exists()


def test_a_deploy_may_rotate_a_secret_while_the_command_runs(job):
    env = {"TOKEN": "old"}
    one = job('echo "$TOKEN"', env=env)
    env["TOKEN"] = "new"
    assert one.finish().output == "old\n"


def test_cancel_ends_the_whole_tree_and_nothing_else(job, flows, folder):
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        one = job(f"{FAMILY} echo bye; sleep 600")
        pids = [*family(), one.launch.identity["pid"]]
        flows.cancel(one.run)
        assert not any(map(is_alive, pids)) and bystander.poll() is None
        bystander.kill()
    assert one.launch.state == "cancelled" and list(folder.iterdir()) == []


@pytest.mark.slow
def test_the_runner_enforces_the_timeout_without_bide_and_kills_what_ignores_sigterm(job):
    one = job(f"trap '' TERM; {FAMILY} sleep 600", timeout="3s")
    pids = family()
    eventually(lambda: one.root.read("exit"))
    assert not any(map(is_alive, pids))
    one.look()
    assert one.launch.state == "timed_out" and "TimedOut" in one.run.reason


def test_a_result_reached_in_time_is_not_lost_to_an_outage_longer_than_the_timeout(job, flows):
    one = job("echo done", timeout="1h")
    flows.jump("3h")
    assert one.finish().output == "done\n"


def test_what_a_command_leaves_behind_is_ended_before_its_result_is_given(job):
    one = job(FAMILY)
    pids = family()
    eventually(lambda: one.root.read("exit"))
    assert not any(map(is_alive, pids))


def test_a_launch_that_loses_a_race_is_ended(flows, folder, ledger):
    def slow():
        return bide.launch(["sh", "-c", f"{STARTED}; sleep 600"], env={"LEDGER": ledger.folder})

    run = flows.start(as_flow(lambda: bide.race(slow, lambda: bide.receive("enough"))))
    eventually(starts)
    flows.signal("enough")
    assert run.status == "succeeded" and list(folder.iterdir()) == []
    assert not is_alive(Launch.objects.get(state="cancelled").identity["pid"])


def test_the_helper_refuses_what_it_cannot_keep(job):
    script = """
    head -c 70000 /dev/zero | tr '\\0' x | "$BIDE_RUNNER" checkpoint - || echo refused
    printf '\\377' | "$BIDE_RUNNER" checkpoint - || echo refused
    "$BIDE_RUNNER" tool '' || echo refused
    "$BIDE_RUNNER" || echo refused
    """
    output = job(script).finish().output
    assert output.count("refused") == 4
    assert all(words in output for words in ("at most 64 KiB", "UTF-8", "a name of 1 to 200", "usage:"))


def test_a_pattern_that_cannot_be_searched_for_does_not_lose_the_result(job):
    result = job("echo ok > small; exit 4", files=["x" * 300, "small"]).finish()
    assert (result.exit_code, result.files, list(result.omitted)) == (4, {"small": b"ok\n"}, ["x" * 300])


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://ann:s3/cr+et=@git.example.test/a", "https://git.example.test/a"),
        ("https://ann@example.test:s3cret@git.example.test/a", "https://git.example.test/a"),
        ("https://s3cret@git.example.test:8443/a@b", "https://git.example.test:8443/a@b"),
        ("https://git.example.test:8443/a@b", "https://git.example.test:8443/a@b"),
    ],
)
def test_a_source_is_shown_without_its_password(url, shown):
    assert str(bide.GitRevision(url)) == f"{shown} at HEAD"


def test_a_run_tells_its_launchs_time_limit(job, admin_client):
    one = job(HOLD, timeout="2h")
    limit = format_moment(one.launch.times_out_at)
    assert f"in the sandbox local, until {limit}." in one.run.reason
    assert "its time is up in" in progress_note(one.run.row)
    assert (
        f"is stopped at {limit}, its time limit." in admin_client.get(page_url(one.launch)).content.decode()
    )
    one.finish()


def test_a_launch_that_has_not_begun_tells_why_and_its_limit(flows):
    queues.pause(["io"])
    run = flows.start(as_flow(lambda: bide.launch(["true"], timeout="2h").exit_code))
    assert "The io queue was paused" in run.reason
    assert "Its time limit of 2 h counts from when the work begins." in progress_note(run.row)
    Launch.objects.update(stop_reason="ssh: no route to host")
    assert "is held up. ssh: no route to host." in run.reason


def test_a_launch_that_has_stopped_reporting_says_since_when(job, flows):
    one = job(HOLD)
    assert "has not reported since" not in one.run.reason
    with transaction.atomic():  # which keeps the launch's own reports out meanwhile
        now = timezone.now()
        Launch.objects.update(reported_at=now, lease_expires_at=now - timedelta(minutes=1))
        assert f"has not reported since {format_moment(now)}." in one.run.reason
        transaction.set_rollback(True)
    one.finish()
