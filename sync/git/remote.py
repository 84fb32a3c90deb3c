"""Reaching a repository's remote. Credentials travel in the environment or a private file, never in argv."""

import base64
import re
import shlex
import socket
from pathlib import Path

from recovery.base import call_limits
from recovery.base.git_limits import FetchLimits
from recovery.base.http import is_allowed
from recovery.errors import Invalid
from sync.conf import conf
from sync.failures import SyncFailed
from sync.git.addresses import GitAddress, parse_address
from sync.git.command import GitError, GitTimeout, git
from sync.git.mirror import Mirror
from sync.models import Cause, Repository

HOST_KEY = re.compile(r"\b(?:ssh|ecdsa)-[\w@.-]+ AAAA[A-Za-z0-9+/=]+")
_LISTING_SECONDS = 60

# Git's error text (C locale) and its meaning. The text is never saved, since a remote can write it.
_REASONS = [
    (
        r"No space left|Disk quota|Read-only file system",
        Cause.STORAGE,
        "The worker's disk is full or read-only",
    ),
    (
        r"Host key verification failed|HOST IDENTIFICATION|no matching host key",
        Cause.ACCESS,
        "The SSH host key of {url} is not the saved one. If that is expected, clear or replace host_key",
    ),
    (
        r"Load key|invalid format|passphrase",
        Cause.ACCESS,
        "The credential for {url} is not an SSH private key without a passphrase",
    ),
    (
        r"Authentication failed|could not read (Username|Password)|error: 40[13]|Permission denied \(",
        Cause.ACCESS,
        "{url} refused access: the credential is missing, wrong or not allowed there, or the URL is wrong",
    ),
    (
        r"error: 30\d",
        Cause.ACCESS,
        "The URL {url} redirects, which is not followed. Give the final one, which often ends in .git",
    ),
    (
        r"not found|not appear to be a git repo|is this a git repo|not a git repo|error: 404",
        Cause.ACCESS,
        "There is no repository at the URL {url}, or the credential cannot see it",
    ),
    (
        r"certificate",
        Cause.ACCESS,
        "The TLS certificate of {url} is not trusted. For a private authority, set GIT_SSL_CAINFO",
    ),
    (
        r"(Failed to|Couldn't|Could not) connect|connect to host|Could not resolve",
        Cause.ACCESS,
        "Nothing answers at the URL {url}",
    ),
    (r"error: (5\d\d|429)", Cause.ACCESS, "The server of {url} is failing or limiting requests"),
    (r"too slow|RPC failed|early EOF|unexpected disconnect", Cause.GIT, "The transfer from {url} broke off"),
]


def explain(stderr: str, url: str) -> SyncFailed | None:
    for pattern, cause, reason in _REASONS:
        if re.search(pattern, stderr.replace(url, "")):
            return SyncFailed(cause, reason.format(url=url) + ".")
    return None


class Remote:
    def __init__(self, repository: Repository, mirror: Mirror) -> None:
        try:
            self.address = parse_address(repository.url)  # what is allowed may have changed
        except Invalid as error:
            raise SyncFailed(Cause.ACCESS, f"The URL is no longer allowed ({error}).") from None
        self._repository, self._mirror = repository, mirror
        self._limits = FetchLimits(mirror.folder, conf().sync_max_fetch, "BIDE_SYNC_MAX_FETCH")
        self._known_hosts = mirror.scratch / "known_hosts"
        ways = {"file": self._local, "ssh": self._ssh, "https": self._http, "http": self._http}
        self._environment = {"GIT_ALLOW_PROTOCOL": self.address.scheme} | ways[self.address.scheme]()

    def branches(self) -> tuple[dict[str, str], str]:
        """The revision of each branch, and the name of the default one."""
        url = self.address.url
        try:
            listing = self._git(_LISTING_SECONDS, "ls-remote", "--symref", "--", url, "HEAD", "heads/*")
        except GitTimeout:
            raise SyncFailed(Cause.ACCESS, f"{url} listed no branches in {_LISTING_SECONDS} s.") from None
        except GitError:
            raise SyncFailed(Cause.ACCESS, f"Git cannot read a repository at the URL {url}.") from None
        text = listing.decode(errors="replace")
        heads = re.findall(r"^([0-9a-f]{40}|[0-9a-f]{64})\trefs/heads/(.{1,255})$", text, re.MULTILINE)
        default = re.search(r"^ref: refs/heads/(.+)\tHEAD$", text, re.MULTILINE)
        return {name: revision for revision, name in heads}, default[1] if default else ""

    def fetch(self, branch: str) -> str:
        """Fetch a branch and return its revision, which a push may have moved since `branches`."""
        url, refspec = self.address.url, f"+refs/heads/{branch}:refs/tracked"
        limit = conf().sync_fetch_timeout.total_seconds()
        try:
            self._git(limit, "fetch", "--quiet", "--no-tags", "--update-shallow", "--", url, refspec)
        except GitTimeout:
            raise SyncFailed(
                Cause.GIT,
                f"Fetching from {url} timed out after {limit:g} s. Git cannot resume a fetch, "
                "so if the repository is large, raise BIDE_SYNC_FETCH_TIMEOUT.",
            ) from None
        return git(self._mirror.folder, "rev-parse", "--verify", "refs/tracked^{commit}").decode().strip()

    @property
    def host_key(self) -> str:
        """The host key that the SSH server showed, to be required from now on."""
        return (
            "\n".join(HOST_KEY.findall(self._known_hosts.read_text())) if self.address.scheme == "ssh" else ""
        )

    def _git(self, seconds: float, *arguments: str) -> bytes:
        folder = self._mirror.folder
        try:
            return git(
                folder, *arguments, environment=self._environment, seconds=seconds, check=self._check_size
            )
        except GitError as error:
            raise explain(error.stderr, self.address.url) or error from None

    def _check_size(self, pid: int) -> None:
        if excess := self._limits.excess(pid):
            raise SyncFailed(Cause.GIT, f"The repository is too large: {self.address.url} {excess}.")

    def _local(self) -> dict[str, str]:
        if not Path(self.address.url).is_dir():  # or git would try the name with .git, outside the check
            raise SyncFailed(Cause.ACCESS, f"There is no repository at the URL {self.address.url}.")
        return {}

    def _http(self) -> dict[str, str]:
        options = {}
        if (pinned := _public_address(self.address)) and ":" not in self.address.host:
            options["http.curloptResolve"] = f"{self.address.host}:{self.address.port}:{pinned}"
        if token := _credential(self._repository).strip():
            if "PRIVATE KEY-----" in token:  # as after a move from SSH: the server must never see it
                problem = "is an SSH private key. Give a token, or the SSH address"
                raise SyncFailed(Cause.ACCESS, f"The credential for {self.address.url} {problem}.")
            pair = f"{self._repository.username or 'x-access-token'}:{token}"
            options["http.extraHeader"] = f"Authorization: Basic {base64.b64encode(pair.encode()).decode()}"
        variables = {"GIT_CONFIG_COUNT": str(len(options))}
        for number, (name, value) in enumerate(options.items()):
            variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        return variables

    def _ssh(self) -> dict[str, str]:
        """The environment for SSH. It never uses the worker's own keys, agent or configuration."""
        pinned = _public_address(self.address)
        lines = _credential(self._repository).split("\n")
        if not any(lines):
            raise SyncFailed(Cause.ACCESS, f"{self.address.url} needs a credential: an SSH private key.")
        self._mirror.scratch.mkdir(0o700, exist_ok=True)
        key = self._mirror.scratch / "key"
        key.touch(0o600)
        key.write_text("\n".join(line.strip() for line in lines).strip() + "\n")
        known = self._repository.host_key.splitlines()
        self._known_hosts.write_text("".join(f"remote {line}\n" for line in known))
        options = {
            "HostName": pinned.strip("[]") or self.address.host,
            "IdentityFile": f'"{key}"',
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "PreferredAuthentications": "publickey",
            "BatchMode": "yes",
            "HostKeyAlias": "remote",
            "UserKnownHostsFile": f'"{self._known_hosts}"',
            "GlobalKnownHostsFile": "/dev/null",
            "StrictHostKeyChecking": "yes" if known else "accept-new",
            "UpdateHostKeys": "no",
            "ConnectTimeout": "20",
            "ServerAliveInterval": "20",
        }
        command = ["ssh", "-F", "/dev/null", *(f"-o{name}={value}" for name, value in options.items())]
        return {"GIT_SSH_COMMAND": shlex.join(command), "GIT_SSH_VARIANT": "ssh"}


def _public_address(address: GitAddress) -> str:
    """Resolve the host to a checked public IP, so git does not look it up again. Empty if allowed."""
    from requests_hardened.ip_filter import InvalidIPAddress, get_ip_address

    if is_allowed(address.host, address.port):
        return ""
    try:
        with call_limits.limited(_LISTING_SECONDS):
            found, _ = call_limits.wait_for(lambda: get_ip_address(address.host, address.port, False))
    except InvalidIPAddress:
        problem = "is a private address. To allow it, list the host in BIDE_ALLOW_HOSTS"
    except (socket.gaierror, TimeoutError, UnicodeError):
        problem = "does not resolve"
    else:
        return f"[{found}]" if found.version == 6 else str(found)
    raise SyncFailed(Cause.ACCESS, f"The host of the URL {address.url} {problem}.")


def _credential(repository: Repository) -> str:
    if not repository.credential_ref:
        return str(repository.credential)
    name = f"{repository.workspace_id}/{repository.credential_ref}"
    if folder := conf().sync_credentials:
        try:
            return (folder / name).read_text("utf-8-sig")
        except (OSError, UnicodeError):
            pass
    raise SyncFailed(Cause.ACCESS, f"The worker cannot read the credential {name} in BIDE_SYNC_CREDENTIALS.")
