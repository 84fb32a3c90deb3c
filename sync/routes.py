from django.urls import path

from sync import api, webhooks

routers = [api.router]
urlpatterns = [path("hooks/git/<uuid:id>", webhooks.receive_push, name="bide-push")]
