"""Where an import takes its reasons from: a provider's export, one column, or the operator's choice."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from engagement.models import Reason
from engagement.suppressions.bounces import is_soft_or_policy
from engagement.suppressions.sheets import Sheet, cell_at, word
from engagement.suppressions.statuses import (
    MAILABLE,
    REASON_BY_WORD,
    Statuses,
    is_flag,
    is_known,
    is_yes_or_no,
)
from recovery.errors import Invalid

# To a provider a block is a server's passing refusal. On somebody's own list it means "do not mail".
_PROVIDERS_LEAVE_OUT = MAILABLE | {"blocked", "block"}
_CATEGORY = ["suppressionreason", "bouncetype", "type", "status"]
_FREE_TEXT = re.compile("reason|tag|note|comment")
_SERVER_TEXT = ["status", "error", "reason", "details"]
_REPLY = r"^(smtp;\s*)?[45]\d\d\b|\b[45]\.\d\.\d+\b"


@dataclass(frozen=True)
class ReasonSource:
    label: str
    usual: Reason | None = None  # for a row that names none, in place of the operator's choice
    words: tuple[int, ...] = ()  # columns that name a reason
    replies: tuple[int, ...] = ()  # columns that quote a mail server
    left_out: frozenset[str] = MAILABLE
    statuses: tuple[int, ...] = ()  # the sheet's own columns, whose values the operator can decide one by one

    def values(self, sheet: Sheet) -> Statuses:
        return Statuses(sheet, self.statuses, self.left_out)

    def reason(self, cells: list[str], chosen: Reason) -> Reason | None:
        """None if the row says that its address can still be mailed."""
        words = [word(cell_at(cells, at)) for at in self.words]
        reply = " ".join(cell_at(cells, at) for at in self.replies)
        if self.left_out.intersection(words) or (reply and is_soft_or_policy(reply)):
            return None
        return next((REASON_BY_WORD[one] for one in words if one in REASON_BY_WORD), self.usual or chosen)

    @property
    def columns(self) -> list[int]:
        return sorted({*self.words, *self.replies, *self.statuses})

    def said(self, cells: list[str]) -> str:
        return " ".join(cell_at(cells, at) for at in self.columns).strip()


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


def _is_status(sheet: Sheet, column: int) -> bool:
    name, values = cell_at(sheet.names, column), sheet.values(column)
    if not values or column in sheet.address_columns() or _mostly(sheet, column, re.compile(_REPLY).search):
        return False
    if name.endswith("status") or is_flag(sheet, column):
        return True
    if name in _CATEGORY:
        return any(map(is_known, values))
    says_to_mail = any(word(cell) in MAILABLE for cell in values)
    return says_to_mail and not _FREE_TEXT.search(name) and _mostly(sheet, column, is_known)


def may_matter(sheet: Sheet, column: int) -> bool:
    """Whether the column may say who is to be suppressed, or why."""
    return _is_status(sheet, column) or _mostly(sheet, column, lambda one: is_known(one) or is_yes_or_no(one))


def from_column(sheet: Sheet, column: int) -> ReasonSource:
    return ReasonSource(sheet.label(column), statuses=(column,))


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
    statuses = tuple(at for at in sheet.columns if _is_status(sheet, at))
    replies = tuple(
        at for at in _columns(sheet, _SERVER_TEXT) if _mostly(sheet, at, re.compile(_REPLY).search)
    )
    if statuses or replies:
        label = " and ".join(map(sheet.label, sorted({*statuses, *replies})))
        left_out = _PROVIDERS_LEAVE_OUT if replies else MAILABLE
        return ReasonSource(label, replies=replies, left_out=left_out, statuses=statuses)
    return CHOSEN
