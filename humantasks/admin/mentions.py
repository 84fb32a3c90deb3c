"""The tasks, escalations and approval rules that name a person or a group."""

from collections.abc import Iterator, Sequence

from django.db.models import Q

from humantasks.agents.conf import AgentSettings
from humantasks.agents.models import GuardrailProfile
from humantasks.agents.tools import TOOLS
from humantasks.models import BareWait, Task
from humantasks.tasks.queries import OPEN
from recovery.admin.dependents import Dependent
from recovery.admin.mentions import among, finder, first_few
from recovery.admin.pages import page_url
from recovery.models import CallState

_MOST_READ = 200


@finder
def _tasks(names: Sequence[str], workspaces: Sequence[str]) -> Iterator[Dependent]:
    tasks = Task.objects.filter(workspace__in=workspaces).only("title", "to", "schedule")
    yield from first_few(
        tasks.filter(OPEN, to__overlap=names).order_by("id"),
        lambda task: Dependent(
            f"The open task “{task}” and its reminders are for {among(task.to, names)}.", page_url(task)
        ),
        "open tasks",
    )
    escalating = Q(*(Q(schedule__contains={"escalations": [[[name]]]}) for name in names), _connector=Q.OR)
    yield from first_few(
        tasks.filter(OPEN, escalating).order_by("id"),
        lambda task: Dependent(
            f"The open task “{task}” will escalate to {among(_escalation_targets(task), names)}.",
            page_url(task),
        ),
        "escalations",
    )
    waits = BareWait.objects.filter(
        workspace__in=workspaces, wait__state=CallState.WAITING, to__overlap=names
    )
    yield from first_few(
        waits.select_related("wait__run").order_by("pk"),
        lambda bare: Dependent(
            f"The run {bare.wait.run} waits for {among(bare.to, names)}.", page_url(bare.wait.run)
        ),
        "waiting runs",
    )
    # Whom a flow's body asks cannot be read from its code, but its past tasks tell.
    past = tasks.filter(to__overlap=names).exclude(Q(process="") | Q(process__startswith="bide."))
    if flows := sorted(set(past.values_list("process", flat=True)[:_MOST_READ])):
        yield Dependent(f"Flows that have asked {' or '.join(names)}, and may again: {', '.join(flows)}.")


def _escalation_targets(task: Task) -> list[str]:
    return [name for _, targets in task.schedule["escalations"] for name in targets]


@finder
def _approvers(names: Sequence[str], workspaces: Sequence[str]) -> Iterator[Dependent]:
    for profile in GuardrailProfile.objects.filter(workspace__in=workspaces).order_by("name"):
        approvers = [name for rule in profile.rules.get("rules", ()) for name in rule.get("approvers", ())]
        if found := among(approvers, names):
            sentence = f"The guardrail profile {profile} in {profile.workspace_id} asks {found} to approve."
            yield Dependent(sentence, page_url(profile))
    for tool in (tool for by_module in TOOLS.values() for tool in by_module.values()):
        if found := among(tool.terms.approvers, names):
            yield Dependent(f"The code of the tool {tool.name} has {found} in approvers.")
    if found := among(AgentSettings.get().tool_approvers, names):
        yield Dependent(f"BIDE_TOOL_APPROVERS names {found}.")
