"""Where an import takes its reasons from: a provider's export, one column, or the operator's choice."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from engagement.models import Reason
from engagement.suppressions.bounces import is_soft_or_policy
from engagement.suppressions.sheets import Sheet, cell_at, word
from recovery.errors import Invalid

_REASON_BY_WORD = {
    **dict.fromkeys(
        ["hardbounce", "hard", "bounce", "bounced", "permanent", "cleaned", "invalid"], Reason.HARD_BOUNCE
    ),
    **dict.fromkeys(["complaint", "spamcomplaint", "spamreport", "spam"], Reason.COMPLAINT),
    **dict.fromkeys(["unsubscribe", "unsubscribed"], Reason.UNSUBSCRIBE),
    **dict.fromkeys(["manual", "manualsuppression"], Reason.MANUAL),
}
_NOT_PERMANENT = frozenset({"softbounce", "soft", "transient", "deferred", "subscribed", "delivered"})
# To a provider a block is a server's passing refusal. On somebody's own list it means "do not mail".
_PROVIDERS_LEAVE_OUT = _NOT_PERMANENT | {"blocked", "block"}
_CATEGORY = ["suppressionreason", "bouncetype", "type", "status"]
_SERVER_TEXT = ["status", "error", "reason", "details"]
_REPLY = r"^(smtp;\s*)?[45]\d\d\b|\b[45]\.\d\.\d+\b"


@dataclass(frozen=True)
class ReasonSource:
    label: str
    usual: Reason | None = None  # for a row that names none, in place of the operator's choice
    words: tuple[int, ...] = ()  # columns that name a reason
    replies: tuple[int, ...] = ()  # columns that quote a mail server
    left_out: frozenset[str] = _NOT_PERMANENT

    def reason(self, cells: list[str], chosen: Reason) -> Reason | None:
        """None if the row says that its address can still be mailed."""
        words = [word(cell_at(cells, at)) for at in self.words]
        reply = " ".join(cell_at(cells, at) for at in self.replies)
        if self.left_out.intersection(words) or (reply and is_soft_or_policy(reply)):
            return None
        return next((_REASON_BY_WORD[one] for one in words if one in _REASON_BY_WORD), self.usual or chosen)

    def said(self, cells: list[str]) -> str:
        return " ".join(cell_at(cells, at) for at in sorted({*self.words, *self.replies})).strip()


CHOSEN = ReasonSource("the chosen reason, for every row")


@dataclass(frozen=True)
class _Export:
    """A provider's list. Anybody's sheet may have a Tags or Reason column, so all its headings must fit."""

    label: str
    required: str
    optional: str | None  # None if there may be any others
    usual: Reason | None = None
    sign: tuple[str, str] | None = None  # a column, and a pattern that all its cells match

    def fits(self, sheet: Sheet) -> bool:
        names, required = set(filter(None, sheet.names)), set(self.required.split())
        if required - names or (self.optional is not None and names - required - set(self.optional.split())):
            return False
        if self.sign is None:
            return True
        values = sheet.values(sheet.names.index(self.sign[0]))
        return bool(values) and all(re.search(self.sign[1], value, re.I) for value in values)


_EXPORTS = [
    _Export("Mailchimp's unsubscribed contacts", "unsubtime", None, Reason.UNSUBSCRIBE),
    _Export("Mailchimp's cleaned contacts", "cleantime", None, Reason.HARD_BOUNCE),
    _Export("Mailgun's bounces", "address code error", "createdat messagehash", Reason.HARD_BOUNCE),
    _Export("Mailgun's unsubscribes", "address tags createdat", "id", Reason.UNSUBSCRIBE),
    _Export("SendGrid's bounces", "email status reason created", "", Reason.HARD_BOUNCE, ("status", r"^\d")),
    _Export(
        "SendGrid's invalid addresses",
        "email reason created",
        "",
        Reason.HARD_BOUNCE,
        ("reason", f"{_REPLY}|domain|invalid|malformed|known bad"),
    ),
    _Export("SendGrid's spam reports", "email ip created", "", Reason.COMPLAINT),
    _Export(
        "Postmark's suppressions",
        "emailaddress suppressionreason",
        "origin createdat",
        sign=("suppressionreason", "^(HardBounce|SpamComplaint|ManualSuppression)$"),
    ),
    _Export(
        "Amazon SES's suppressions",
        "emailaddress reason",
        "lastupdatetime",
        sign=("reason", "^(BOUNCE|COMPLAINT)$"),
    ),
]


def _mostly(sheet: Sheet, column: int, test: Callable[[str], object]) -> bool:
    values = sheet.values(column)
    return 2 * sum(bool(test(value)) for value in values) > len(values)


def _columns(sheet: Sheet, names: list[str]) -> tuple[int, ...]:
    return tuple(sheet.names.index(name) for name in names if name in sheet.names)


def names_reasons(sheet: Sheet, column: int) -> bool:
    return _mostly(sheet, column, lambda cell: word(cell) in _REASON_BY_WORD or word(cell) in _NOT_PERMANENT)


def from_column(sheet: Sheet, column: int) -> ReasonSource:
    return ReasonSource(sheet.label(column), words=(column,), replies=(column,))


def detect(sheet: Sheet) -> ReasonSource:
    """The source to use unless told otherwise."""
    if "optintime" in sheet.names and not {"unsubtime", "cleantime", "status"} & set(sheet.names):
        raise Invalid(
            "file", "this is Mailchimp's list of subscribers: import the unsubscribed or cleaned one"
        )
    if export := next((one for one in _EXPORTS if one.fits(sheet)), None):
        # Mailchimp's other columns are the customer's own.
        own = [] if export.optional is None else ["suppressionreason", "reason", "status", "error", "code"]
        columns = _columns(sheet, own)
        return ReasonSource(
            f"the format of {export.label}", export.usual, columns, columns, _PROVIDERS_LEAVE_OUT
        )
    words = tuple(at for at in _columns(sheet, _CATEGORY) if names_reasons(sheet, at))
    replies = tuple(
        at for at in _columns(sheet, _SERVER_TEXT) if _mostly(sheet, at, re.compile(_REPLY).search)
    )
    if words or replies:
        label = " and ".join(map(sheet.label, sorted({*words, *replies})))
        return ReasonSource(label, None, words, replies, _PROVIDERS_LEAVE_OUT if replies else _NOT_PERMANENT)
    return CHOSEN
