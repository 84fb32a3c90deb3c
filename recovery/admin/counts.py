"""Capped counts, so that a page costs the same however many rows there are."""

from typing import Any

from django.core.exceptions import EmptyResultSet
from django.core.paginator import Paginator
from django.db import connection
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.utils.functional import cached_property

from recovery.base.admin_sites import bide_site

MOST_COUNTED = 10_000


class CappedCount(int):
    """A count that is shown as "10,000+" once it has passed the cap."""

    cap = MOST_COUNTED

    def __str__(self) -> str:
        return f"{self.cap:,}+" if self > self.cap else f"{self:,}"


def capped_count(rows: QuerySet[Any], cap: int | None = None) -> CappedCount:
    cap = cap or MOST_COUNTED
    # The dashboard makes forty of these, and `count()` spends more on building each than PostgreSQL on it.
    try:
        sql, parameters = rows.order_by().values("pk")[: cap + 1].query.sql_with_params()
    except EmptyResultSet:
        return CappedCount(0)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT count(*) FROM ({sql}) counted", parameters)
        count = CappedCount(cursor.fetchone()[0])
    count.cap = cap
    return count


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    template_name = "bide/admin/pagination.html"

    @cached_property
    def count(self) -> int:
        return capped_count(self.object_list)  # type: ignore[arg-type]

    @property
    def is_capped(self) -> bool:
        return self.count > MOST_COUNTED


def visible(request: HttpRequest, model: type[Model]) -> QuerySet[Any] | None:
    """The rows that the model's own list shows this user. None if it is closed to them."""
    if not bide_site().is_registered(model):
        return None
    screen, known = bide_site().get_model_admin(model), vars(request).setdefault("bide_visible", {})
    if model not in known:
        known[model] = screen.get_queryset(request) if screen.has_view_permission(request) else None
    return None if known[model] is None else known[model].all()
