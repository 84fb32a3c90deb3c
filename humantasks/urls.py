from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from humantasks import views

app_name = "inbox"
urlpatterns = [
    path("", views.inbox, name="list"),
    path("<uuid:id>/", views.task, name="task"),
    path(
        "login/",
        LoginView.as_view(template_name="bide/inbox/login.html", next_page="inbox:list"),
        name="login",
    ),
    path("logout/", LogoutView.as_view(next_page="inbox:login"), name="logout"),
]
