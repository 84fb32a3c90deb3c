from django.urls import include, path

from humantasks import api
from humantasks.pages import resume, slack

routers = [api.router]
urlpatterns = [
    path("inbox/", include("humantasks.urls")),
    path("answer/<str:secret>", resume.answer),
    path("callback/<str:secret>", resume.callback),
    path("slack/actions", slack.actions),
]
