from django.urls import path

from humantasks.agents import api, views

routers = [api.router]
urlpatterns = [path("inbox/proposals/<uuid:id>/edit/", views.edit, name="edit-proposal")]
