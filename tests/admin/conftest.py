from types import SimpleNamespace

import pytest
from django.db import connections

from tests.admin.tour import add_rows, crawl, serving
from tests.deploy.conftest import _servers, configure, estate, root, teams  # noqa: F401
from tests.support.api import person, signed_in
from tests.support.browser import launch_chromium, sign_in


@pytest.fixture
def colleague(db):
    return signed_in(person("colleague", superuser=True))


@pytest.fixture
def site(estate, flows):  # noqa: F811
    """The browser comes last: the estate calls async views, which Playwright's event loop would stop."""
    add_rows(estate, flows)
    pages = crawl(signed_in(person("root", superuser=True)), rows=10)
    own = connections["default"]
    with serving() as (url, turn), launch_chromium() as chromium:
        connections["default"] = own  # under an event loop, Django would open another
        window = chromium.new_context(viewport={"width": 1280, "height": 900}, timezone_id="Asia/Tokyo")
        page = window.new_page()
        page.goto(f"{url}/admin/")
        sign_in(page, "root")
        yield SimpleNamespace(page=page, url=url, turn=turn, pages=pages, failures=[])
