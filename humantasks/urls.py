from django.urls import path

from humantasks.exports import routes as exports
from humantasks.languages import translated
from humantasks.pages import bulk, files, inbox, preferences, sessions, task
from humantasks.requests import routes as requests

app_name = "inbox"
urlpatterns = translated(
    path("", inbox.inbox, name="list"),
    path("confirm/", bulk.confirm, name="confirm"),
    path("settings/", preferences.preferences, name="settings"),
    path("<uuid:id>/", task.task, name="task"),
    path("<uuid:id>/draft/", task.draft, name="draft"),
    *files.inbox_patterns,
    *requests.inbox_patterns,
    *exports.inbox_patterns,
    path("login/", sessions.sign_in, name="login"),
    path("logout/", sessions.sign_out, name="logout"),
)
