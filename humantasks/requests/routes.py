from django.urls import path

from humantasks.requests import pages, start_pages
from humantasks.requests.api import router as router

inbox_patterns = [
    path("new/", start_pages.catalogue, name="new"),
    path("new/<path:flow>/", start_pages.start, name="start"),
    path("uploads/<path:workspace>/", start_pages.upload, name="request_upload"),
    path("requests/", pages.listing, name="requests"),
    path("requests/<uuid:id>/", pages.detail, name="request"),
    path("requests/<uuid:id>/withdraw/", pages.withdraw, name="withdraw"),
    path("requests/<uuid:id>/files/<str:file_id>/", pages.file, name="request_file"),
]
