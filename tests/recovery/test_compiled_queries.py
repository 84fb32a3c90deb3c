"""Compiled queries give what the ORM would. They are also the contract test of `compat.CompiledQuerySet`."""

from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from django.contrib.auth.models import Group, User
from django.db import connection, transaction
from django.db.models import Exists, Manager, OuterRef, Q
from django.db.transaction import TransactionManagementError

import bide
from recovery.base.compiled_queries import Compiled
from recovery.models import ApiKey, Membership, Role, Run
from tests.support.api import person
from tests.support.races import at_once

NAMES = ["ann", "o'hara", "100%s", "back\\slash", "{a,b}", "NULL", "名前"]


@pytest.fixture
def groups(db):
    return [Group.objects.create(name=name) for name in NAMES]


@bide.flow
def compiled_query_sample(amount: int) -> dict:
    return {"amount": amount}


def test_the_function_runs_once_and_each_call_reads_the_database(groups):
    built = []

    @Compiled
    def named(name):
        built.append(name)
        return Group.objects.filter(name=name)

    assert [named(name) for name in NAMES] == [[group] for group in groups]
    groups[0].delete()
    assert (named("ann"), named.first("ann"), len(built)) == ([], None, 1)


@pytest.mark.parametrize("length", [0, 1, 2, 7, 40])
def test_each_value_reaches_its_own_place(groups, length):
    def build(above, names, also):
        found = Q(name=also) | Q(name__in=names, id__gt=above) & ~Q(name="NULL")
        return Group.objects.filter(found).exclude(id=above).order_by("id").values_list("name", "id")

    compiled = Compiled(build)
    for above, also in [(0, "NULL"), (groups[1].id, "ann"), (groups[0].id, "ann")]:
        for names in ((NAMES * 6)[:length], (NAMES[::-1] * 6)[:length]):
            assert compiled(above, names, also) == list(build(above, names, also))


def test_an_empty_list_matches_nothing(groups):
    assert Compiled(lambda names: Group.objects.filter(name__in=names))([]) == []


def test_rows_have_their_converted_annotated_and_deferred_columns(flows):
    def build(id):
        has_keys = Exists(ApiKey.objects.filter(workspace=OuterRef("workspace")))
        return Run.objects.filter(id=id).defer("traceback").annotate(has_keys=has_keys)

    compiled = Compiled(build)
    for amount in (1, 2):
        run = flows.start(compiled_query_sample, {"amount": amount}, labels={"n": str(amount)})
        ours, theirs = vars(compiled.first(run.id)), vars(build(run.id).get())
        assert ours | {"_state": None} == theirs | {"_state": None}
        assert (ours["labels"], "traceback" in ours) == ({"n": str(amount)}, False)
    assert compiled(uuid4()) == []


def test_a_row_stands_for_its_key_and_joined_rows_come_along(db, django_assert_num_queries):
    ann, bob = person("ann"), person("bob", "admin")
    joined = Compiled(
        lambda user, role: Membership.objects.filter(user=user, role=role).select_related("user")
    )
    with django_assert_num_queries(3):
        assert joined.first(ann, Role.MEMBER).user.username == "ann"
        assert joined.first(bob, Role.ADMIN).user.username == "bob"
        assert joined(bob, Role.MEMBER) == []


def test_a_manager_that_filters_is_asked_each_time(db, monkeypatch):
    class OfTenant(Manager):
        def get_queryset(self):
            return super().get_queryset().filter(last_name=tenant)

    manager = OfTenant()
    manager.model = User
    ann = User.objects.create(username="ann", last_name="north")
    monkeypatch.setattr(User._meta, "default_manager", manager)
    reloaded = Compiled(lambda user: User._default_manager.filter(pk=user))
    for tenant, found in [("north", [ann]), ("south", [])]:  # noqa: B007
        assert reloaded(ann) == found


def test_what_would_be_compiled_in_or_sent_unprepared_is_refused(db):
    with pytest.raises(TypeError, match="only pass its arguments to filters"):
        Compiled(lambda name: Group.objects.filter(name=f"group:{name}"))("ann")
    for value in (None, {"a": 1}):
        with pytest.raises(TypeError, match="Use an ordinary query"):
            Compiled(lambda name: Group.objects.filter(name=name))(value)


def test_threads_share_the_sql_but_not_values_or_a_connection(transactional_db):
    named = Compiled(lambda name: Group.objects.filter(name=name).values_list("name", flat=True))
    Group.objects.bulk_create(Group(name=name) for name in NAMES)
    assert named("ann") == ["ann"]
    found = at_once(*(lambda name=name: {named.first(name) for _ in range(30)} for name in NAMES))
    assert found == [{name} for name in NAMES]

    def elsewhere():
        try:
            return named("new")
        finally:
            connection.close()

    with transaction.atomic(), ThreadPoolExecutor() as pool:
        Group.objects.create(name="new")
        assert (named("new"), pool.submit(elsewhere).result()) == (["new"], [])


def test_a_lock_needs_a_transaction_at_every_call(transactional_db):
    locked = Compiled(lambda name: Group.objects.select_for_update().filter(name=name))
    with transaction.atomic():
        assert locked("ann") == []
    with pytest.raises(TransactionManagementError):
        locked("ann")
