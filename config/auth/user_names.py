"""User names in Bide's own service. Django's rule refuses o'brien, #EXT# and the vowel signs of Hindi."""

import hashlib
import unicodedata

from django.contrib.auth.models import User
from django.contrib.auth.validators import UnicodeUsernameValidator
from django.core.exceptions import ValidationError

LONGEST = 150
HELP = f'Up to {LONGEST} characters of any script, without , ; : < > or ".'
_SEPARATORS = ',;:<>"'  # of lists of people, of user:NAME, and of a name from its address
_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling in Persian and Sinhala


def _is_allowed(character: str) -> bool:
    visible = unicodedata.category(character)[0] not in "CZ"
    return (visible or character in f" {_JOINERS}") and character not in _SEPARATORS


def validate(name: str) -> None:
    if name != " ".join(name.split()) or not all(map(_is_allowed, name)):
        raise ValidationError(
            'A user name cannot hold , ; : < > ", invisible characters or stray spaces.', code="invalid"
        )


def replace_djangos_rule() -> None:
    """For every form and command at once. The field's declaration is left, so `auth` needs no migration."""
    validators = User._meta.get_field("username").validators
    validators[:] = [validate if isinstance(one, UnicodeUsernameValidator) else one for one in validators]


def from_provider(given: str, subject: str) -> str:
    """The provider's name if it is valid. Otherwise what fits of it, with a suffix that keeps it unique."""
    name = " ".join(User.normalize_username(given).split())
    kept = " ".join("".join(filter(_is_allowed, name)).split())
    if kept == name and 0 < len(name) <= LONGEST:
        return name
    suffix = f"-{hashlib.sha256(subject.encode()).hexdigest()[:8]}"
    return (kept or "user")[: LONGEST - len(suffix)] + suffix
