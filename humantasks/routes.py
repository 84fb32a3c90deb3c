from django.urls import include, path

from humantasks.api import tasks
from humantasks.pages import resume, slack

routers = [tasks.router]
urlpatterns = [
    path("inbox/", include("humantasks.urls")),
    path("answer/<str:secret>", resume.answer),
    path("callback/<str:secret>", resume.callback),
    path("slack/actions", slack.actions),
]
