"""How large a file may be when it is uploaded on a page."""

from pydantic import ByteSize, Field

from recovery.base.conf import Settings, conf


class UploadSettings(Settings):
    max_upload: ByteSize = Field(ByteSize(25 * 1024**2), gt=0)


def max_upload() -> int:
    return int(min(UploadSettings.get().max_upload, conf().max_file))


def max_uploads_at_once() -> int:
    """All the files that one request sends."""
    return 4 * max_upload()
