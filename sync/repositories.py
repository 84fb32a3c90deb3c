"""Adding, changing, deleting and syncing repositories, for the API, the admin and webhooks."""

import re
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from django.utils import timezone

from engagement.models import new_secret
from recovery.base.transactions import transition
from recovery.deadlines.arm import arm, disarm
from recovery.errors import Conflict, Invalid, NotFound
from recovery.values import checked_text
from sync.git.addresses import parse_address, parse_branch
from sync.git.remote import HOST_KEY
from sync.models import Readiness, Repository, Space
from sync.schedule import canary
from sync.schedule.cleanup import CLEANUP
from sync.schedule.deadlines import DUE
from sync.schedule.lifecycle import CLAIMS, save_schedule
from sync.schedule.locks import lock_repository, lock_schedule
from sync.schedule.waits import FAN_OUT

_MAX_SECRET = 20_000
_PREFIXES = "gh[a-z]_|github_pat_|gl(pat|dt|cbt|oas)-"
_TOKEN = re.compile(rf"{_PREFIXES}|\w{{32}}")
_CERTAIN_TOKEN = re.compile(rf"({_PREFIXES})(?=.*[A-Z0-9])[\w-]{{16}}|[0-9a-f]{{40}}$")
_LIKELY_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Z])[\w.=+/~-]{24,}$")
_NO_PASSWORD = "x-oauth-basic"  # GitHub's filler after a token given as the user name
_CONNECTION = ("url", "branch", "username", "credential_ref", "host_key", "enabled")


def _locked(repository_id: UUID) -> Repository:
    repository = lock_repository(repository_id)
    if repository is None:
        raise NotFound("The repository has been deleted.")
    return repository


@transition
def add_repository(workspace: str, name: str, url: str, **given: Any) -> Repository:
    """Add a repository. Its first sync is due at once."""
    lock_schedule()
    repository = Repository(workspace_id=workspace, webhook_secret=new_secret())
    _apply(repository, {"name": name, "url": url, **given})
    save_schedule(repository)
    return repository


@transition
def change_repository(repository_id: UUID, **given: Any) -> Repository:
    """Change a repository. New connection settings restart its sync, and keep its failure count."""
    repository = _locked(repository_id)
    before = [getattr(repository, name) for name in _CONNECTION]
    # A URL may bring a new token, and yet be saved as the same text.
    new_token = "credential" in given or given.get("url", repository.url) != repository.url
    _apply(repository, given)
    if new_token or before != [getattr(repository, name) for name in _CONNECTION]:
        CLAIMS.clear(repository)
        repository.phase, repository.attempts, repository.scheduled_at = "", 0, timezone.now()
        repository.access_readiness, repository.sync_again = Readiness.UNKNOWN, False
    if not repository.enabled:
        canary.leave(repository)
    save_schedule(repository)
    return repository


def _apply(repository: Repository, given: Mapping[str, Any]) -> None:
    if "name" in given:
        repository.name = _unique_name(repository, given["name"])
    if "branch" in given:
        repository.branch = parse_branch(given["branch"])
    if "enabled" in given:
        repository.enabled = given["enabled"]
    if "url" in given:
        _set_url(repository, given["url"], bool(given.get("credential") or given.get("credential_ref")))
    if "username" in given:
        repository.username = checked_text(given["username"], "username", blank=True).strip()
    if given.get("credential") and given.get("credential_ref"):
        raise Invalid("credential", "give it or credential_ref, not both")
    if "credential_ref" in given:
        reference = given["credential_ref"].strip()
        if not re.fullmatch(r"(\w[\w.-]{0,99})?", reference, re.ASCII):
            raise Invalid("credential_ref", "it is a file's name, of letters, digits, dots, - and _")
        if reference != repository.credential_ref and _CERTAIN_TOKEN.match(reference):
            raise Invalid("credential_ref", "it is a file's name, and is shown. Give a token as credential")
        repository.credential_ref = reference
        if reference:
            repository.credential = ""
    if "credential" in given:
        repository.credential = checked_text(
            given["credential"], "credential", _MAX_SECRET, blank=True
        ).strip()
        if repository.credential:
            repository.credential_ref = ""
    if "host_key" in given:
        keys = HOST_KEY.findall(checked_text(given["host_key"], "host_key", _MAX_SECRET, blank=True))
        if given["host_key"].strip() and not keys:
            raise Invalid("host_key", "give lines as ssh-keyscan prints them, such as ssh-ed25519 AAAA…")
        repository.host_key = "\n".join(keys)
    if "webhook_secret" in given:
        repository.webhook_secret = checked_text(given["webhook_secret"], "webhook_secret").strip()


def _unique_name(repository: Repository, given: str) -> str:
    name = checked_text(given, "name", 100).strip()
    others = Repository.objects.filter(workspace_id=repository.workspace_id).exclude(id=repository.id)
    for other in others.filter(name__iexact=name):
        raise Conflict(f"The workspace already has a repository named {other.name}.", id=other.id)
    return name


def may_be_token(repository: Repository) -> bool:
    """Whether the saved user name could be a token that was written in its place, and so is not shown."""
    name, is_alone = repository.username, not (repository.credential or repository.credential_ref)
    is_filled = repository.credential == _NO_PASSWORD
    return bool(name and (is_alone or is_filled or _TOKEN.match(name) or _LIKELY_TOKEN.match(name)))


def _set_url(repository: Repository, url: str, credential_given: bool) -> None:
    if repository.url and url == repository.url:
        return
    address = parse_address(url)
    if address.host != repository.host:  # a stored secret is never sent to another host
        repository.username = repository.credential = repository.credential_ref = repository.host_key = ""
    repository.url, repository.host = address.url, address.host
    is_alone = not (credential_given or repository.credential or repository.credential_ref)
    is_token = _TOKEN.match(address.username) or (is_alone and _LIKELY_TOKEN.match(address.username))
    if address.password == _NO_PASSWORD or (is_token and not address.password):
        repository.credential, repository.credential_ref = address.username, ""
    elif address.password:
        repository.username = checked_text(address.username, "url", blank=True)
        repository.credential, repository.credential_ref = address.password, ""
    elif address.username:
        repository.username = checked_text(address.username, "url")


@transition
def delete_repository(repository_id: UUID) -> None:
    """Delete a repository. It leaves search at once; deadlines remove its index and end its waits."""
    repository = _locked(repository_id)
    canary.leave(repository)
    CLAIMS.clear(repository)
    Repository.objects.filter(id=repository_id).delete()
    disarm(DUE, repository_id)
    for kind in (CLEANUP, FAN_OUT):
        arm(kind, repository_id, workspace=repository.workspace_id)


@transition
def sync_now(repository_id: UUID) -> Repository:
    """Make one attempt now, even during a backoff. Only its result changes the failure count."""
    repository = _locked(repository_id)
    if not repository.enabled:
        raise Conflict("The repository is disabled. Enable it first.")
    _bring_forward(repository)
    return repository


@transition
def pushed(repository_id: UUID, ref: str, revision: str) -> str:
    """Handle a push webhook. Returns `scheduled`, `deferred` or `ignored`."""
    repository = _locked(repository_id)
    branch = repository.branch or repository.tracked_branch
    if not repository.enabled or (branch and ref != f"refs/heads/{branch}"):
        return "ignored"
    if revision == repository.last_ingested_rev and not repository.target_rev and not repository.phase:
        return "ignored"
    if repository.consecutive_failures and not repository.phase:
        return "deferred"
    _bring_forward(repository)
    return "scheduled"


def _bring_forward(repository: Repository) -> None:
    if repository.phase:  # it may have fetched already, so another follows if it succeeds
        repository.sync_again = True
    else:
        repository.scheduled_at = min(repository.scheduled_at, timezone.now())
    save_schedule(repository)


@transition
def embed_again() -> None:
    """Re-embed each repository at its next sync, for a model that has changed under its old name."""
    Space.objects.update(retired=True)
