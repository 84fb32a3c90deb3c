"""What a sheet's own status column says of its rows: suppress them, keep mailing them, or nothing clear."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from engagement.models import Reason
from engagement.suppressions.bounces import is_soft_or_policy
from engagement.suppressions.sheets import Sheet, cell_at, word
from recovery.errors import storable

# What can become of a value, besides a `Reason`.
CHOSEN_REASON, LEAVE_OUT, UNCLEAR = "chosen", "leave_out", ""
OUTCOMES = {CHOSEN_REASON: "The chosen reason", **dict(Reason.choices), LEAVE_OUT: "Leave out"}
MOST_LISTED = 50

REASON_BY_WORD = {
    **dict.fromkeys(
        ["hardbounce", "hard", "bounce", "bounced", "permanent", "cleaned", "invalid"], Reason.HARD_BOUNCE
    ),
    **dict.fromkeys(["complaint", "complained", "spamcomplaint", "spamreport", "spam"], Reason.COMPLAINT),
    **dict.fromkeys(["unsubscribe", "unsubscribed", "optout", "optedout"], Reason.UNSUBSCRIBE),
    **dict.fromkeys(["manual", "manualsuppression"], Reason.MANUAL),
}
MAILABLE = frozenset(
    {"softbounce", "soft", "transient", "deferred", "delivered", "subscribed", "resubscribed", "active"}
    | {"optin", "optedin", "notunsubscribed", "notsuppressed", "notblocked"}
)
_STOP = r"suppress(ed)?|block(ed)?|blacklist(ed)?|do(no|n)t(e?mail|contact|send)"
_YES = {"yes", "y", "true", "t", "1", "x", "✓", "ja", "wahr", "oui"}
_NO = {"no", "n", "false", "f", "0", "nein", "falsch", "non"}
_DATE, _A_DATE, _EMPTY = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"), "(a date)", "(empty)"
# Headings of a column of yes and no, by which of the two means "do not mail".
_YES_STOPS = re.compile(f"unsub|opt(ed)?out|bounced|complain|{_STOP}")
_NO_STOPS = re.compile("subscribed|opt(ed)?in|consent|newsletter|marketing|^(is)?(active|mailable)$")


@dataclass
class Status:
    """One value, or one combination of the values of several columns."""

    value: str
    rows: int
    outcome: str  # empty while somebody has to decide it
    guessed: bool = False  # not understood, on a sheet where nothing suggests that anybody may be mailed


def is_known(cell: str) -> bool:
    return word(cell) in REASON_BY_WORD or word(cell) in MAILABLE


def is_yes_or_no(cell: str) -> bool:
    return cell.casefold() in _YES or cell.casefold() in _NO


def is_flag(sheet: Sheet, column: int) -> bool:
    """Whether it is a column such as `Unsubscribed`, of yes and no or of dates."""
    name, values = cell_at(sheet.names, column), sheet.values(column)
    flags = sum(bool(is_yes_or_no(cell) or _DATE.match(cell)) for cell in values)
    if _YES_STOPS.search(name):
        return 2 * flags > len(values)
    # The date on which somebody once subscribed says nothing about today.
    return bool(_NO_STOPS.search(name)) and any(map(is_yes_or_no, values))


class Statuses:
    """The distinct values of some columns. Past the commonest, those that mean the same are listed as one."""

    def __init__(self, sheet: Sheet, columns: Sequence[int], mailable: frozenset[str] = MAILABLE) -> None:
        self._names = {at: cell_at(sheet.names, at) for at in columns}
        self._flags, self._mailable = {at for at in columns if is_flag(sheet, at)}, mailable
        counts = Counter(self._key(cells) for _, cells in sheet.rows if columns and "@" in "".join(cells))
        meanings = {key: set(map(self._meaning, columns, key)) for key in counts}
        mixed = bool(self._flags) or any(
            LEAVE_OUT in meanings[key] or any(map(is_yes_or_no, key)) for key in counts
        )
        self.listed: dict[str, Status] = {}
        self._by_key: dict[tuple[str, ...], Status] = {}
        for rank, (key, rows) in enumerate(counts.most_common()):
            outcome = _combined(meanings[key])
            value = storable(" / ".join(key), 200)
            if rank >= MOST_LISTED:
                value = f"(other values: {OUTCOMES.get(outcome, 'unclear').lower()})"
            guessed = not (outcome or mixed)
            status = self.listed.setdefault(
                value, Status(value, 0, CHOSEN_REASON if guessed else outcome, guessed)
            )
            status.rows += rows
            self._by_key[key] = status

    def of(self, cells: list[str]) -> Status | None:
        return self._by_key.get(self._key(cells))

    def _key(self, cells: list[str]) -> tuple[str, ...]:
        values = ((at, " ".join(cell_at(cells, at).casefold().split())) for at in self._names)
        return tuple(
            _A_DATE if at in self._flags and _DATE.match(one) else one or _EMPTY for at, one in values
        )

    def _meaning(self, column: int, value: str) -> str:
        name = self._names[column]
        if column in self._flags and not name.startswith(("not", "never")):
            yes_stops = bool(_YES_STOPS.search(name))
            if is_yes_or_no(value):
                stops = (value in _YES) == yes_stops
                return REASON_BY_WORD.get(name, CHOSEN_REASON) if stops else LEAVE_OUT
            if value == _A_DATE and yes_stops:
                return CHOSEN_REASON
        if word(value) in self._mailable or is_soft_or_policy(value):
            return LEAVE_OUT
        return REASON_BY_WORD.get(word(value), CHOSEN_REASON if re.fullmatch(_STOP, word(value)) else UNCLEAR)


def _combined(meanings: set[str]) -> str:
    """Columns that disagree on whether to mail decide nothing. Of several reasons, the widest holds."""
    if LEAVE_OUT in meanings:
        return LEAVE_OUT if len(meanings) == 1 else UNCLEAR
    widest = (Reason.HARD_BOUNCE, Reason.COMPLAINT, Reason.MANUAL, CHOSEN_REASON, Reason.UNSUBSCRIBE)
    return next((one for one in widest if one in meanings), UNCLEAR)
