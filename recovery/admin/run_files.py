"""A run's files on its page, and their download."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import filesizeformat

from recovery.admin.pages import Table, anchor, code, page_url
from recovery.base.admin_sites import admin_url
from recovery.errors import FileAltered
from recovery.files import downloads
from recovery.models import Run

URL_NAME = "recovery_run_file"
_MOST_ROWS = 200


def table(request: HttpRequest, run: Run) -> list[Table]:
    files = downloads.files_of(request.user, run)
    rows = [
        [anchor(url, file.name), filesizeformat(file.size), file.created_at, code(file.sha256)]
        for file in files[:_MOST_ROWS]
        for url in [admin_url(URL_NAME, run.id, file.id)]
    ]
    note = f"The first {_MOST_ROWS} of {files.count():,}." if len(rows) == _MOST_ROWS else ""
    return [Table("Files", ["Name", "Size", "Saved", "SHA-256"], rows, note=note)] if rows else []


def download(request: HttpRequest, run: Run, file_id: str) -> HttpResponseBase:
    file = get_object_or_404(downloads.files_of(request.user, run), id=file_id)
    try:
        return downloads.download(request, file)
    except FileAltered as error:
        messages.error(request, str(error))
        return redirect(page_url(run))
