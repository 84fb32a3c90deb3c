import json
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.html import format_html

from humantasks.agents.display import marked_up
from humantasks.agents.models import GuardrailProfile, Proposal
from humantasks.agents.profile_forms import GuardrailRuleForms, ProfileForm, rules_from
from humantasks.agents.profiles import DRY_RUN_SIZE, dry_run_profile, save_profile
from humantasks.agents.rules import Rules
from humantasks.agents.status import display_context, predecessor, proposal_status, with_status
from humantasks.models import Task, TaskStatus
from humantasks.tasks.causes import task_causes
from recovery.admin.base import StateAdmin, WorkspaceAdmin, administered, run_link
from recovery.admin.causes import why
from recovery.admin.dependents import Dependent
from recovery.admin.mentions import first_few
from recovery.admin.pages import Facts, Section, Summary, Table, anchor, badge, code, link, page_url
from recovery.auth.feature_gates import Gate
from recovery.base.admin_sites import register
from recovery.errors import BideError
from recovery.models import DEFAULT_WORKSPACE


def _verbatim(html: str | None) -> str | None:
    return html and format_html('<pre class="bide-code">{}</pre>', html)


@register(Proposal)
class ProposalAdmin(StateAdmin):
    list_display = ["__str__", "status", "risk", "code", "source", "workspace_id", "created_at"]
    list_filter = ["risk"]
    search_fields = ["tool", "target", "plan_hash__startswith"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return with_status(super().get_queryset(request))

    def status(self, row: Proposal) -> str:
        return badge(proposal_status(row))

    def sections(self, request: HttpRequest, row: Proposal) -> list[Section]:
        parts = display_context(row)
        facts = {
            "Tool": row.tool,
            "Target": _verbatim(parts["target"]),
            "Risk": row.risk,
            "Plan hash": code(row.plan_hash),
            "Policy": f"{row.policy_id}, version {row.policy_version}",
            "Decision": f"{row.code}: {row.reason}",
            "Approvers": f"{row.quorum} of {', '.join(row.approvers)}" if row.approvers else None,
            "Proposed by": row.source,
            "Edited by": row.edited_by,
            "Run": run_link(request, row.run),
            "Replaces": link(predecessor(row)),
            "Replaced by": link(getattr(row, "replaced_by", None)),
        }
        rounds = [
            [round.wait.created_at, link(task), task.ending if task else row.reason, round.why]
            for round in sorted(row.rounds.all(), key=lambda round: round.wait.count)
            for task in [getattr(round.wait, "task", None)]
        ]
        asking = Task.objects.filter(wait__round__proposal=row, status=TaskStatus.OPEN)
        changes = [[one.name, _verbatim(one.before), _verbatim(one.after)] for one in parts["changes"]]
        return [
            Summary(parts["shown"].status, parts["shown"].reason),
            *why(request, lambda reader: task_causes(list(asking), reader)),
            Facts("Proposal", facts),
            Table(
                "Arguments", ["Name", "Value"], [[name, _verbatim(text)] for name, text in parts["arguments"]]
            ),
            *([Table("Changes", ["What", "Before", "Now"], changes)] if parts["before"] else []),
            Table("Rounds of approval", ["Opened", "Task", "Ending", "Why it was opened"], rounds),
        ]


@register(GuardrailProfile)
class GuardrailProfileAdmin(WorkspaceAdmin):
    list_display = ["name", "version", "enabled", "governs", "workspace_id"]
    ordering = ["workspace_id", "name"]

    def governs(self, row: GuardrailProfile) -> str:
        return ", ".join(row.applies_to) or "all the rest"

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def dependents(self, request: HttpRequest, row: GuardrailProfile) -> list[Dependent]:
        """It cannot be renamed or deleted, but an approval holds for one version only."""
        pending = Proposal.objects.filter(
            workspace=row.workspace_id,
            policy_id=row.name,
            policy_version=row.version,
            rounds__wait__task__status=TaskStatus.OPEN,
        )
        sentence = "The pending proposal {} would be judged again, and may need a fresh approval."
        rows = pending.defer("arguments").order_by("id")
        return list(first_few(rows, lambda one: Dependent(sentence.format(one), page_url(one)), "proposals"))

    def changeform_view(
        self,
        request: HttpRequest,
        object_id: str | None = None,
        form_url: str = "",
        extra_context: Any = None,
    ) -> Any:
        row = self.get_object(request, object_id) if object_id else None
        if object_id and row is None:
            raise Http404
        if not self.may(request, row):
            raise PermissionDenied
        form, rule_forms = self._forms(request, row)
        sections: list[Section] = []
        if not Gate.AGENT_GUARDRAIL_PROFILES.is_on:
            sections.append(Summary("paused", "The feature gate is off, so no profile is consulted."))
        if row and (found := self.dependents(request, row)):
            cells = [[anchor(one.url, one.sentence) if one.url else one.sentence] for one in found]
            sections.append(Table("Saving a change, or switching it off, affects these", ["What"], cells))
        if form.is_valid() and rule_forms.is_valid():
            given, rules = form.cleaned_data, rules_from(form, rule_forms)
            if "try" in request.POST:
                sections.append(_dry_run_table(given["workspace"], rules, given["applies_to"]))
            else:
                options = {name: given[name] for name in ("applies_to", "enabled", "based_on")}
                try:
                    saved = save_profile(
                        given["workspace"], given["name"], rules, by=request.user.get_username(), **options
                    )
                except BideError as error:
                    form.add_error(None, str(error))
                else:
                    if saved.version == given["based_on"]:
                        messages.info(
                            request, f"Nothing was changed, so {saved} stays at version {saved.version}."
                        )
                    else:
                        messages.success(request, f"{saved} is at version {saved.version}.")
                    return redirect(page_url(saved))
        context = {
            **self.admin_site.each_context(request),
            "opts": self.opts,
            "original": row,
            "title": f"{row}, version {row.version}" if row else "New guardrail profile",
            "sections": sections,
            "form": form,
            "rule_forms": rule_forms,
            "section": _history(row) if row else None,
        }
        return TemplateResponse(request, "bide/proposals/profile.html", context)

    def _forms(self, request: HttpRequest, row: GuardrailProfile | None) -> tuple[ProfileForm, Any]:
        data = request.POST if request.method == "POST" else None
        initial: dict[str, Any] = {"workspace": DEFAULT_WORKSPACE}
        if row:
            initial = {**row.rules, **vars(row), "workspace": row.workspace_id, "based_on": row.version}
        form = ProfileForm(data, initial=initial, label_suffix="")
        form.fields["workspace"].choices = [(name, name) for name in administered(request)]  # type: ignore[attr-defined]
        form.fields["workspace"].disabled = form.fields["name"].disabled = bool(row)
        saved = row.rules.get("rules") if row else None
        return form, GuardrailRuleForms(data, initial=saved, prefix="rules", form_kwargs={"label_suffix": ""})


def _dry_run_table(workspace: str, rules: Rules, applies_to: list[str]) -> Table:
    tried = dry_run_profile(workspace, rules, applies_to)
    differing = sum(one.decision != verdict.decision for one, verdict in tried)
    rows = [
        [link(one), marked_up(one.target), one.decision, badge(verdict.decision), verdict.reason]
        for one, verdict in sorted(tried, key=lambda pair: pair[0].decision == pair[1].decision)
    ]
    return Table(
        f"Tried, and not saved: {differing} of {len(tried)} past proposals would be decided differently",
        ["Proposal", "Target", "Was", "Would be", "Why"],
        rows,
        empty="There are no past proposals that this profile would govern.",
        note=f"From the workspace's latest {DRY_RUN_SIZE}, with those that differ first.",
    )


def _history(profile: GuardrailProfile) -> Table:
    rows = [
        [one.version, one.saved_by, one.saved_at, "on" if one.enabled else "off", code(json.dumps(one.rules))]
        for one in profile.versions.order_by("-version")[:50]
    ]
    return Table("Versions", ["Version", "Saved by", "When", "State", "Rules"], rows)
