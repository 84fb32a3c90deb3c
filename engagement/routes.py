from django.urls import path

from engagement import api, views

routers = [api.router]
urlpatterns = [
    path("unsubscribe/<str:token>/", views.unsubscribe, name="bide-unsubscribe"),
    path("messages/<str:token>/", views.read_message, name="bide-message"),
    path("anymail/<slug:provider>/tracking/", views.provider_report),
    path("mailbox/", views.read_mailbox, name="bide-mailbox"),
]
