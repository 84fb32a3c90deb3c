"""Running a marked tool in a flow: one or more approval rounds, then one effect.

Only the last round counts. Another is added when a reviewer edits the call, or when the check before the
call finds that something has changed. A call that has run replays from the history, with no query of its own.
"""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.utils.functional import cached_property

from humantasks.access.permissions import starters
from humantasks.agents.approval_tasks import TOOL_APPROVAL
from humantasks.agents.argument_digests import keyed_if_secret
from humantasks.agents.final_check import final_check
from humantasks.agents.models import Execution, Proposal, Round
from humantasks.agents.plans import Arguments, Plan
from humantasks.agents.proposals import ProposalContext, open_round, propose, stored_terms
from humantasks.agents.tools import Tool, ToolRefused
from recovery.errors import Invalid, TimedOut
from recovery.models import ENDED, Call, Run
from recovery.runs.extension import CallPosition, FlowPass, GatedEffect, Record, unmonitored, withdraw_wait
from recovery.values import Saved, canonical
from recovery.values.differences import same
from recovery.values.secrets import holds_secret


@dataclass(frozen=True)
class ToolResult:
    value: Any
    effect: Record
    rounds: int


def await_approval(effect: GatedEffect) -> None:
    """Return if the last round ended in approval. Otherwise park, or raise `ToolRefused`."""
    try:
        answer = effect.answer()
    except TimedOut:
        raise ToolRefused("Nobody approved the call in time.", "expired") from None
    by, said = answer.get("by"), answer["comment"]
    if answer["outcome"] == "denied":
        raise ToolRefused(f"The guardrails denied the call. {said}")
    if answer["outcome"] != "approved":
        raise ToolRefused(f"{by} rejected the call{f': {said}' if said else '.'}", "rejected", by, said)


@unmonitored
def run_tool(tool: Tool, given: Mapping[str, Any] | Arguments) -> ToolResult:
    return _ToolCall(tool, given).run()


class _ToolCall:
    def __init__(self, tool: Tool, given: Mapping[str, Any] | Arguments) -> None:
        self.flow, self.tool, self.given = FlowPass(f"The tool {tool.name}"), tool, given
        text = canonical(given, f"the arguments of {tool.name}")
        secret = bool(given.secret if isinstance(given, Arguments) else tool.secret.intersection(given))
        if not isinstance(given, Arguments):
            self.flow.keep_out_of_exports(given[name] for name in tool.secret.intersection(given))
        self.effect = GatedEffect(
            tool.name,
            lambda effect, round: keyed_if_secret(self.flow, text, effect, round, secret),
            TOOL_APPROVAL,
            lambda count: f"approval of {tool.name} ({count})",
        )
        self.record, self.rounds = self.effect.record, self.effect.waits
        if self.record.state not in ENDED:  # other branches run while this one waits for its approval
            with suppress(Exception):
                self.given = copy.deepcopy(given)

    def run(self) -> ToolResult:
        effect, tool = self.effect, self.tool
        while (is_due := effect.wait_until_due()) or effect.needs_check:
            if not is_due:
                spent = self.flow.write(lambda: Execution.objects.get(call_id=self.record.id).proposal)
                effect.check(tool, tool.check and self._bound(tool.check, spent.plan))
                continue
            if not self.rounds or self.rounds[-1].digest != self.record.digest:
                self._propose("The flow now makes this call with other arguments.")
            elif effect.was_interrupted:
                self._propose("The run failed before this call was decided, and has been retried.")
            await_approval(effect)
            if effect.wait_until_due():  # another worker may have made the call meanwhile
                self._attempt()
        return ToolResult(effect.result(tool.result), self.record, len(self.rounds))

    @cached_property
    def _plan(self) -> Plan:
        return self.tool.plan(self.tool.normalise(self.given))

    @cached_property
    def _own(self) -> Saved | None:
        """A direct call's arguments, with what their JSON cannot show, such as a zone or a class."""
        return None if isinstance(self.given, Arguments) else self.tool.whole(self.given)

    def _typed(self, arguments: Arguments) -> dict[str, Any]:
        """Decode approved arguments, using the flow's own value wherever it equals the approved one."""
        typed = self.tool.typed(arguments)
        if self._own and self._own.corrections:
            for name, own in self.tool.input.restore(self._own, "arguments").items():
                proposed, approved = self._plan.arguments.values.get(name), arguments.values.get(name)
                # A tool gets a secret revealed, unless its annotation asks for the secret's type.
                if same(proposed, approved) and holds_secret(own) == holds_secret(typed.get(name)):
                    typed[name] = own
        return typed

    def _context(self) -> ProposalContext:
        lease, terms = self.flow.lease, self.tool.terms
        barred = [] if terms.self_approval else starters(Run.objects.get(id=lease.run_id))
        stored = stored_terms(terms, barred)
        module = self.tool.function.__module__
        return ProposalContext(lease.run_id, lease.workspace, lease.flow, str(lease.run_id), module, stored)

    def _bound(self, function: Callable[..., Any], plan: Plan) -> Callable[[], Any]:
        """Bind the arguments that were hashed. The flow could have mutated its own objects since."""
        try:
            return partial(function, **self._typed(plan.arguments))
        except Invalid as error:
            self.flow.mismatch(f"The approved arguments of {self.record} no longer fit ({error}).")

    def _propose(self, why: str = "") -> None:
        """Open a proposal. If it replaces the last one, its approvers are told `why`."""
        plan, _ = self._plan, self._own  # what cannot be kept is refused before anyone is asked

        def add_round(position: CallPosition) -> Call:
            replaces = None
            if self.rounds:
                withdraw_wait(self.rounds[-1].id)
                unreplaced = Proposal.objects.filter(rounds=self.rounds[-1].id, replaced_by=None)
                replaces = unreplaced.first()
            return open_round(propose(self._context(), plan, replaces), position, why if replaces else "")

        self.effect.add_wait(add_round)

    def _attempt(self) -> None:
        rounds = Round.objects.select_related("proposal", "wait")
        round = self.flow.write(lambda: rounds.filter(wait_id=self.rounds[-1].id).first())
        if round is None:  # a fork copied this approval, which was given for the other run's call
            self._propose()
            return
        plan = self._edited(round.proposal) if round.proposal.edited_by else self._plan
        self.effect.attempt(
            self.tool,
            self._bound(self.tool.function, plan),
            plan.arguments.masked_text,
            gate=lambda: final_check(round, self._context(), plan, self.record.id),
        )

    def _edited(self, proposal: Proposal) -> Plan:
        """The plan for a reviewer's edited arguments, validated by the current code."""
        try:
            return self.tool.plan(self.tool.normalise(proposal.plan.arguments))
        except Invalid as error:
            self.flow.mismatch(f"The edited arguments of {self.record} no longer fit ({error}).")
