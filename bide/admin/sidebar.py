"""The admin's sidebar. It lists only the screens that the user may open."""

from typing import Any

from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import escape

from recovery.base.admin_sites import admin_url, bide_site

# Each group's screens: the model, and its icon. A screen that is not here follows under its app's name.
GROUPS = {
    "": {
        "recovery.Run": "play_circle",
        "humantasks.Task": "task_alt",
        "recovery.RecoveryAction": "healing",
        "recovery.Receipt": "sensors",
    },
    "Operation": {
        "recovery.Schedule": "calendar_month",
        "recovery.FlowControl": "tune",
        "recovery.Pause": "stacks",
        "recovery.Deadline": "alarm",
        "recovery.Switch": "toggle_on",
        "engagement.Retention": "auto_delete",
    },
    "Agents and runners": {
        "humantasks.Proposal": "approval",
        "humantasks.GuardrailProfile": "shield",
        "recovery.Launch": "rocket_launch",
    },
    "Notifications": {
        "engagement.Message": "outbox",
        "engagement.Send": "history",
        "engagement.Rule": "rule",
        "engagement.Suppression": "block",
        "engagement.Endpoint": "webhook",
        "humantasks.SlackAccount": "tag",
        "recovery.Conversation": "forum",
        "recovery.Publication": "upload_file",
    },
    "Knowledge": {
        "sync.Repository": "folder_code",
        "sync.Chunk": "search",
        "sync.Episode": "hub",
    },
    "Access": {
        "recovery.Workspace": "workspaces",
        "auth.User": "person",
        "auth.Group": "group",
        "recovery.Membership": "badge",
        "humantasks.Absence": "event_busy",
        "recovery.ApiKey": "key",
    },
}


def navigation(request: HttpRequest) -> list[dict[str, Any]]:
    screens = {
        entry["model"]._meta.label: (str(app["name"]), entry)
        for app in bide_site().get_app_list(request)
        for entry in app["models"]
        if entry["admin_url"]
    }
    groups: dict[str, list[dict[str, Any]]] = {title: [] for title in GROUPS}
    groups[""].append(_item("Dashboard", "dashboard", admin_url("index")))
    for title, icons in GROUPS.items():
        for label in icons:
            if label in screens:
                _, entry = screens.pop(label)
                groups[title].append(_item(entry["name"], icons[label], entry["admin_url"]))
    for app, entry in screens.values():
        groups.setdefault(app, []).append(_item(entry["name"], "table_rows", entry["admin_url"]))
    groups[""].append(_item("Your inbox", "inbox", reverse("inbox:list")))
    # Not collapsible: Unfold's groups do not open from the keyboard.
    return [{"title": title, "items": items} for title, items in groups.items()]


def _item(title: str, icon: str, url: str) -> dict[str, Any]:
    return {"title": escape(title), "icon": icon, "link": url}  # Unfold takes a title for markup
