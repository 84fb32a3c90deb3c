"""Starting one run or many: checking the input and the options, and saving them."""

from collections.abc import Iterable, Mapping
from itertools import islice, zip_longest
from typing import Any, TypeVar
from uuid import UUID, uuid5

from recovery.auth.access import Caller
from recovery.auth.hidden_runs import are_open
from recovery.base.transactions import transition
from recovery.errors import Conflict, Invalid, TooLarge
from recovery.files.store import check_references
from recovery.models import RESERVED, Run
from recovery.runs import queries
from recovery.runs.context import CURRENT_CALL, idempotency_key
from recovery.runs.definitions import Flow, checked_priority, find_flow
from recovery.runs.handle import RunHandle
from recovery.values import checked_text

T = TypeVar("T")
Input = Mapping[str, Any] | None

MAX_LABELS = 50
MAX_BATCH = 10_000
MAX_BATCH_SIZE = 100_000_000
_KEY_TAKEN = "This key already belongs to another run. Choose a new one."


def checked_labels(labels: Any) -> dict[str, str] | None:
    if not isinstance(labels, Mapping | None) or len(labels or {}) > MAX_LABELS:
        raise Invalid("labels", f"give at most {MAX_LABELS} names, each with a text")
    return {
        checked_text(name, "labels"): checked_text(
            str(text) if isinstance(text, int) else text, f"labels.{name}"
        )
        for name, text in (labels or {}).items()
    } or None


def start_run(
    flow: Flow[..., T] | str, input: Mapping[str, Any] | None, *, key: str | None = None, **options: Any
) -> RunHandle[T]:
    """Start a run, in the caller's transaction if there is one. `_prepare` lists the options."""
    new = _prepare(find_flow(flow), input, key, **options)
    return _handle(new, queries.start_run(new))


def start_as(who: Caller, flow: str, input: Input, **options: Any) -> tuple[Run, bool]:
    """Start a run for a member, and say whether it is new. A used key never gives one that is hidden."""
    handle: RunHandle[Any] = start_run(
        flow, input, workspace=who.workspace, started_by=who.user.pk, **options
    )
    run = Run.objects.get(id=handle.id)
    if not (handle.created or who.sees(run)):
        raise Conflict(_KEY_TAKEN)
    return run, handle.created


def start_runs(
    flow: Flow[..., T] | str, inputs: Iterable[Input], keys: Iterable[str | None] | None, **options: Any
) -> list[RunHandle[T]]:
    """Start a run for each input, all or none."""
    found, many, size = find_flow(flow), [], 0
    for n, (input, key) in enumerate(pair_with_keys(inputs, keys)):
        try:
            many.append(_prepare(found, input, key, **options))
        except Invalid as error:
            raise type(error)(f"inputs.{n}", str(error)) from None
        size += len(many[-1].input)
        if size > MAX_BATCH_SIZE:
            raise TooLarge("inputs", "together they are over the limit of 100 million characters")

    @transition
    def save() -> list[RunHandle[T]]:
        return [_handle(*pair) for pair in zip_longest(many, queries.start_runs(many))]

    return save() if many else []


def pair_with_keys(
    inputs: Iterable[Input], keys: Iterable[str | None] | None
) -> list[tuple[Input, str | None]]:
    for name, given in (("inputs", inputs), ("keys", () if keys is None else keys)):
        if isinstance(given, Mapping | str | bytes) or not isinstance(given, Iterable):
            raise Invalid(name, "give a list, with one item for each run")
    listed = list(islice(inputs, MAX_BATCH + 1))
    if len(listed) > MAX_BATCH:
        raise TooLarge("inputs", f"one call can start at most {MAX_BATCH:,} runs")
    names = [None] * len(listed) if keys is None else list(islice(keys, MAX_BATCH + 1))
    if len(names) != len(listed):
        raise Invalid("keys", f"give one for each of the {len(listed):,} inputs")
    return list(zip(listed, names, strict=True))


def _prepare(
    flow: Flow[..., Any],
    input: Input,
    key: str | None,
    *,
    workspace: str,
    started_by: Any = None,  # a user's id
    parent_call_id: UUID | None = None,
    labels: Mapping[str, str] | None = None,
    priority: int | None = None,
    key_seed: UUID | None = None,
) -> queries.NewRun:
    if key is not None and checked_text(key, "key").startswith(RESERVED) and not flow.internal:
        raise Invalid("key", f"those that begin with {RESERVED} are Bide's own")
    if key is not None and CURRENT_CALL.get():  # after a restore, the step starts it again under another id
        key_seed = uuid5(UUID(idempotency_key()), ascii([workspace, key]))
    new = queries.NewRun(
        workspace_id=checked_text(workspace, "workspace"),
        flow=flow.name,
        input=flow.encode_input(input),
        key=key,
        labels=checked_labels(labels),
        priority=flow.priority if priority is None else checked_priority(priority),
        started_by_id=started_by,
        parent_call_id=parent_call_id,
        key_seed=key_seed,
    )
    try:
        check_references(new.input, new.workspace_id, "input")
    except Invalid:
        # A repeated start gives the key's run, even once that run's files are gone.
        if key is None or not Run.objects.filter(workspace_id=new.workspace_id, key=key).exists():
            raise
    return new


def _handle(new: queries.NewRun, started: queries.StartResult | None) -> RunHandle[Any]:
    if started is None:
        raise Invalid("workspace", f"there is no workspace named {new.workspace_id!r}")
    if started.flow != new.flow and not are_open(started.flow):
        raise Conflict(_KEY_TAKEN)
    if started.flow != new.flow:
        raise Conflict(f"This key already belongs to a run of {started.flow}.", run_id=started.id)
    return RunHandle(started.id, started.created)
