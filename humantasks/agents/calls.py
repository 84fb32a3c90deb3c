"""A marked call in a flow: rounds of decision, then one effect.

Only the last round counts. Another is added when a reviewer edits the call, or when the check before the
call finds that something has changed. A call that has run replays from the history, with no query of its own.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from humantasks.agents.asking import TOOL_APPROVAL
from humantasks.agents.clearing import clear
from humantasks.agents.models import Execution, Proposal, Round
from humantasks.agents.plans import Arguments, Plan
from humantasks.agents.proposing import Origin, Place, open_round, propose, stored_terms
from humantasks.agents.sealing import sealed
from humantasks.agents.tools import Tool, ToolRefused
from humantasks.people import starters
from recovery.errors import Invalid, storable
from recovery.models import Call, Run
from recovery.models.runs import CallState
from recovery.runs import effects
from recovery.runs.context import current_branch
from recovery.runs.halts import Changed, Misfit
from recovery.runs.hot import Record
from recovery.runs.monitor import unmonitored
from recovery.runs.recording import outcome
from recovery.runs.replay import Branch, Replay
from recovery.runs.waits import withdraw_waits
from recovery.values import Saved, canonical, shown
from recovery.values.differences import same
from recovery.values.secrets import holds_secret


@dataclass(frozen=True)
class Made:
    value: Any
    effect: Record
    rounds: int


_ROUNDS: WeakKeyDictionary[Replay, dict[tuple[str, str], list[Record]]] = WeakKeyDictionary()


def _rounds(branch: Branch, name: str) -> list[Record]:
    """The replay's own list, in order. Counts may have gaps, since a fork copies no withdrawn round."""
    replay = branch.replay
    if replay not in _ROUNDS:
        by_call = _ROUNDS[replay] = defaultdict(list)
        for record in sorted(replay.records.values(), key=lambda record: record.count):
            if record.kind == TOOL_APPROVAL.name:
                by_call[record.branch, record.name].append(record)
    return _ROUNDS[replay][branch.path, name]


def visit_rounds(branch: Branch, name: str) -> list[Record]:
    rounds = _rounds(branch, name)
    for round in rounds:
        branch.replay.meet(round)
    return rounds


def await_approval(branch: Branch, round: Record) -> None:
    """Return if the round ended in approval. Otherwise park, or raise `ToolRefused`."""
    if round.state == CallState.WAITING:
        branch.park(round)
    if round.state == CallState.EXPIRED:
        raise ToolRefused("Nobody approved the call in time.", "expired")
    if round.state != CallState.SUCCEEDED:
        branch.replay.abort(Misfit(f"The {round} was withdrawn, yet the code has reached it again."))
    answer = shown(round.result)
    by, said = answer.get("by"), answer["comment"]
    if answer["outcome"] == "denied":
        raise ToolRefused(f"The guardrails denied the call. {said}")
    if answer["outcome"] != "approved":
        raise ToolRefused(f"{by} rejected the call{f': {said}' if said else '.'}", "rejected", by, said)


@unmonitored
def run_tool(tool: Tool, given: Mapping[str, Any] | Arguments) -> Made:
    return _ToolCall(current_branch(f"The tool {tool.name}"), tool, given).run()


class _ToolCall:
    def __init__(self, branch: Branch, tool: Tool, given: Mapping[str, Any] | Arguments) -> None:
        self.branch, self.replay, self.tool, self.given = branch, branch.replay, tool, given
        count = branch.counts[tool.name] + 1
        self.name = f"approval of {tool.name} ({count})"
        arguments = sealed(
            self.replay,
            canonical(given, f"the arguments of {tool.name}"),
            self.replay.records.get((branch.path, tool.name, count)),
            next(reversed(_rounds(branch, self.name)), None),
            bool(given.secret if isinstance(given, Arguments) else tool.secret.intersection(given)),
        )
        self.effect = effects.visit_effect(branch, tool.name, arguments)
        self.rounds = visit_rounds(branch, self.name)

    def run(self) -> Made:
        effect, tool = self.effect, self.tool
        while effects.is_due(effect):
            if not self.rounds or self.rounds[-1].digest != effect.digest:
                self._propose()
            await_approval(self.branch, self.rounds[-1])
            self._attempt()
        if effect.state == CallState.CHECKING:
            spent = self.replay.write(lambda: Execution.objects.get(call_id=effect.id).proposal)
            effects.check_outcome(
                self.replay, effect, tool, tool.check and self._bound(tool.check, spent.plan)
            )
        return Made(outcome(self.branch, effect, tool.result), effect, len(self.rounds))

    @cached_property
    def _plan(self) -> Plan:
        return self.tool.plan(self.tool.normalise(self.given))

    @cached_property
    def _own(self) -> Saved | None:
        """A direct call's arguments, with what their JSON cannot show, such as a zone or a class."""
        return None if isinstance(self.given, Arguments) else self.tool.whole(self.given)

    def _typed(self, arguments: Arguments) -> dict[str, Any]:
        """An argument is the flow's own wherever that is exactly what was approved."""
        typed = self.tool.typed(arguments)
        if self._own and self._own.corrections:
            for name, own in self.tool.input.restore(self._own, "arguments").items():
                proposed, approved = self._plan.arguments.values.get(name), arguments.values.get(name)
                # A tool gets a secret revealed, unless its annotation asks for the secret's type.
                if same(proposed, approved) and holds_secret(own) == holds_secret(typed.get(name)):
                    typed[name] = own
        return typed

    def _origin(self) -> Origin:
        lease, terms = self.replay.lease, self.tool.terms
        barred = [] if terms.self_approval else starters(Run.objects.get(id=lease.run_id))
        stored = stored_terms(terms, barred)
        module = self.tool.function.__module__
        return Origin(lease.run_id, lease.workspace, lease.flow, str(lease.run_id), module, stored)

    def _bound(self, function: Callable[..., Any], plan: Plan) -> Callable[[], Any]:
        """The values that were hashed, not the flow's own objects, which it could have changed since."""
        try:
            return partial(function, **self._typed(plan.arguments))
        except Invalid as error:
            self.replay.abort(Misfit(f"The approved arguments of {self.effect} no longer fit ({error})."))

    def _fence(self) -> None:
        self.replay.fence()
        rounds = Call.objects.filter(run_id=self.replay.lease.run_id, branch=self.branch.path, name=self.name)
        if rounds.count() != len(self.rounds):
            raise Changed

    def _propose(self) -> None:
        """The first proposal, or a new one because a deploy has changed the call's arguments."""
        plan, _ = self._plan, self._own  # what cannot be kept is refused before anyone is asked
        self.branch.before_effect(self.effect)

        def save() -> Call:
            self._fence()
            origin, replaces, why = self._origin(), None, ""
            if self.rounds:
                withdraw_waits(Call.objects.filter(id=self.rounds[-1].id))
                unreplaced = Proposal.objects.filter(rounds=self.rounds[-1].id, replaced_by=None)
                if replaces := unreplaced.first():
                    why = "The flow now makes this call with other arguments."
            proposal = propose(origin, plan, replaces)
            count = self.rounds[-1].count + 1 if self.rounds else 1
            read_outside = self.replay.warnings.first_read is not None
            place = Place(self.branch.path, self.name, count, self.effect.digest, read_outside)
            return open_round(proposal, place, why)

        self._follow(self.replay.checkpoint(save))

    def _attempt(self) -> None:
        rounds = Round.objects.select_related("proposal", "wait")
        round = self.replay.write(lambda: rounds.filter(wait_id=self.rounds[-1].id).first())
        if round is None:  # a fork copied this approval, which was given for the other run's call
            self._propose()
            return
        plan = self._edited(round.proposal) if round.proposal.edited_by else self._plan
        following: dict[UUID, Call | None] = {}

        def guard() -> bool:
            self._fence()
            following[round.pk] = clear(round, self._origin(), plan, self.effect.id)
            return following[round.pk] is None

        self.effect.summary = storable(json.dumps(plan.arguments.masked, ensure_ascii=False))
        effects.attempt(self.branch, self.effect, self.tool, self._bound(self.tool.function, plan), guard)
        if wait := following.get(round.pk):
            self._follow(wait)

    def _edited(self, proposal: Proposal) -> Plan:
        """The reviewer's arguments, under today's code."""
        try:
            return self.tool.plan(self.tool.normalise(proposal.plan.arguments))
        except Invalid as error:
            self.replay.abort(Misfit(f"The edited arguments of {self.effect} no longer fit ({error})."))

    def _follow(self, wait: Call) -> None:
        result = wait.result if wait.state == CallState.SUCCEEDED else "null"
        record = Record(
            wait.id, wait.branch, wait.name, wait.count, wait.kind, wait.digest, wait.state, result
        )
        self.replay.records[record.branch, record.name, record.count] = record
        self.rounds.append(record)
