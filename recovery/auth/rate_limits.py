"""Limits on how fast a key may call, and how often a password may be guessed."""

import math
from datetime import timedelta

from django.db.models import F
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext
from pydantic import Field

from recovery.auth.access import Caller
from recovery.base.conf import Settings
from recovery.base.redis_client import redis_client, redis_name, try_redis
from recovery.base.transactions import transition
from recovery.errors import BideError
from recovery.models import LoginCount

KEY_WINDOW_SECONDS = 60
LOGIN_WINDOW = timedelta(minutes=15)
# A name takes this many times more guesses from everywhere than from one address, so that one
# stranger cannot lock its owner out.
_NAME_LIMIT_FACTOR = 10


class ThrottleSettings(Settings):
    rate_limit: int = Field(60_000, ge=0)
    login_attempts: int = Field(10, ge=1)


class Throttled(BideError):
    status = 429
    code = "rate_limited"


def count_request(caller: Caller) -> None:
    """Count a request in Redis, and raise past the key's limit. With Redis unavailable, none is refused."""
    if caller.key is None or not (limit := caller.key.rate_limit or ThrottleSettings.get().rate_limit):
        return
    window, elapsed = divmod(int(timezone.now().timestamp()), KEY_WINDOW_SECONDS)
    name = redis_name(f"bide:rate:{caller.key.id}:{window}")
    replies: list[int] = []

    def count() -> None:
        pipeline = redis_client().pipeline()
        pipeline.incr(name)
        pipeline.expire(name, 2 * KEY_WINDOW_SECONDS)
        replies.extend(pipeline.execute())

    if try_redis(count) and replies[0] > limit:
        wait = KEY_WINDOW_SECONDS - elapsed
        raise Throttled(
            f"This key may make {limit:,} requests a minute. Try again in {wait} s.", retry_after=wait
        )


def _subjects(name: str, address: str) -> list[str]:
    name = name.strip().casefold()
    return [
        salted_hmac("bide.login", ascii(parts), algorithm="sha256").hexdigest()
        for parts in ([name], [name, address])
    ]


@transition
def count_login(name: str, address: str) -> None:
    """Count a sign-in before its password is checked, so that concurrent guesses are each counted.

    The counts are in PostgreSQL, since a flushed Redis must not give a guesser a fresh start.
    """
    now, allowed = timezone.now(), ThrottleSettings.get().login_attempts
    lapsed = LoginCount.objects.filter(resets_at__lte=now).select_for_update(skip_locked=True)
    LoginCount.objects.filter(pk__in=lapsed).delete()
    for subject, limit in zip(_subjects(name, address), (allowed * _NAME_LIMIT_FACTOR, allowed), strict=True):
        count, _ = LoginCount.objects.select_for_update().get_or_create(
            subject=subject, defaults={"resets_at": now + LOGIN_WINDOW}
        )
        if count.attempts >= limit:  # raising rolls back the other count too
            wait = math.ceil((count.resets_at - now).total_seconds())
            raise Throttled(
                gettext("Too many wrong passwords for this name. Try again in %d min.")
                % math.ceil(wait / 60),
                retry_after=wait,
            )
        count.attempts += 1
        count.save()


def count_successful_login(name: str, address: str) -> None:
    """Undo the count after a correct password. Guesses from other addresses stay counted."""
    everywhere, here = _subjects(name, address)
    LoginCount.objects.filter(subject=everywhere, attempts__gt=0).update(attempts=F("attempts") - 1)
    LoginCount.objects.filter(subject=here).delete()
