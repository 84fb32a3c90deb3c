"""Queries that are compiled to SQL once, for paths that every request takes.

Django takes several times as long to build and compile a short query as PostgreSQL takes to answer it.
Only the SQL is kept: each call reads the database.
"""

import functools
from collections.abc import Callable, Iterator
from datetime import date
from enum import Enum
from itertools import count
from typing import Any, Generic, NoReturn, TypeVar, TypeVarTuple
from uuid import UUID

from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import Expression, Manager, Model, QuerySet

from recovery.base.compat import CompiledQuerySet

Arguments = TypeVarTuple("Arguments")
Row = TypeVar("Row")

_LONGEST_LIST = 16  # each length has its own SQL, so a query with a longer list is compiled as usual
_MOST_SHAPES = 32


class _Placeholder(Expression):
    """Stands for one value while a query is compiled, and is found again among its parameters."""

    def __init__(self, position: int) -> None:
        super().__init__()
        self.position = position

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        return "%s", (self,)

    def __str__(self) -> NoReturn:
        raise TypeError(
            "A compiled query can only pass its arguments to filters. Convert them in its caller."
        )


def _key_if_row(value: object) -> object:
    if isinstance(value, list):
        return list(map(_key_if_row, value))
    return value.pk if isinstance(value, Model) else value


def _parameter(value: object) -> object:
    if isinstance(value, Model):
        return value._meta.pk.get_db_prep_value(value.pk, connection)
    if isinstance(value, Enum):
        return value.value
    if not isinstance(value, str | int | UUID | date):
        raise TypeError(f"A compiled query takes no {type(value).__name__}. Use an ordinary query.")
    return value


class Compiled(Generic[*Arguments, Row]):
    """Decorates a function that returns a queryset. Calling it gives the rows as a list.

    The function runs once, with placeholders, so it must not branch on its arguments. Whatever varies, the
    time included, must be one: text, a whole number, a UUID, a date, a row (for its primary key), or a list
    of those. Compare each by `exact`, `in`, `lt` and the like, with a column that stores it unchanged.

    Django does not let a foreign key be compared with a list of placeholders.
    """

    def __init__(self, build: Callable[[*Arguments], "QuerySet[Any, Row]"]) -> None:
        self._build: Callable[..., QuerySet[Any, Row]] = build
        self._of_shape = functools.lru_cache(_MOST_SHAPES)(self._compile)

    def __call__(self, *args: *Arguments) -> list[Row]:
        given: list[Any] = list(args)
        shape = tuple(len(one) if isinstance(one, list) else None for one in given)
        query = None if any(n and n > _LONGEST_LIST for n in shape) else self._of_shape(shape)
        if query is None:
            return list(self._build(*map(_key_if_row, given)))
        values = [_parameter(value) for one in given for value in (one if isinstance(one, list) else [one])]
        params = [values[one.position] if isinstance(one, _Placeholder) else one for one in query.params]
        return query.rows(params)

    def first(self, *args: *Arguments) -> Row | None:
        """It adds no limit, so the query should have its own, or match a unique column."""
        return next(iter(self(*args)), None)

    def _compile(self, shape: tuple[int | None, ...]) -> CompiledQuerySet | None:
        fresh: Iterator[_Placeholder] = map(_Placeholder, count())
        rows = self._build(*(next(fresh) if n is None else [next(fresh) for _ in range(n)] for n in shape))
        # A host's manager of users may filter by something that changes, such as the request's tenant.
        if type(rows.model._default_manager).get_queryset is not Manager.get_queryset:
            return None
        try:
            return CompiledQuerySet(rows)
        except EmptyResultSet:
            return None
