from django.urls import URLPattern
from ninja import Router

router = Router(tags=["Requests"])
inbox_patterns: list[URLPattern] = []
