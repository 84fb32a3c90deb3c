import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from bide._local.programs import Program

PASSWORD = "a long test password"

CHROMIUM = Program("Chromium", "chromium", (), conda="", apt="chromium", brew="chromium")


def chromium_path():
    others = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
    return next(filter(None, others), None) or str(CHROMIUM.find())


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path())


def sign_in(page, name, password=PASSWORD):
    """On the inbox's or the admin's sign-in page."""
    page.fill("[name=username]", name)
    page.fill("[name=password]", password)
    with page.expect_navigation():
        page.press("[name=password]", "Enter")
