import html
import re

from django.utils.html import strip_tags

from bide.testing import Started
from humantasks.models import Request
from tests.support.api import person, signed_in


def words(response):
    return " ".join(html.unescape(strip_tags(response.content.decode())).split())


class Requester:
    """Somebody who uses the pages. Values are named as after "values."."""

    def __init__(self, name="ana", **options):
        self.user = person(name, **{"groups": ["staff"], "email": f"{name}@example.com"} | options)
        self.client = signed_in(self.user)

    def open(self, flow):
        """The hidden fields of a newly opened form."""
        text = self.client.get(f"/inbox/new/{flow}/").content.decode()
        return dict(re.findall(r'<input type="hidden" name="(after|workspace)" value="(.*?)"', text))

    def post(self, flow, values=None, form=None, **options):
        typed = {f"values.{name}": value for name, value in (values or {}).items()}
        return self.client.post(f"/inbox/new/{flow}/", (form or self.open(flow)) | typed, **options)

    def send(self, flow, values=None):
        response = self.post(flow, values)
        assert response.status_code == 302, words(response)
        return Started(Request.objects.latest("id").run_id)

    def reads(self, run=None):
        return words(self.client.get(f"/inbox/requests/{run.id}/" if run else "/inbox/requests/"))

    def withdraw(self, run, **data):
        return self.client.post(f"/inbox/requests/{run.id}/withdraw/", data, follow=True)
