from django.urls import URLPattern, URLResolver
from ninja import Router

routers: list[Router] = []
urlpatterns: list[URLPattern | URLResolver] = []
