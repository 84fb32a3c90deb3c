from django.urls import URLPattern
from ninja import Router

router = Router(tags=["Tasks"])
inbox_patterns: list[URLPattern] = []
