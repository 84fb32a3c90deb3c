import html
import io
import re

from django.core.management import call_command
from django.utils.html import strip_tags

import bide

RUNS = "/admin/recovery/run/"


def words(response):
    """What a reader sees."""
    return " ".join(html.unescape(strip_tags(response.text)).split())


def links(response):
    return [html.unescape(url) for url in re.findall(r'href="(/admin/[^"]*)"', response.text)]


def listed(client, url, query=None):
    response = client.get(url, query)
    assert response.status_code == 200, url
    return list(response.context["cl"].result_list)


def define_outcomes():
    """A flow that ends in the state that it is asked for."""

    @bide.effect
    def pay() -> None:
        raise OSError

    @bide.flow(name="outcome")
    def outcome(status: str = "succeeded") -> str:
        if status == "failed":
            raise ValueError("no such order")
        if status == "blocked":
            pay()
        if status == "waiting":
            bide.ask("Go on?", to="group:finance", due="30m")
        return status

    return outcome


def command(*arguments):
    """What `bide runs` prints."""
    call_command("runs", *map(str, arguments), stdout=(out := io.StringIO()))
    return out.getvalue()
