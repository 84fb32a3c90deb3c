"""Recipients as people write them: an address, user:NAME, group:NAME, or CHANNEL:WHERE."""

from dataclasses import dataclass

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.db.models import Q

from engagement.channels import channels, find_channel
from recovery.base.addresses import parse_address
from recovery.errors import Invalid
from recovery.values import checked_text

MOST_RECIPIENTS = 1000


@dataclass(frozen=True)
class Recipient:
    channel: str
    address: str

    @property
    def mask(self) -> str:
        return find_channel(self.channel).mask(self.address)

    @property
    def identity(self) -> str:
        return f"{self.channel}:{self.address.lower() if self.channel == 'email' else self.address}"


def resolve(text: str, workspace: str, channel: str = "email") -> list[Recipient]:
    """Expand a recipient, perhaps to none if nobody has an address. `channel` is the default channel."""
    text = checked_text(text, "to", 2000).strip()
    prefix, colon, rest = text.partition(":")
    prefix, rest = prefix.strip().lower(), rest.strip()
    if colon and prefix in ("user", "group") and channel == "email":
        return [Recipient("email", address) for address in _addresses(prefix, rest, workspace)]
    channel, text = split_channel(text, channel)
    return [Recipient(channel, find_channel(channel).recipient(text, workspace))]


def split_channel(text: str, usual: str) -> tuple[str, str]:
    """The channel that a recipient's prefix names, or else the usual one, and the rest."""
    prefix, colon, rest = text.partition(":")
    prefix = prefix.strip().lower()
    return (prefix, rest.strip()) if colon and prefix in channels() else (usual, text)


def _addresses(kind: str, name: str, workspace: str) -> list[str]:
    model = get_user_model()
    members = model._default_manager.filter(Q(bide_memberships__workspace=workspace) | Q(is_superuser=True))
    named = members.filter(**{model.USERNAME_FIELD if kind == "user" else "groups__name": name})
    if not (named if kind == "user" else Group.objects.filter(name=name)).exists():
        raise Invalid("to", f"there is no such {kind} in the workspace {workspace}")
    found = []
    for email in named.filter(is_active=True).values_list(model.get_email_field_name(), flat=True).distinct():
        try:
            found.append(parse_address(email))
        except Invalid:
            continue  # one member with no address must not silence the group
    return sorted(found)
