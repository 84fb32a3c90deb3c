from django.urls import path

from humantasks.agents import api, views
from humantasks.languages import translated

routers = [api.router]
urlpatterns = translated(path("inbox/proposals/<uuid:id>/edit/", views.edit, name="edit-proposal"))
