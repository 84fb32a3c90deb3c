"""Parsing git URLs. Git gets a URL rebuilt from its parts, so never an option or a remote helper."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from recovery.base.domains import ascii_domain
from recovery.base.http import is_allowed
from recovery.errors import Invalid
from recovery.values import checked_text
from sync.conf import conf

_PORTS = {"https": 443, "http": 80, "ssh": 22}
_HOST = re.compile(r"[a-z0-9_][a-z0-9_.-]{0,252}|[0-9a-f:]*:[0-9a-f:.]+")
_SSH_USER = re.compile(r"\w[\w.+-]*", re.ASCII)
_SCP = re.compile(r"([^@/:]+)@(\[[^\]/]+\]|[^@/:]+):(.+)")
_BAD_BRANCH = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock($|/)|^[-/]|[/.]$")
_FORMS = "write https://host/path, git@host:path, ssh://git@host/path or an absolute local path"


@dataclass(frozen=True)
class GitAddress:
    """A parsed git URL. A credential pasted with it is moved from `url` to `username` and `password`."""

    scheme: str
    url: str
    host: str = ""
    port: int = 0
    username: str = ""
    password: str = field(default="", repr=False)


def parse_address(given: str) -> GitAddress:
    """Parse a git URL or local path. No error message quotes it, since it may hold a token."""
    text = checked_text(given, "url", 2000).strip()
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise Invalid("url", "it cannot hold a control character")
    if text.startswith("/"):
        return _local(text)
    if text.lower().startswith("file:///"):
        return _local(unquote(text[len("file://") :]))
    if short := _SCP.fullmatch(text):
        user, host, path = short.groups()
        host = _checked_host(host.strip("[]"))
        return _ssh(f"{user}@{_bracketed(host)}:{path}", user, host, 22, path)
    return _remote(text)


def _remote(text: str) -> GitAddress:
    try:
        parts = urlsplit(text)
        port = parts.port or _PORTS[parts.scheme]
    except (ValueError, KeyError):
        raise Invalid("url", _FORMS) from None
    host = _checked_host(parts.hostname or "")
    place = _bracketed(host) + (f":{port}" if parts.port else "")
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    if parts.query or parts.fragment:
        raise Invalid("url", "give the address to clone, with no ? or # part")
    if parts.scheme == "ssh":
        if password:
            raise Invalid("url", "SSH takes a private key as the credential, not a password")
        user = user or "git"
        return _ssh(f"ssh://{user}@{place}{parts.path}", user, host, port, unquote(parts.path)[1:])
    if parts.scheme == "http" and not is_allowed(host, port):
        raise Invalid("url", f"use https://, or list {host} in BIDE_ALLOW_HOSTS to reach it unencrypted")
    url = f"{parts.scheme}://{place}{quote(parts.path.rstrip('/'), safe='/%~+@:')}"
    return GitAddress(parts.scheme, url, host, port, user, password)


def _checked_host(host: str) -> str:
    with suppress(UnicodeError):
        if _HOST.fullmatch(host := ascii_domain(host)):
            return host
    raise Invalid("url", f"it names no valid host: {_FORMS}")


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _ssh(url: str, user: str, host: str, port: int, path: str) -> GitAddress:
    # Git looks for a bracketed host anywhere in an address, so a path may have no bracket.
    if not _SSH_USER.fullmatch(user) or not path or re.search(r"^[-:]|[\[\]\x00-\x1f]", path):
        raise Invalid("url", f"its SSH user or path is not valid: {_FORMS}")
    return GitAddress("ssh", url, host, port)


def _local(text: str) -> GitAddress:
    """Check a local path against the allowed roots, after resolving links so that none leads out."""
    path = Path(os.path.realpath(checked_text(text, "url", 2000)))
    if not any(path.is_relative_to(root.expanduser().resolve()) for root in conf().sync_local_roots):
        raise Invalid("url", "a local path must lie in a folder that BIDE_SYNC_LOCAL_ROOTS lists")
    return GitAddress("file", str(path))


def parse_branch(given: str) -> str:
    """Validate a branch name. Empty means the remote's default branch."""
    branch = checked_text(given, "branch", blank=True).strip().removeprefix("refs/heads/")
    if _BAD_BRANCH.search(branch):
        raise Invalid("branch", f"git does not allow {branch!r} as the name of a branch")
    return "" if branch == "HEAD" else branch
