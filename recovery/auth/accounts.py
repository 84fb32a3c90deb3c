"""The names that mean a user, and finding users by e-mail address, however their accounts spell it."""

from collections.abc import Iterable
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Func, Q, TextField, Value
from django.db.models.functions import Lower

from recovery.base.addresses import normal_address


def address_of(user: Any) -> str:
    return normal_address(getattr(user, user.get_email_field_name(), ""))


def own_names(user: Any) -> list[str]:
    return list(filter(None, [f"user:{user.get_username()}", address_of(user)]))


def group_names(user: Any) -> list[str]:
    return [f"group:{group.name}" for group in user.groups.all()]


def names_of(user: Any) -> list[str]:
    """Every name that means this user."""
    return [*own_names(user), *group_names(user)]


def owners(addresses: Iterable[str]) -> dict[Any, str]:
    """Map the id of each user, active or not, with one of these normalised addresses to that address."""
    wanted, model = set(addresses) - {""}, get_user_model()
    if not wanted:
        return {}
    column = model.get_email_field_name()
    # SQL knows no IDNA, so it narrows by the part before the @, and passes on any that is not plain.
    local = Lower(Func(column, Value("@"), Value(1), function="split_part", output_field=TextField()))
    likely = Q(local__in={one.rpartition("@")[0] for one in wanted}) | Q(local__regex=r"[^a-z0-9._+-]")
    users = model._default_manager.alias(local=local).filter(likely).values_list("pk", column)
    return {id: address for id, stored in users if (address := normal_address(stored)) in wanted}
