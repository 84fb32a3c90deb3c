"""Digests of tool arguments for the history, keyed so that a short secret cannot be guessed."""

import hmac
import secrets

from humantasks.agents.models import DigestKey
from recovery.runs.extension import FlowPass, Record
from recovery.values import digest


def keyed_if_secret(
    flow: FlowPass, arguments: str, effect: Record | None, round: Record | None, secret: bool
) -> str:
    """The arguments, or their HMAC if secret. A recorded call keeps its form if `secret` changes."""
    earlier = effect or round
    if (earlier and earlier.digest == digest(arguments)) or not (effect or secret):
        return arguments
    key = flow.cached("digest key", lambda: _key(flow))
    return hmac.new(key.encode(), arguments.encode(), "sha256").hexdigest()


def _key(flow: FlowPass) -> str:
    keys, fresh = DigestKey.objects, {"key": secrets.token_urlsafe(32)}
    # The key is never exported, so an exported history cannot match a keyed digest.
    found = flow.query_or(keys.first, DigestKey(key=""))
    row: DigestKey = found or flow.write(lambda: keys.get_or_create(fresh, id=1)[0])
    return str(row.key)
