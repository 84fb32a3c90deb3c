from django.contrib.auth.models import User

from humantasks.access.assignees import members
from humantasks.access.permissions import unanswerable
from humantasks.access.unanswerable import unanswerable_among
from humantasks.models import Task
from tests.support.api import person


def test_the_filter_agrees_with_the_rule_for_each_task(asking, flows, django_assert_max_num_queries):
    ann, bob = person("ann", groups=["finance"]), person("bob", groups=["finance"])
    asking("fine"), asking("two", quorum=2), asking("three", quorum=3), asking("misspelt", "group:finanse")
    asking("one left", exclude="ann"), asking("none left", exclude=["ann", "bob"])
    asking("own", "user:ann", by=ann), asking("another's", "user:ann", by=bob)
    asking("twice named", ["user:ann", "group:finance"], quorum=3), asking("outside", "x@example.com")
    flows.cancel(asking("closed", "group:finanse"))
    with django_assert_max_num_queries(6):
        found = set(unanswerable_among(Task.objects.all()))
    assert found == set(unanswerable(list(Task.objects.all())))
    assert {task.title for task in found} >= {"three", "misspelt", "none left", "twice named"}
    assert not unanswerable_among(Task.objects.filter(title__in=["fine", "one left", "closed"]))


def test_each_assignee_names_the_active_members_that_it_means(db):
    ann = person("ann", groups=["finance", "legal", "sales"], email="Ann@example.com")
    bob, root = person("bob", groups=["finance"]), person("root", "viewer", ["legal"], superuser=True)
    person("vic", "viewer", ["finance"]), person("far", groups=["finance"], workspace="other")
    User.objects.filter(pk=person("gone", groups=["finance"]).pk).update(is_active=False)
    expected = {
        "group:finance": [ann, bob],
        "group:legal": [ann, root],
        "user:bob": [bob],
        "ann@example.com": [ann],
    }
    nobody = ["group:none", "user:vic", "user:far", "user:gone", "x@example.com"]
    assert members("default", [*expected, *nobody]) == expected
    for name in [*expected, *nobody]:
        assert members("default", [name])[name] == expected.get(name, [])
