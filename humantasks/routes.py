from django.urls import include, path

from humantasks.api import absences, tasks
from humantasks.exports import routes as exports
from humantasks.languages import translated
from humantasks.pages import resume, slack
from humantasks.requests import routes as requests

routers = [exports.router, requests.router, tasks.router, absences.router]
urlpatterns = [
    path("inbox/", include("humantasks.urls")),
    *translated(
        path("answer/<str:secret>", resume.answer),
        path("answer/<str:secret>/files/<str:file_id>", resume.file, name="bide-link-file"),
    ),
    path("callback/<str:secret>", resume.callback),
    path("slack/actions", slack.actions),
]
