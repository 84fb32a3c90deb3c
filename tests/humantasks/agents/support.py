from humantasks.agents.models import GuardrailProfile
from humantasks.agents.profiles import save_profile
from humantasks.agents.rules import Rules
from recovery.base.metrics import MetricsCollector


def detail(client, task):
    return client.get(f"/human-tasks/{getattr(task, 'id', task)}").json()


def answer(client, task, outcome="approved", **fields):
    """As a person would: with the hash that the task's detail shows."""
    body = {"outcome": outcome, "plan_hash": detail(client, task)["plan_hash"], **fields}
    return client.post(f"/human-tasks/{getattr(task, 'id', task)}/complete", body)


def profile(*rules, name="standard", applies_to=(), **options):
    saved = GuardrailProfile.objects.filter(name=name).first()
    return save_profile(
        "default",
        name,
        Rules(rules=rules, **options),
        by="root",
        applies_to=applies_to,
        based_on=saved.version if saved else 0,
    )


def decisions():
    family = next(one for one in MetricsCollector().collect() if one.name == "bide_guardrail_decisions")
    return {sample.labels["code"]: sample.value for sample in family.samples if sample.value}
