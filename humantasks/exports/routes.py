from django.urls import URLPattern, path
from django.views.generic import RedirectView
from ninja import Router

router = Router(tags=["Tasks"])
inbox_patterns: list[URLPattern] = [
    path("export/", RedirectView.as_view(pattern_name="inbox:list"), name="export")
]
