import re

YES, NO = {"outcome": "approved"}, {"outcome": "rejected"}


def route(task, action=""):
    return f"/human-tasks/{task.id}/{action}".rstrip("/")


def link_in(mail):
    """The path of the one link in a message."""
    return re.search(r"^http://[^/]+(\S+)", mail.body, re.MULTILINE)[1]


def trail(task):
    return [(event.actor, event.action) for event in task.events.all()]
