from django.urls import include, path

from humantasks.api import absences, tasks
from humantasks.exports import routes as exports
from humantasks.languages import translated
from humantasks.pages import files, resume, slack
from humantasks.requests import routes as requests

routers = [exports.router, requests.router, tasks.router, absences.router]
urlpatterns = [
    path("inbox/", include("humantasks.urls")),
    *translated(path("answer/<str:secret>", resume.answer), *files.link_patterns),
    path("callback/<str:secret>", resume.callback),
    path("slack/actions", slack.actions),
]
