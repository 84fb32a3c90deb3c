from typing import Any

from django.contrib.auth import get_user_model
from django.core.management.base import CommandError, CommandParser

from recovery.auth.access import keys_like, revoke_keys
from recovery.management.base import BideCommand
from recovery.models import ApiKey


class Command(BideCommand):
    help = "Revoke an API key, or every key of a user. It holds from the next request."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("key", nargs="?", help="the key, or its start as the admin shows it")
        parser.add_argument("--user", help="revoke all of this user's keys")

    def handle(self, key: str | None, user: str | None, **_: Any) -> str:
        if key and not user:
            keys = ApiKey.objects.filter(keys_like(key))
            if keys.count() > 1:
                raise CommandError("Several keys start like that. Give the whole key, or use the admin.")
        elif user and not key:
            users: Any = get_user_model()
            keys = ApiKey.objects.filter(**{f"user__{users.USERNAME_FIELD}": user.strip()})
        else:
            raise CommandError("Give either a key or --user.")
        if not keys.exists():
            raise CommandError("There is no such key. The admin lists them under API keys.")
        count = revoke_keys(keys)
        return f"Keys revoked: {count}." if count else "Already revoked, so nothing was changed."
