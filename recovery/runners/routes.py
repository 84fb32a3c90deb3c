from django.urls import URLPattern, URLResolver

from recovery.runners import api

routers = [api.router]
urlpatterns: list[URLPattern | URLResolver] = []
