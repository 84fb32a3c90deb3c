"""Files that people upload in forms. Each is stored at once, and the page carries its id from then on."""

from dataclasses import dataclass
from secrets import token_hex
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.utils.crypto import constant_time_compare, salted_hmac
from django.utils.formats import number_format
from django.utils.translation import gettext as _

from humantasks.forms import binary
from humantasks.forms.parts import FormPart
from recovery.errors import Invalid
from recovery.files import store
from recovery.files.content import MARK
from recovery.files.limits import max_upload
from recovery.models import SavedFile

_HALF = 16  # of the 32 digits in a file's id


@dataclass(frozen=True)
class Uploader:
    """A user, or whoever holds a link. A link has no account to name, so its files' ids are signed for it."""

    user_id: Any = None
    link: str = ""

    def _signed(self, start: str) -> str:
        return start + salted_hmac(__name__, f"{self.link} {start}", algorithm="sha256").hexdigest()[:_HALF]

    def owns(self, row: SavedFile) -> bool:
        if self.link:
            return constant_time_compare(row.id, self._signed(row.id[:-_HALF]))
        return self.user_id is not None and row.uploaded_by_id == self.user_id

    def save(self, upload: UploadedFile, workspace: str, limit: int) -> SavedFile:
        """Store an upload of at most `limit` bytes. Raises ValueError with a message to show."""
        if not upload.size:
            raise ValueError(_("This file is empty. Choose another."))
        if upload.size > limit:
            raise ValueError(too_large(limit))
        id = self._signed(MARK + token_hex(_HALF // 2)) if self.link else ""
        try:
            return store.save(upload.name or "", upload, workspace, user_id=self.user_id, id=id)
        except Invalid:
            raise ValueError(_("This file's name cannot be used. Rename it, and choose it again.")) from None


def limit_of(part: FormPart) -> int:
    return min(binary.MAX_BYTES, max_upload()) if part.encoding else max_upload()


def size_in_words(size: int) -> str:
    amount, unit = (size / 1024**2, "MiB") if size >= 1024**2 else (max(size / 1024, 0.1), "KiB")
    return f"{number_format(f'{amount:.1f}'.removesuffix('.0'))} {unit}"


def too_large(limit: int) -> str:
    return _("This file is too large. It can be at most %(size)s.") % {"size": size_in_words(limit)}
