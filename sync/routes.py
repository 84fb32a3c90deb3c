from django.urls import URLPattern, URLResolver, path
from ninja import Router

from sync import api, webhooks

routers: list[Router] = [api.router]
urlpatterns: list[URLPattern | URLResolver] = [
    path("hooks/git/<uuid:id>", webhooks.receive_push, name="bide-push")
]
