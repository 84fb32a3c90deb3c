"""A task's files, for its readers and through its resume links."""

from django.urls import URLPattern

inbox_patterns: list[URLPattern] = []
link_patterns: list[URLPattern] = []
