import pytest


@pytest.fixture(autouse=True)
def stored(settings, tmp_path):
    """Gives the paths of the files in the storage."""
    settings.MEDIA_ROOT = tmp_path / "files"
    return lambda: sorted((tmp_path / "files/bide/files").glob("*"))
