"""Who may send and receive files. It is checked when a transfer opens, and again before each call."""

from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Q, QuerySet

from recovery.auth.access import caller_in
from recovery.auth.accounts import owners
from recovery.base.addresses import normal_address
from recovery.errors import Invalid
from recovery.models import Role
from recovery.transfers.models import Conversation, Transfer
from recovery.values import checked_text


def users() -> QuerySet[Any]:
    return get_user_model()._default_manager.all()


def with_email(address: str) -> QuerySet[Any]:
    # A name in Microsoft's directory need not be an address that could be mailed.
    as_written = Q(**{f"{get_user_model().get_email_field_name()}__iexact": address})
    normal = normal_address(address)
    return users().filter(Q(pk__in=list(owners([normal]))) if normal else as_written, is_active=True)


def parse_recipient(to: Any) -> str:
    """Normalise a recipient, which is `user:NAME` or an e-mail address."""
    text = checked_text(to, "to").strip()
    kind, colon, name = (part.strip() for part in text.partition(":"))
    if kind.lower() == "user" and name:
        return f"user:{name}"
    if ("@" in text and not colon) or normal_address(text):
        return text.lower()  # and no more than that, since `send_file`'s digest covers it
    raise Invalid("to", "a file goes to one person: give user:NAME or an e-mail address")


def chats() -> QuerySet[Conversation]:
    """The chats that the bot can write to, latest first. If a user has several, use the first."""
    return Conversation.objects.filter(installed=True).select_related("user").order_by("-seen_at")


def find_recipient(to: str, workspace: str) -> Conversation:
    if to.startswith("user:"):
        named = users().filter(**{get_user_model().USERNAME_FIELD: to.removeprefix("user:")})
    else:
        named = with_email(to)
    members = [user for user in named if caller_in(workspace, user)]
    if not members:
        raise Invalid("to", f"{to} is not a member of the workspace {workspace}")
    if len(members) > 1:
        raise Invalid("to", f"several users have the address {to}, so give user:NAME")
    conversation = chats().filter(user=members[0]).first()
    if conversation is None:
        raise Invalid("to", f"{to} has not added the bot in Teams, or their chat is not linked to their user")
    return conversation


def why_not_allowed(transfer: Transfer) -> str:
    """Why the sender or the recipient is no longer allowed this transfer. Empty if both are."""
    publication, workspace = transfer.publication, transfer.workspace_id
    if publication.sender_id is not None:
        sender = users().filter(pk=publication.sender_id).first()
        caller = caller_in(workspace, sender) if sender else None
        if caller is None or not caller.role.covers(Role.MEMBER):
            return f"{publication.sender_name or 'Its sender'} may no longer send files in {workspace}."
    chat = transfer.conversation
    if chat is None or not chat.installed or chat.user_id != transfer.recipient_id:
        return f"{publication.recipient_name} no longer has a chat with the bot."
    if caller_in(workspace, chat.user) is None:
        return f"{publication.recipient_name} is no longer a member of {workspace}."
    return ""
