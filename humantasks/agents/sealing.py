"""What stands for a call's arguments in its run's history, where a short secret must not be guessable."""

import hmac
import secrets
from weakref import WeakKeyDictionary

from humantasks.agents.models import DigestKey
from recovery.runs.hot import Record
from recovery.runs.replay import Replay
from recovery.values import digest

_KEYS: WeakKeyDictionary[Replay, str] = WeakKeyDictionary()


def sealed(replay: Replay, arguments: str, effect: Record | None, round: Record | None, secret: bool) -> str:
    """A call that has an effect or a round on record keeps its form, whatever is marked secret today."""
    earlier = effect or round
    if (earlier and earlier.digest == digest(arguments)) or not (effect or secret):
        return arguments
    return hmac.new(_key(replay).encode(), arguments.encode(), "sha256").hexdigest()


def _key(replay: Replay) -> str:
    if replay not in _KEYS:
        keys, fresh = DigestKey.objects, {"key": secrets.token_urlsafe(32)}
        row = replay.query(keys.first) or replay.write(lambda: keys.get_or_create(fresh, id=1)[0])
        _KEYS[replay] = row.key
    return _KEYS[replay]
