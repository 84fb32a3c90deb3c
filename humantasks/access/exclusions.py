"""`exclude=`: the people who may not answer a task, most often because they approved an earlier one."""

from collections.abc import Sequence

from django.db.models import Q

from humantasks.access.assignees import MOST, address_of, find_user, is_address, parse_assignees
from humantasks.access.permissions import address_key, key_of, lineage
from humantasks.answers import Answer
from humantasks.models import Vote
from recovery.auth.accounts import owners
from recovery.errors import Invalid
from recovery.models import Run
from recovery.values import checked_text

Excluded = Answer | str | None | Sequence[Answer | str | None]


def excluded_names(exclude: Excluded) -> list[str]:
    """Users' names and addresses, sorted. An answer stands for everyone who had a vote in it."""
    names = set[str | None]()
    for one in exclude if isinstance(exclude, list | tuple | set | frozenset) else [exclude]:
        if isinstance(one, Answer):
            names.update(name for vote in (one, *one.votes) for name in (vote.by, vote.on_behalf_of))
        elif isinstance(one, dict):
            raise Invalid(
                "exclude", "this answer has become a dict. Annotate what returned it `-> bide.Answer`"
            )
        elif one is not None:  # the `by` of an answer that timed out
            kind, _, name = checked_text(one, "exclude").strip().partition(":")
            if name and kind.lower() == "group":
                raise Invalid("exclude", "it takes people, not groups: leave the group out of `to`")
            names.add(name.strip() if name and kind.lower() == "user" else str(one).strip())
    if len(names) > 10 * MOST:
        raise Invalid("exclude", f"it can name at most {10 * MOST:,} people")
    return sorted(filter(None, names))


def excluded_keys(names: Sequence[str], run: Run) -> list[str]:
    """The keys to bar. An earlier vote tells who had a name then, and for whom they acted."""
    if not names:
        return []
    runs = [one.id for one in lineage(run)]
    named = Vote.objects.filter(Q(by__in=names) | Q(on_behalf_of__in=names))
    votes = [*named.filter(wait__task__root_id__in=runs), *named.filter(wait__run__in=runs)]
    keys = set[str]()
    for name in names:
        found = {key for vote in votes if name in (vote.by, vote.on_behalf_of) for key in vote.keys}
        found |= _keys_now(name)
        if not found:  # a misspelt name would otherwise bar nobody, without a word
            raise Invalid("exclude", f"there is no user named {name!r}")
        keys |= found
    return sorted(keys)


def _keys_now(name: str) -> set[str]:
    if user := find_user(name):
        return {key_of(user.pk), *([address_key(address)] if (address := address_of(user)) else [])}
    addresses = list(filter(is_address, parse_assignees(name, "exclude"))) if "@" in name else []
    return {*map(address_key, addresses), *map(key_of, owners(addresses))}
