from django.urls import URLPattern, URLResolver, path
from ninja import Router

from engagement import api, views

routers: list[Router] = [api.router]
urlpatterns: list[URLPattern | URLResolver] = [
    path("unsubscribe/<str:token>/", views.unsubscribe, name="bide-unsubscribe"),
    path("anymail/<slug:provider>/tracking/", views.provider_report),
    path("mailbox/", views.read_mailbox, name="bide-mailbox"),
]
