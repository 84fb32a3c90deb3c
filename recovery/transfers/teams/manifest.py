"""The app package that an administrator uploads to Teams."""

import json
import zipfile
from importlib.resources import files
from typing import IO, Any

from recovery.base.links import public_url
from recovery.transfers.conf import require_bot, teams_conf

_ICONS = {"color": "color.png", "outline": "outline.png"}


def manifest(name: str) -> dict[str, Any]:
    require_bot()
    app_id, home = str(teams_conf().teams_app_id), public_url("/inbox/")
    return {
        "manifestVersion": "1.17",
        "version": "1.0.0",
        "id": app_id,
        "developer": {"name": name, "websiteUrl": home, "privacyUrl": home, "termsOfUseUrl": home},
        "name": {"short": name, "full": name},
        "description": {
            "short": "Files, notifications and approvals",
            "full": f"{name} sends you files and notifications, and asks for your approval.",
        },
        "icons": _ICONS,
        "accentColor": "#1F4E79",
        "bots": [
            {"botId": app_id, "scopes": ["personal"], "supportsFiles": True, "isNotificationOnly": False}
        ],
        "validDomains": [],
    }


def write_package(target: IO[bytes], name: str) -> None:
    with zipfile.ZipFile(target, "w") as package:
        package.writestr("manifest.json", json.dumps(manifest(name), indent=2))
        for icon in _ICONS.values():
            package.writestr(icon, (files("recovery.transfers.teams") / "icons" / icon).read_bytes())
