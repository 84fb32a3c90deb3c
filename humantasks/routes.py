from django.urls import include, path

from humantasks import api

routers = [api.router]
urlpatterns = [path("inbox/", include("humantasks.urls"))]
