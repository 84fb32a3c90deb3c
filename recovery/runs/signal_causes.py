"""Why a signal has not come: it was sent with a slip in its correlation, did not fit, or went elsewhere."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from django.db.models import F, QuerySet

from recovery.base.durations import format_moment
from recovery.models import IN_ORDER, RESERVED, Call, CallState, Receipt, ReceiptState, Run
from recovery.runs.causes import MOST_CAUSES, Cause, Link, Reader, quoted

_LATEST = 1000  # unused signals that are compared
_NEIGHBOURS = 20  # and, if there are more, so many on each side in the index
_MOST_COMPARED = 20  # waits
_MOST_ALIKE = 3
_SHORTEST_WITH_A_TYPO = 4


class _Parts(NamedTuple):
    words: list[str]
    numbers: list[str]

    @classmethod
    def of(cls, correlation: str) -> "_Parts":
        text = unicodedata.normalize("NFKC", correlation).casefold()
        return cls(re.findall(r"[^\W\d_]+", text), [one.lstrip("0") for one in re.findall(r"\d+", text)])


def is_near(wanted: str, sent: str) -> bool:
    """Whether one looks like a slip for the other. Another number is another order, not a slip."""
    return wanted != sent and _are_near(_Parts.of(wanted), _Parts.of(sent))


def _are_near(one: _Parts, other: _Parts) -> bool:
    if one.numbers != other.numbers:
        differing = [pair for pair in zip(one.numbers, other.numbers, strict=False) if pair[0] != pair[1]]
        is_one_number = len(one.numbers) == len(other.numbers) and len(differing) == 1
        return one.words == other.words and is_one_number and _swaps_two(*differing[0])
    if "".join(one.words) == "".join(other.words):
        return bool(one.words or one.numbers)
    fewer, more = sorted((one.words, other.words), key=len)
    if len(fewer) < len(more):  # a prefix or a suffix has been added or left out
        return bool(one.numbers) and fewer in (more[: len(fewer)], more[len(more) - len(fewer) :])
    differing = [pair for pair in zip(fewer, more, strict=True) if pair[0] != pair[1]]
    return sorted(fewer) == sorted(more) or (len(differing) == 1 and _is_typo(*differing[0]))


def _swaps_two(one: str, other: str) -> bool:
    swapped = (one[:at] + one[at + 1] + one[at] + one[at + 2 :] for at in range(len(one) - 1))
    return len(one) >= _SHORTEST_WITH_A_TYPO and other in swapped


def _is_typo(one: str, other: str) -> bool:
    # A word that is spelt by ear keeps its ends, as "payed" does, and may differ more between them.
    least = 2 / 3 if (one[0], one[-1]) == (other[0], other[-1]) else 3 / 4
    is_long = max(len(one), len(other)) >= _SHORTEST_WITH_A_TYPO
    return is_long and SequenceMatcher(None, one, other).ratio() >= least


def signal_causes(waits: Sequence[Call], reader: Reader) -> Iterator[Cause]:
    named = [wait for wait in waits if wait.correlation and not wait.correlation.startswith(RESERVED)]
    if named:
        receipts = Receipt.objects.filter(workspace_id=named[0].workspace_id).defer("payload")
        yield from _rejected(named, receipts)
        yield from _near(named, receipts.filter(state=ReceiptState.ACCEPTED))
        yield from _elsewhere(named, receipts, reader)


def _rejected(waits: Sequence[Call], receipts: QuerySet[Receipt]) -> Iterator[Cause]:
    waiting = {(wait.run_id, wait.correlation): wait for wait in waits}
    found = receipts.filter(rejected_by__in={wait.run_id for wait in waits}).order_by("-id")
    for receipt in found[:_LATEST]:
        wait = waiting.pop((receipt.rejected_by_id, receipt.correlation), None)  # type: ignore[arg-type]
        if wait and not _since_answered(receipt, wait):
            sentence = f"A signal “{receipt.correlation}” came, but did not fit. {quoted(receipt.rejection)}"
            way_out = "Send it again with a payload that fits, under a new idempotency key."
            yield Cause("signal_rejected", sentence, way_out, Link("The signal", receipt), wait.id)


def _since_answered(receipt: Receipt, wait: Call) -> bool:
    """Whether it was an earlier wait for this correlation that rejected it."""
    same = Call.objects.filter(run_id=wait.run_id, correlation=wait.correlation)
    return same.filter(settled_at__gte=receipt.accepted_at).exclude(state=CallState.WAITING).exists()


def _near(waits: Sequence[Call], unused: QuerySet[Receipt]) -> Iterator[Cause]:
    unused = unused.exclude(correlation__startswith=RESERVED).only("correlation", "accepted_at", "workspace")
    found = list(unused.order_by("-id")[:_LATEST])
    for wait in waits[:MOST_CAUSES] if len(found) == _LATEST else ():
        found += unused.filter(correlation__gt=wait.correlation).order_by("correlation")[:_NEIGHBOURS]
        found += unused.filter(correlation__lt=wait.correlation).order_by("-correlation")[:_NEIGHBOURS]
    sent = {receipt.correlation: (_Parts.of(receipt.correlation), receipt) for receipt in reversed(found)}
    by_numbers: dict[str, list[tuple[_Parts, Receipt]]] = {}
    for parts, receipt in sent.values():
        by_numbers.setdefault(_digits(parts), []).append((parts, receipt))
    for index, wait in enumerate(waits):
        wanted = _Parts.of(str(wait.correlation))
        candidates = by_numbers.get(_digits(wanted), [])
        if index >= _MOST_COMPARED and len(candidates) > _NEIGHBOURS:
            continue
        alike = [
            one
            for parts, one in candidates
            if one.correlation != wait.correlation and _are_near(wanted, parts)
        ]
        for receipt in alike[-_MOST_ALIKE:]:
            sentence = (
                f"A signal “{receipt.correlation}”, which is nearly “{wait.correlation}”, has been waiting "
                f"unused since {format_moment(receipt.accepted_at)}."
            )
            way_out = "If it was meant for this run, send it again with the exact correlation."
            yield Cause("near_signal", sentence, way_out, Link("The unused signal", receipt), wait.id)


def _digits(parts: _Parts) -> str:
    """The same for any two that are near, so that few pairs need comparing."""
    return "".join(sorted("".join(parts.numbers)))


def _elsewhere(waits: Sequence[Call], receipts: QuerySet[Receipt], reader: Reader) -> Iterator[Cause]:
    """A signal goes to one wait, the oldest."""
    first = {wait.correlation: wait for wait in reversed(waits[:MOST_CAUSES])}
    for correlation, wait in first.items():
        same = Call.objects.filter(workspace_id=wait.workspace_id, correlation=correlation)
        ahead = (
            same.filter(state=CallState.WAITING).order_by(*IN_ORDER).values_list("run_id", flat=True).first()
        )
        if ahead and ahead != wait.run_id:
            name, link = _named(ahead, reader)
            sentence = f"The next signal “{correlation}” goes to {name}, which began to wait for it earlier."
            yield Cause("signal_shared", sentence, "Send one for each, or cancel that run.", link, wait.id)
            continue
        used = receipts.filter(correlation=correlation, consumed_at__gte=wait.run.created_at)
        taken = used.exclude(wait__run=wait.run_id).order_by(F("consumed_at").desc())
        for run_id, at in taken.values_list("wait__run", "consumed_at")[:1]:
            assert at
            name, link = _named(run_id, reader)
            sentence = f"A signal “{correlation}” came, but {name} took it at {format_moment(at)}."
            yield Cause("signal_taken", sentence, "Send another, under a new idempotency key.", link, wait.id)


def _named(run_id: object, reader: Reader) -> tuple[str, Link | None]:
    run = reader.visible(Run.objects.filter(id=str(run_id))).only("flow", "key", "workspace").first()
    return (f"the run {run}", Link(str(run), run)) if run else ("another run", None)


def nearly_waited_for(receipt: Receipt, reader: Reader) -> Iterator[Cause]:
    """The same slip as an unused signal's page sees it."""
    if receipt.state != ReceiptState.ACCEPTED or receipt.correlation.startswith(RESERVED):
        return
    waits = Call.objects.filter(workspace_id=receipt.workspace_id, state=CallState.WAITING)
    latest = waits.filter(correlation__isnull=False).order_by("-id").values_list("run_id", "correlation")
    near = {id: wanted for id, wanted in latest[:_LATEST] if is_near(str(wanted), receipt.correlation)}
    for run in reader.visible(Run.objects.filter(id__in=near)).only("flow", "key", "workspace")[:_MOST_ALIKE]:
        sentence = f"The run {run} is waiting for “{near[run.id]}”, which is nearly the same."
        way_out = "If this was meant for it, send it again with the exact correlation."
        yield Cause("near_signal", sentence, way_out, Link(str(run), run))
