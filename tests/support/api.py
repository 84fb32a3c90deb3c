import io

from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.test import Client

from tests.support.browser import PASSWORD
from tests.support.openapi import CheckedClient


def person(name, role="member", groups=(), workspace="default", superuser=False, email=""):
    """A user who can sign in with PASSWORD. Their API key is in `.key`."""
    printed = io.StringIO()
    call_command("apikey", name, role=role, group=list(groups), workspace=workspace, stdout=printed)
    user = User.objects.get(username=name)
    user.email = email or user.email
    user.is_superuser, user.is_staff = superuser, superuser or user.is_staff
    user.set_password(PASSWORD)
    user.save()
    user.key = printed.getvalue().strip()
    return user


def signed_in(user, *permissions):
    """A client with the user's session. The user is first given the permissions that are named."""
    if permissions:
        user.user_permissions.add(*Permission.objects.filter(codename__in=permissions))
    client = Client()
    client.force_login(user)
    return client


class Api:
    """Paths are relative to /api/v1. Each reply is checked against the OpenAPI document."""

    def __init__(self, user=None):
        self.user = user
        headers = {"Authorization": f"Bearer {user.key}"} if user else {}
        self.client = CheckedClient(headers=headers, enforce_csrf_checks=True)

    @classmethod
    def of(cls, name=None, **options):
        return cls(person(name, **options) if name else None)

    def get(self, path, **query):
        return self.client.get(f"/api/v1{path}", query)

    def post(self, path, body=None):
        return self.client.post(f"/api/v1{path}", body or {}, "application/json")

    def put(self, path, body):
        return self.client.put(f"/api/v1{path}", body, "application/json")

    def delete(self, path):
        return self.client.delete(f"/api/v1{path}")
